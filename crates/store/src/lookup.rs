//! The key that a lookup probes each table with, and its result.

use forestall_filter::KeyHash;

/// A key with its hash, which is worked out once for all the filters that it will meet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LookupKey<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) hash: KeyHash,
}

impl<'a> LookupKey<'a> {
    #[inline]
    pub(crate) fn new(key: &'a [u8]) -> Self {
        Self { key, hash: KeyHash::new(key) }
    }
}

/// Whether a lookup may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    Blocking,
    NonBlocking,
}

/// What [`Store::try_get`](crate::Store::try_get) found out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum TryGet {
    /// The answer that [`Store::get`](crate::Store::get) would have given.
    Ready(Option<Vec<u8>>),
    /// The answer is on the disk. Call [`Store::get`](crate::Store::get) where waiting is fine.
    WouldWait,
}

impl TryGet {
    /// The answer of a lookup that was allowed to wait.
    pub(crate) fn into_value(self) -> Option<Vec<u8>> {
        match self {
            Self::Ready(value) => value,
            Self::WouldWait => unreachable!("a blocking lookup always has a result"),
        }
    }
}
