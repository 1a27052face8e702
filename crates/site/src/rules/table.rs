//! Finds the rules that match a request without looking at the others.
//!
//! Rules are chained by a hash of their literal parts: their leading segments, and one query
//! parameter if they fix one. A request follows one chain for each prefix of its path.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;

use super::pattern::{Captures, NormalisedRequest, Pattern};

/// Every rule of a chain is tried, at about 10 ns each.
const CHAIN_MAX: u32 = 10_000;
const END: u32 = u32::MAX;
/// What the allocator and a pattern's parts add to a rule, roughly.
const ROW_EXTRA_BYTES: usize = 32;
const WILD_EXTRA_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct Table<T> {
    rows: Vec<Row<T>>,
    /// The last row of each chain, and the chain's length.
    chains: HashMap<u64, (u32, u32)>,
    /// The longest [`Pattern::literal`] of a rule that is not exact.
    prefix_bytes_max: usize,
    has_fixed_parameters: bool,
}

#[derive(Debug)]
pub(super) struct Row<T> {
    pub(super) line: u32,
    pub(super) pattern: Pattern,
    pub(super) rule: T,
    earlier: u32,
}

impl<T> Table<T> {
    pub(super) fn new() -> Table<T> {
        let chains = HashMap::default();
        Table { rows: Vec::new(), chains, prefix_bytes_max: 0, has_fixed_parameters: false }
    }

    pub(super) fn push(&mut self, line: u32, pattern: Pattern, rule: T) -> Result<(), String> {
        let key =
            self.key(&*pattern.literal) ^ pattern.fixed_parameter().map_or(0, |it| self.key(it));
        let (last, length) = self.chains.entry(key).or_insert((END, 0));
        if *length == CHAIN_MAX {
            let advice = "spell out more of each before its first placeholder";
            return Err(format!("more than {CHAIN_MAX} rules begin the same way; {advice}"));
        }
        *length += 1;
        let earlier = std::mem::replace(last, self.rows.len() as u32);
        if !pattern.is_exact() {
            self.prefix_bytes_max = self.prefix_bytes_max.max(pattern.literal.len());
        }
        self.has_fixed_parameters |= pattern.fixed_parameter().is_some();
        self.rows.push(Row { line, pattern, rule, earlier });
        Ok(())
    }

    /// In the order of their lines.
    pub(super) fn matching<'s>(
        &self,
        request: &'s NormalisedRequest<'_>,
    ) -> Vec<(&Row<T>, Captures<'_, 's>)> {
        let mut found = Vec::new();
        if self.rows.is_empty() {
            return found;
        }
        let mut follow = |key| {
            let mut at = self.chains.get(&key).map_or(END, |&(last, _)| last);
            while let Some(row) = self.rows.get(at as usize) {
                found.extend(row.pattern.matches(request).map(|captures| (row, captures)));
                at = row.earlier;
            }
        };
        let mut parameters = Vec::new();
        if self.has_fixed_parameters {
            parameters.extend(request.parameters().map(|parameter| self.key(parameter)));
            parameters.sort_unstable();
            parameters.dedup();
        }
        let path = &*request.path;
        let ends = (0..path.len().min(self.prefix_bytes_max + 1)).filter(|&at| path[at] == b'/');
        for prefix in ends.map(|end| &path[..end]).chain([path]) {
            let key = self.key(prefix);
            follow(key);
            parameters.iter().for_each(|parameter| follow(key ^ parameter));
        }
        found.sort_by_key(|(row, _)| row.line);
        found
    }

    pub(super) fn rows(&self) -> &[Row<T>] {
        &self.rows
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// About how much memory it holds beyond the rules' text.
    pub(super) fn bytes(&self) -> u64 {
        let wild = self.rows.iter().filter(|row| !row.pattern.is_exact()).count();
        let rows = self.rows.capacity() * size_of::<Row<T>>() + self.rows.len() * ROW_EXTRA_BYTES;
        let chains = self.chains.capacity() * size_of::<(u64, (u32, u32))>();
        (rows + chains + wild * WILD_EXTRA_BYTES) as u64
    }

    /// A prefix and a parameter are hashed apart, so that a request hashes each of its own once.
    fn key(&self, part: impl Hash) -> u64 {
        self.chains.hasher().hash_one(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_rules_never_share_a_chain_however_many_there_are() {
        let mut table = Table::new();
        for n in 0..50_000 {
            let by_path = Pattern::parse(&format!("/old/{n}"), &[]).unwrap();
            let by_query = Pattern::parse("/index.php", &[&format!("id={n}")]).unwrap();
            table.push(n, by_path, ()).and(table.push(n, by_query, ())).unwrap();
        }
        assert!(table.chains.values().all(|&(_, length)| length == 1));
    }
}
