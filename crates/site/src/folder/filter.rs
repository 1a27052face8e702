//! The filter of a folder's paths.
//!
//! A path may stand for three names, and probing for each costs a twentieth of a 404. So a small
//! filter of their common stem is probed first. Few unknown paths get past that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use forestall_filter::{Error, KeyHash, PortableFilter, PortableHash, SplitBlockFilter};
use forestall_http1::Buffer;

use crate::path::{FALSE_POSITIVE_RATE, RequestPath, nfc};

const STEM_RATE: f64 = 0.01;
/// A filter has room for a quarter more names than its scan found, and for this many besides.
const SPARE_NAMES: u64 = 1024;

/// Takes the names that a walk finds.
pub(super) trait Names {
    fn insert_file(&mut self, name: &[u8]);
    fn insert_folder(&mut self, name: &[u8]);
}

#[derive(Debug)]
pub(super) struct PathFilter {
    stems: SplitBlockFilter,
    names: PortableFilter,
    count: AtomicU64,
}

#[derive(Debug)]
pub(super) struct PathFilterBuilder {
    seed: u64,
    stems: Vec<KeyHash>,
    names: Vec<PortableHash>,
}

impl PathFilter {
    pub(super) fn builder() -> PathFilterBuilder {
        // A seed that nobody knows, so that nobody can work out the false positives.
        PathFilterBuilder { seed: fastrand::u64(..1 << 52), stems: Vec::new(), names: Vec::new() }
    }

    /// Whether it has more names than it was sized for, and so lets too many others pass.
    pub(super) fn is_full(&self) -> bool {
        self.count.load(Relaxed) > self.names.header().planned_keys()
    }

    fn insert_key(&self, key: &[u8]) {
        if !self.names.may_contain(key) {
            self.names.insert(key);
            self.count.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub(super) fn may_contain(&self, path: &RequestPath<'_>) -> bool {
        self.stems.may_contain(stem(&nfc(path.as_bytes())))
            && path.any_name(|name| self.names.may_contain(name))
    }

    /// Whether a file or a folder may have exactly this name.
    pub(super) fn may_have_entry(&self, name: &[u8]) -> bool {
        self.names.may_contain(&nfc(name)) || self.names.may_contain(&folder_key(name))
    }
}

impl Names for &PathFilter {
    fn insert_file(&mut self, name: &[u8]) {
        let name = nfc(name);
        self.stems.insert(stem(&name));
        self.insert_key(&name);
    }

    fn insert_folder(&mut self, name: &[u8]) {
        self.insert_key(&folder_key(name));
    }
}

impl Names for PathFilterBuilder {
    fn insert_file(&mut self, name: &[u8]) {
        let name = nfc(name);
        self.stems.push(KeyHash::new(stem(&name)));
        self.names.push(PortableHash::new(&name, self.seed));
    }

    fn insert_folder(&mut self, name: &[u8]) {
        self.names.push(PortableHash::new(&folder_key(name), self.seed));
    }
}

impl PathFilterBuilder {
    pub(super) fn build(self) -> Result<PathFilter, Error> {
        let count = self.names.len() as u64;
        let capacity = count + count / 4 + SPARE_NAMES;
        let stems = SplitBlockFilter::with_capacity(capacity, STEM_RATE)?;
        let names = PortableFilter::with_capacity(capacity, FALSE_POSITIVE_RATE, self.seed)?;
        self.stems.into_iter().for_each(|hash| stems.insert_hash(hash));
        self.names.into_iter().for_each(|hash| names.insert_hash(hash));
        Ok(PathFilter { stems, names, count: AtomicU64::new(count) })
    }
}

/// It ends in a slash, so that no request's path finds it as a file.
fn folder_key(name: &[u8]) -> Buffer {
    Buffer::concat([&nfc(name), b"/"])
}

/// The same for a path, and for every name that it may stand for.
pub(super) fn stem(mut name: &[u8]) -> &[u8] {
    while let Some(rest) = name.strip_suffix(b".html").or_else(|| name.strip_suffix(b"/index")) {
        name = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_path_passes_whichever_of_its_names_the_file_has(
            raw in r"(/(index|a|e%CC%81|%C3%A9|\.html|\.htm){0,3}){1,4}",
        ) {
            let path = RequestPath::parse(&raw).unwrap();
            for &candidate in path.candidates() {
                let mut builder = PathFilter::builder();
                let mut name = Vec::new();
                path.write_name(candidate, &mut name);
                builder.insert_file(&name);
                prop_assert!(builder.build().unwrap().may_contain(&path), "{candidate:?}");
            }
        }
    }

    #[test]
    fn a_path_with_a_files_stem_is_still_refused() {
        let mut builder = PathFilter::builder();
        builder.insert_file(b"/style.css");
        let filter = builder.build().unwrap();

        for raw in ["/style.css/", "/style.css.html", "/style.css/index", "/other.css"] {
            assert!(!filter.may_contain(&RequestPath::parse(raw).unwrap()), "{raw}");
        }
    }
}
