//! Keeps the highest-ranked keys.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::survey::Merge;

/// How many are kept for a table in the report.
pub(super) const SHOWN: usize = 10;

/// The `N` keys with the highest ranks, best first. Of equals, the lower key wins.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct TopK<R, const N: usize = SHOWN>(Vec<(R, Vec<u8>)>);

impl<R: Ord, const N: usize> TopK<R, N> {
    #[inline]
    pub(super) fn offer(&mut self, rank: R, key: &[u8]) {
        let ranks_higher =
            |(other, name): &(R, Vec<u8>)| (other, Reverse(&name[..])) > (&rank, Reverse(key));
        if !self.0.get(N - 1).is_some_and(ranks_higher) {
            let index = self.0.partition_point(ranks_higher);
            self.0.insert(index, (rank, key.to_vec()));
            self.0.truncate(N);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&R, &[u8])> {
        self.0.iter().map(|(rank, key)| (rank, &key[..]))
    }
}

impl<R: Ord + Default + Send, const N: usize> Merge for TopK<R, N> {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(rank, key)| self.offer(rank, &key));
    }
}
