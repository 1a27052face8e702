//! The newest changes, sorted in memory until they are written as a table.
//!
//! Every version of a key is kept, stamped with the sequence number of its batch. A batch appears
//! all at once when that number is published, and a reader that keeps a number keeps its view.

mod skiplist;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use forestall_filter::{KeyHash, SplitBlockFilter};

use self::skiplist::{ListCursor, Node, SkipList};
use crate::codec::Malformed;
use crate::cursor::{Cursor, Direction, Entry, SeekStart};
use crate::lookup::LookupKey;
use crate::{Options, Result, batch};

/// A node's header, links and padding, on average.
const ENTRY_OVERHEAD_BYTES: u64 = 40;

/// The filter is sized for entries of this size. Smaller ones only raise its error rate.
const SMALL_ENTRY_BYTES: u64 = 64;

#[derive(Debug)]
pub(crate) struct Memtable {
    list: Arc<SkipList>,
    /// Most lookups are not for a recent key, and a probe is far cheaper than a search.
    filter: Option<SplitBlockFilter>,
    published: AtomicU64,
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl Memtable {
    pub(crate) fn new(options: &Options) -> Self {
        let keys = options.memtable_bytes / SMALL_ENTRY_BYTES;
        let filter = || SplitBlockFilter::with_bits_per_key(keys, 10.0).ok();
        Self {
            list: Arc::new(SkipList::new()),
            filter: if options.filters { filter() } else { None },
            published: AtomicU64::new(0),
            entries: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    /// Adds an encoded batch and publishes it. Only one thread at a time may call this.
    pub(crate) fn apply(&self, encoded: &[u8]) -> Result<(), Malformed> {
        let sequence = self.sequence() + 1;
        let mut entries = self.entries();
        let mut bytes = self.bytes();
        batch::decode(encoded, |entry| {
            if let Some(filter) = &self.filter {
                filter.insert_hash(KeyHash::new(entry.key));
            }
            self.list.insert(entry, sequence);
            entries += 1;
            bytes += (entry.key.len() + entry.value.map_or(0, <[u8]>::len)) as u64;
            bytes += ENTRY_OVERHEAD_BYTES;
        })?;
        self.entries.store(entries, Relaxed);
        self.bytes.store(bytes, Relaxed);
        self.published.store(sequence, Release);
        Ok(())
    }

    /// The sequence number of the last whole batch.
    #[inline]
    pub(crate) fn sequence(&self) -> u64 {
        self.published.load(Acquire)
    }

    pub(crate) fn entries(&self) -> u64 {
        self.entries.load(Relaxed)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The newest entry for a key, up to `sequence`.
    #[inline]
    pub(crate) fn get(&self, probe: LookupKey<'_>, sequence: u64) -> Option<Entry<'_>> {
        if sequence == 0 || self.filter.as_ref().is_some_and(|f| !f.may_contain_hash(probe.hash)) {
            return None;
        }
        let entry = self.list.seek(probe.key, sequence)?.entry();
        if entry.key == probe.key { Some(entry) } else { None }
    }

    /// Walks the newest entry of each key, up to `sequence`.
    pub(crate) fn cursor(&self, start: SeekStart<'_>, sequence: u64) -> impl Cursor + use<> {
        let mut position = ListCursor::new(Arc::clone(&self.list));
        position.seek(|list, _| match start {
            SeekStart::From(key) => first_visible(list, list.seek(key, sequence), sequence),
            SeekStart::Below(key) => last_visible(list, key, sequence),
        });
        MemtableCursor { position, sequence, direction: start.direction() }
    }
}

struct MemtableCursor {
    position: ListCursor,
    sequence: u64,
    direction: Direction,
}

impl Cursor for MemtableCursor {
    fn entry(&self) -> Option<Entry<'_>> {
        self.position.node().map(Node::entry)
    }

    fn advance(&mut self) -> Result<()> {
        self.position.seek(|list, node| match self.direction {
            Direction::Forward => first_visible(list, next_key(list, node?), self.sequence),
            Direction::Backward => last_visible(list, Some(node?.entry().key), self.sequence),
        });
        Ok(())
    }
}

/// The first node of the next key. A key with many versions is jumped over, not walked.
fn next_key<'a>(list: &'a SkipList, node: Node<'a>) -> Option<Node<'a>> {
    let key = node.entry().key;
    let next = node.next()?;
    if next.entry().key == key { list.seek(key, 0) } else { Some(next) }
}

fn first_visible<'a>(
    list: &'a SkipList,
    from: Option<Node<'a>>,
    sequence: u64,
) -> Option<Node<'a>> {
    let mut node = from?;
    while node.sequence() > sequence {
        node = list.seek(node.entry().key, sequence)?;
    }
    Some(node)
}

fn last_visible<'a>(list: &'a SkipList, below: Option<&[u8]>, sequence: u64) -> Option<Node<'a>> {
    let mut oldest = list.last_below(below)?;
    while oldest.sequence() > sequence {
        oldest = list.last_below(Some(oldest.entry().key))?;
    }
    list.seek(oldest.entry().key, sequence)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Batch;

    fn walk(mut cursor: impl Cursor) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let mut entries = Vec::new();
        while let Some(entry) = cursor.entry() {
            entries.push((entry.key.to_vec(), entry.value.map(<[u8]>::to_vec)));
            cursor.advance().unwrap();
        }
        entries
    }

    // Small enough for Miri, which `make test-store-miri` runs it under.
    #[test]
    fn readers_see_whole_batches_while_a_writer_adds_more() {
        let memtable = Memtable::new(&Options::new().memtable_bytes(1024).filters(false));
        let state = |n: u8| {
            let added = (1..=n).map(|key| (vec![key; key.into()], (key < n).then(Vec::new)));
            [(Vec::new(), Some(vec![n]))].into_iter().chain(added).collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for n in 1..=20 {
                    let mut batch = Batch::new();
                    batch.put(vec![n - 1; usize::from(n) - 1], "").put("", [n]);
                    batch.delete(vec![n; n.into()]);
                    memtable.apply(batch.encoded().unwrap()).unwrap();
                }
            });
            for sequence in 1..=20 {
                while memtable.sequence() < sequence {
                    std::thread::yield_now();
                }
                let mut expected = state(sequence as u8);
                assert_eq!(walk(memtable.cursor(SeekStart::From(b""), sequence)), expected);
                expected.reverse();
                assert_eq!(walk(memtable.cursor(SeekStart::Below(None), sequence)), expected);
            }
        });
    }
}
