//! Reads of the store as it was at one moment.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use crate::Result;
use crate::codec::successor;
use crate::cursor::{Cursor, Direction, MergingCursor, SeekStart};
use crate::lookup::ReadMode;
use crate::view::View;

/// The store as it was when [`Store::snapshot`](crate::Store::snapshot) was called.
///
/// Taking or cloning one copies nothing. While it lives, it keeps the memtables and files of that
/// moment, so a long-lived snapshot of a busy store costs memory and disk space.
#[derive(Clone)]
pub struct Snapshot {
    view: Arc<View>,
    sequence: u64,
}

impl Snapshot {
    pub(crate) fn new(view: Arc<View>) -> Self {
        Self { sequence: view.active.sequence(), view }
    }

    /// The value that `key` had.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(self.view.get(key.as_ref(), self.sequence, ReadMode::Blocking)?.into_value())
    }

    /// Every key and value, in the order of the keys' bytes.
    pub fn scan(&self) -> Scan {
        self.between(Vec::new(), None)
    }

    /// The keys in `range`, with their values. A range that ends before it starts is empty.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Scan {
        let from = match range.start_bound().map(K::as_ref) {
            Bound::Included(key) => key.to_vec(),
            Bound::Excluded(key) => successor(key),
            Bound::Unbounded => Vec::new(),
        };
        let below = match range.end_bound().map(K::as_ref) {
            Bound::Included(key) => Some(successor(key)),
            Bound::Excluded(key) => Some(key.to_vec()),
            Bound::Unbounded => None,
        };
        self.between(from, below)
    }

    /// The keys that start with `prefix`, with their values.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Scan {
        let prefix = prefix.as_ref();
        let last_raisable = prefix.iter().rposition(|&byte| byte < u8::MAX);
        let below = last_raisable.map(|at| [&prefix[..at], &[prefix[at] + 1]].concat());
        self.between(prefix.to_vec(), below)
    }

    fn between(&self, from: Vec<u8>, below: Option<Vec<u8>>) -> Scan {
        Scan { snapshot: Some(self.clone()), from, below, front: None, back: None }
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

/// An iterator over keys and values, from either end, that later writes do not disturb.
///
/// It holds a [`Snapshot`] until it ends or is dropped. An error ends it.
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan {
    snapshot: Option<Snapshot>,
    from: Vec<u8>,
    below: Option<Vec<u8>>,
    /// Each end's cursor rests on the last entry that it gave, where the other end has to stop.
    front: Option<MergingCursor>,
    back: Option<MergingCursor>,
}

type Pair = (Vec<u8>, Vec<u8>);

impl Scan {
    fn step(&mut self, direction: Direction) -> Option<Result<Pair>> {
        let item = self.try_step(direction).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.snapshot = None;
            self.front = None;
            self.back = None;
        }
        item
    }

    fn try_step(&mut self, direction: Direction) -> Result<Option<Pair>> {
        let Some(Snapshot { view, sequence }) = &self.snapshot else { return Ok(None) };
        let from = self.from.as_slice();
        let below = self.below.as_deref();
        let (own, other, start) = match direction {
            Direction::Forward => (&mut self.front, &self.back, SeekStart::From(from)),
            Direction::Backward => (&mut self.back, &self.front, SeekStart::Below(below)),
        };
        let met = other.as_ref().and_then(MergingCursor::entry).map(|entry| entry.key);
        let cursor = match own {
            Some(cursor) => cursor.advance().map(|()| cursor)?,
            None => own.insert(view.cursor(start, *sequence)?),
        };
        while let Some(entry) = cursor.entry() {
            let is_past_the_end = match direction {
                Direction::Forward => below.is_some_and(|below| entry.key >= below),
                Direction::Backward => entry.key < from,
            };
            if is_past_the_end || met == Some(entry.key) {
                break;
            }
            if let Some(value) = entry.value {
                return Ok(Some((entry.key.to_vec(), value.to_vec())));
            }
            cursor.advance()?;
        }
        Ok(None)
    }
}

impl Iterator for Scan {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Scan {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(Direction::Backward)
    }
}

impl std::iter::FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}
