//! The routes of the application that stands behind a deployment.
//!
//! A path that these lack gets a 404, so they may match too much, but never too little. Case, a
//! trailing slash and Unicode's spellings are all ignored.

use serde::{Deserialize, Serialize};

use super::Deployment;
use super::object::Hash;
use crate::path::nfc;
use crate::{ENCODED_SLASH, RequestPath};

/// Stands for any one segment in a pattern.
pub(crate) const ANY_SEGMENT: &str = ":";

/// What a manifest holds of the routes. The exact ones are in the filter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Application {
    /// Differs between two builds, and between two lists of exact routes.
    pub(crate) build: Hash,
    /// Normalised paths, with [`ANY_SEGMENT`] or a final `*`.
    pub(crate) patterns: Vec<String>,
    /// Paths that are not the application's, whatever else matches. A final `*` matches any rest.
    pub(crate) excluded: Vec<String>,
}

impl Application {
    pub(super) fn bytes(&self) -> u64 {
        let texts = self.patterns.iter().chain(&self.excluded);
        texts.map(|text| (size_of::<String>() + text.len()) as u64).sum()
    }

    fn excludes(&self, raw_path: &str) -> bool {
        self.excluded.iter().any(|rule| match rule.strip_suffix('*') {
            Some(prefix) => raw_path.starts_with(prefix),
            None => raw_path == rule,
        })
    }
}

impl Deployment {
    /// Whether it carries the list of its application's routes.
    pub fn has_routes(&self) -> bool {
        self.manifest.header.application.is_some()
    }

    /// `false` means that the application has no such route. `raw_path` is `path` as it was sent.
    pub fn application_may_have(&self, path: &RequestPath<'_>, raw_path: &str) -> bool {
        let Some(application) = &self.manifest.header.application else { return true };
        let Ok(filter) = &self.filter else { return true };
        let has = |path: &[u8]| {
            let path = normalise(path);
            filter.borrow_dependent().may_contain(&filter_key(&path))
                || application.patterns.iter().any(|pattern| matches(pattern, &path))
        };
        if path.encode() == raw_path && !path.as_bytes().iter().any(may_separate) {
            return has(path.as_bytes()) && !application.excludes(raw_path);
        }
        // Applications differ in whether they resolve `..`, and in what separates segments.
        let with_slashes = raw_path.to_ascii_lowercase().replace('\\', "/");
        let with_slashes = with_slashes.replace("%2f", "/").replace("%5c", "/");
        has(path.as_bytes())
            || has(raw_path.as_bytes())
            || RequestPath::parse(&with_slashes).is_ok_and(|other| has(other.as_bytes()))
    }
}

fn may_separate(byte: &u8) -> bool {
    matches!(*byte, ENCODED_SLASH | b'\\')
}

/// In NFC and lower case, without a trailing slash. The root is empty.
pub(crate) fn normalise(path: &[u8]) -> Vec<u8> {
    nfc(path.strip_suffix(b"/").unwrap_or(path)).to_ascii_lowercase()
}

/// The filter's key for a normalised exact route. No file's name is like it.
pub(crate) fn filter_key(route: &[u8]) -> Vec<u8> {
    [b"route ", route].concat()
}

/// `path` is normalised. `/a/*` matches `/a` too.
pub(crate) fn matches(pattern: &str, path: &[u8]) -> bool {
    let mut segments = path.split(|&byte| byte == b'/');
    for wanted in pattern.split('/') {
        let segment = segments.next();
        if let Some(prefix) = wanted.strip_suffix('*') {
            return segment.unwrap_or_default().starts_with(prefix.as_bytes());
        }
        if !segment.is_some_and(|segment| wanted == ANY_SEGMENT || wanted.as_bytes() == segment) {
            return false;
        }
    }
    segments.next().is_none()
}
