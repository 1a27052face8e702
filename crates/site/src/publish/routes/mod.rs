//! Reads the list of an application's routes from what its build made.
//!
//! Whatever is not understood widens the list, since a route that is missing becomes a 404.

mod next;
mod routes_json;

use std::collections::BTreeSet;

use crate::deployment::application::{self, ANY_SEGMENT, Application};
pub(super) use next::NextBuild;
pub(super) use routes_json::read_routes_json;

/// An edge tries the patterns one by one. A list that has more matches every path.
const PATTERNS_MAX: usize = 2000;
const EVERY_PATH: &str = "/*";

/// Paths, and patterns of paths.
#[derive(Clone, Debug, Default)]
pub(super) struct Routes {
    /// Tells two builds of the application apart.
    pub(super) build_id: String,
    exact: BTreeSet<Vec<u8>>,
    patterns: BTreeSet<String>,
    excluded: Vec<String>,
    /// The names of the build's files that only the application may serve.
    pub(super) own_files: Vec<Vec<u8>>,
}

impl Routes {
    pub(super) fn for_manifest(&self) -> Application {
        let mut build = blake3::Hasher::new();
        build.update(self.build_id.as_bytes());
        for route in &self.exact {
            build.update(b"\0").update(route);
        }
        let mut patterns = Vec::from_iter(self.patterns.iter().cloned());
        if self.matches_every_path() {
            patterns = vec![EVERY_PATH.to_owned()];
        }
        let excluded = self.excluded.iter().take(PATTERNS_MAX).cloned().collect();
        Application { build: build.finalize().into(), patterns, excluded }
    }

    pub(super) fn filter_keys(&self) -> impl ExactSizeIterator<Item = Vec<u8>> {
        self.exact.iter().map(|route| application::filter_key(route))
    }

    fn matches_every_path(&self) -> bool {
        self.patterns.len() > PATTERNS_MAX || self.patterns.contains(EVERY_PATH)
    }

    /// Adds a path, which is a pattern if it has an [`ANY_SEGMENT`] or ends in `*`.
    fn add(&mut self, route: &str) {
        let mut cleaned = String::new();
        for segment in route.split('/').filter(|segment| !segment.is_empty()) {
            cleaned.push('/');
            // Whether such a segment is compared before or after decoding is not known.
            if segment.contains('%') {
                cleaned.push_str(if segment.ends_with('*') { "*" } else { ANY_SEGMENT });
            } else {
                cleaned.push_str(segment);
            }
        }
        if cleaned.ends_with('*') || cleaned.split('/').any(|segment| segment == ANY_SEGMENT) {
            let pattern = application::normalise(cleaned.as_bytes());
            self.patterns.insert(String::from_utf8_lossy(&pattern).into_owned());
        } else {
            self.add_exact(cleaned.as_bytes());
        }
    }

    fn add_exact(&mut self, path: &[u8]) {
        self.exact.insert(application::normalise(path));
    }

    fn contains(&self, path: &[u8]) -> bool {
        let path = application::normalise(path);
        self.exact.contains(&path) || self.patterns.iter().any(|it| application::matches(it, &path))
    }
}
