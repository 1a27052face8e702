//! The 404s that a path filter would stop: those for paths that were never found, with any query.

use serde::{Deserialize, Serialize};

use super::survey::Merge;
use super::table::Sum;
use super::top::TopK;
use super::url::UrlSum;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PathSum {
    found: u64,
    not_found: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct MissingPaths {
    pub(super) paths: u64,
    pub(super) requests: u64,
    pub(super) most_asked: TopK<u64>,
}

impl PathSum {
    pub(super) fn of(url: &UrlSum) -> Self {
        Self { found: url.found, not_found: url.not_found }
    }
}

impl Sum for PathSum {
    fn add(&mut self, other: &Self) {
        self.found += other.found;
        self.not_found += other.not_found;
    }

    fn numbers(&mut self) -> impl IntoIterator<Item = &mut u64> {
        [&mut self.found, &mut self.not_found]
    }
}

impl MissingPaths {
    pub(super) fn add(&mut self, path: &[u8], sum: &PathSum) {
        if sum.found == 0 && sum.not_found > 0 {
            self.paths += 1;
            self.requests += sum.not_found;
            self.most_asked.offer(sum.not_found, path);
        }
    }
}

impl Merge for MissingPaths {
    fn merge(&mut self, other: Self) {
        self.paths += other.paths;
        self.requests += other.requests;
        self.most_asked.merge(other.most_asked);
    }
}
