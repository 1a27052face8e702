//! Cursors over sorted entries, and a cursor that merges several.

use std::cmp::Ordering;

use crate::Result;
use crate::codec::compare;

/// A key with its value, or with `None` for a tombstone: the record of a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// The slot after `slot`, among `count`.
    pub(crate) fn step(self, slot: usize, count: usize) -> Option<usize> {
        match self {
            Self::Forward if slot + 1 < count => Some(slot + 1),
            Self::Forward => None,
            Self::Backward => slot.checked_sub(1),
        }
    }
}

/// Where a cursor starts, and in which direction it moves.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SeekStart<'a> {
    /// Forward from the first key that is not less than this.
    From(&'a [u8]),
    /// Backward from the last key that is less than this, or from the very last.
    Below(Option<&'a [u8]>),
}

impl SeekStart<'_> {
    pub(crate) fn direction(self) -> Direction {
        match self {
            Self::From(_) => Direction::Forward,
            Self::Below(_) => Direction::Backward,
        }
    }
}

/// Moves in one direction over entries with distinct keys. It must not be used after an error.
pub(crate) trait Cursor: Send {
    /// The current entry, or `None` past the end.
    fn entry(&self) -> Option<Entry<'_>>;

    fn advance(&mut self) -> Result<()>;
}

/// The union of several cursors. Of entries with one key, the first cursor's hides the others.
pub(crate) struct MergingCursor {
    sources: Vec<Box<dyn Cursor>>,
    /// The sources that have an entry, sorted so that the current one is last.
    queue: Vec<usize>,
    direction: Direction,
}

impl MergingCursor {
    pub(crate) fn new(sources: Vec<Box<dyn Cursor>>, direction: Direction) -> Result<Self> {
        let mut merged = Self { queue: Vec::with_capacity(sources.len()), sources, direction };
        (0..merged.sources.len()).try_for_each(|source| merged.enqueue(source))?;
        Ok(merged)
    }

    /// Queues a source. No two queued sources share a key: the older one moves on instead.
    fn enqueue(&mut self, mut source: usize) -> Result<()> {
        while let Some(entry) = self.sources[source].entry() {
            let position = self.queue.binary_search_by(|&other| self.order(other, entry.key));
            match position {
                Err(position) => {
                    self.queue.insert(position, source);
                    break;
                }
                Ok(duplicate) => {
                    if source < self.queue[duplicate] {
                        std::mem::swap(&mut source, &mut self.queue[duplicate]);
                    }
                    self.sources[source].advance()?;
                }
            }
        }
        Ok(())
    }

    /// Where a queued source stands in the queue, compared with one at `key`.
    fn order(&self, source: usize, key: &[u8]) -> Ordering {
        let queued = self.sources[source].entry().expect("a queued source has an entry").key;
        match self.direction {
            Direction::Forward => compare(key, queued).1,
            Direction::Backward => compare(queued, key).1,
        }
    }
}

impl Cursor for MergingCursor {
    fn entry(&self) -> Option<Entry<'_>> {
        self.sources[*self.queue.last()?].entry()
    }

    fn advance(&mut self) -> Result<()> {
        let Some(source) = self.queue.pop() else { return Ok(()) };
        self.sources[source].advance()?;
        self.enqueue(source)
    }
}
