//! Finds routes such as `/items/{id}`, and how many of their requests are for absent ids.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::survey::Merge;
use super::table::Sum;
use super::top::TopK;
use super::url::{Url, UrlSum};

/// A filter is worthwhile if it would refuse this many requests, and one in so many of the route's.
const REFUSED_MIN: u64 = 10;
const REFUSED_ONE_IN: u64 = 100;

/// Ordered by what a filter would refuse, then by traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RouteSum {
    /// 404s for URLs that were never found, and how many URLs those are.
    pub(super) absent_requests: u64,
    pub(super) requests: u64,
    pub(super) absent_urls: u64,
    pub(super) urls: u64,
    found: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Routes(pub(super) TopK<RouteSum>);

/// Writes the key of the URL's route, and returns whether its path holds an id at all.
pub(super) fn write_route(url: Url<'_>, route: &mut Vec<u8>) -> bool {
    let Some(path) = url.path().strip_prefix(b"/") else { return false };
    url.before_path().clone_into(route);
    let mut ids = 0;
    for segment in path.split(|&byte| byte == b'/') {
        route.push(b'/');
        if !is_id(segment) {
            route.extend_from_slice(segment);
            continue;
        }
        ids += 1;
        match ids {
            1 => route.extend_from_slice(b"{id}"),
            _ => _ = write!(route, "{{id{ids}}}"),
        }
    }
    ids > 0
}

/// A number, a UUID, a long hexadecimal string, or a code such as `sku-1042` or `B00X4WHP5E`.
fn is_id(segment: &[u8]) -> bool {
    let mut digits = 0;
    let mut hexadecimal = 0;
    for byte in segment {
        match byte {
            b'0'..=b'9' => digits += 1,
            b'a'..=b'f' | b'A'..=b'F' | b'-' => hexadecimal += 1,
            b'g'..=b'z' | b'G'..=b'Z' | b'_' => {}
            _ => return false,
        }
    }
    let len = segment.len();
    digits > 0
        && (digits == len
            || len >= 16 && digits + hexadecimal == len
            || len >= 6 && digits >= 3 && digits * 3 >= len)
}

impl RouteSum {
    pub(super) fn of(url: &UrlSum) -> Self {
        let absent_requests = if url.found == 0 { url.not_found } else { 0 };
        let requests = url.gets + url.others;
        let absent_urls = (absent_requests > 0).into();
        Self { absent_requests, requests, absent_urls, urls: 1, found: url.found }
    }

    pub(super) fn would_pay(&self) -> bool {
        self.absent_requests >= REFUSED_MIN.max(self.requests.div_ceil(REFUSED_ONE_IN))
    }
}

impl Sum for RouteSum {
    fn add(&mut self, other: &Self) {
        self.absent_requests += other.absent_requests;
        self.requests += other.requests;
        self.absent_urls += other.absent_urls;
        self.urls += other.urls;
        self.found += other.found;
    }

    fn numbers(&mut self) -> impl IntoIterator<Item = &mut u64> {
        let Self { absent_requests, requests, absent_urls, urls, found } = self;
        [absent_requests, requests, absent_urls, urls, found]
    }
}

impl Routes {
    /// Ignores a route that never returned a 2xx or 304, or that has only one URL.
    pub(super) fn add(&mut self, route: &[u8], sum: &RouteSum) {
        if sum.found > 0 && sum.urls > 1 {
            self.0.offer(*sum, route);
        }
    }
}

impl Merge for Routes {
    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
    }
}
