//! Builds a portable filter when the number of keys is not known in advance.

use std::fmt;

use super::{PortableFilter, PortableHash, PortableHeader};
use crate::Error;

/// Collects keys, then makes a [`PortableFilter`] of the right size for them.
///
/// It holds a 16-byte hash of each key until then. If the count is known,
/// [`PortableFilter::with_capacity`] needs no memory beyond the filter's.
///
/// ```
/// use forestall_filter::PortableBuilder;
///
/// let mut builder = PortableBuilder::new(1e-7, 0)?;
/// for path in ["/", "/about.html", "/"] {
///     builder.insert(path.as_bytes());
/// }
/// let filter = builder.build()?;
/// assert_eq!(filter.header().planned_keys(), 2);
/// # Ok::<(), forestall_filter::Error>(())
/// ```
#[derive(Clone)]
pub struct PortableBuilder {
    rate: f64,
    seed: u64,
    hashes: Vec<PortableHash>,
}

impl PortableBuilder {
    /// Starts a filter that will err at about `rate`.
    ///
    /// # Errors
    ///
    /// If `rate` is not between 0 and 1, or `seed` is 2^53 or more.
    pub fn new(rate: f64, seed: u64) -> Result<Self, Error> {
        PortableHeader::plan(0, rate, seed)?;
        Ok(Self { rate, seed, hashes: Vec::new() })
    }

    /// Adds a key. Neither order nor repeats change the result.
    pub fn insert(&mut self, key: &[u8]) {
        if self.hashes.len() == self.hashes.capacity() {
            // Memory follows the distinct keys. Room for as many again keeps the sorting rare.
            self.dedup();
            self.hashes.reserve(self.hashes.len());
        }
        self.hashes.push(PortableHash::new(key, self.seed));
    }

    /// Makes a filter sized for the distinct keys.
    ///
    /// # Errors
    ///
    /// If the filter is too large.
    pub fn build(mut self) -> Result<PortableFilter, Error> {
        self.dedup();
        let keys = self.hashes.len() as u64;
        let filter = PortableFilter::with_capacity(keys, self.rate, self.seed)?;
        self.hashes.into_iter().for_each(|hash| filter.insert_hash(hash));
        Ok(filter)
    }

    fn dedup(&mut self) {
        self.hashes.sort_unstable();
        self.hashes.dedup();
    }
}

impl fmt::Debug for PortableBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("PortableBuilder");
        builder.field("rate", &self.rate).field("seed", &self.seed).finish_non_exhaustive()
    }
}
