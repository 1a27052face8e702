//! `forestall-headers` with a slow `strip`, so that the product need not carry one.
//!
//! `STRIP_METHOD` in the environment chooses `remove-each` or `hash-set`, written as the
//! criterion benchmark writes them. All else is the real crate's source.

#[path = "../../../../crates/headers/src/alphabet.rs"]
mod alphabet;
#[path = "../../../../crates/headers/src/error.rs"]
mod error;
#[path = "../../../../crates/headers/src/pattern.rs"]
mod pattern;
#[path = "../../../../crates/headers/src/screen.rs"]
mod screen;
#[path = "../../../../crates/headers/src/set.rs"]
mod set;
#[path = "../../../../crates/headers/src/trie.rs"]
mod trie;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Once;

use http::{HeaderMap, HeaderName};

pub use error::Error;

/// The real set, but for [`Self::strip`].
#[derive(Clone, Debug)]
pub struct NameSet<V = ()> {
    real: set::NameSet<V>,
    exact: Method,
    /// Neither method can express these, so each header is compared with each of them.
    prefixes: Vec<String>,
}

#[derive(Clone, Debug)]
enum Method {
    RemoveEach(Vec<HeaderName>),
    HashSet(HashSet<String>),
}

impl NameSet {
    /// Compiles a set.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Self::with_values(names.into_iter().map(|name| (name, ())))
    }
}

impl<V> NameSet<V> {
    /// Compiles a set with a value for each name.
    pub fn with_values(
        entries: impl IntoIterator<Item = (impl AsRef<str>, V)>,
    ) -> Result<Self, Error> {
        let (names, values): (Vec<_>, Vec<_>) =
            entries.into_iter().map(|(name, value)| (name.as_ref().to_lowercase(), value)).unzip();
        let prefixes = names.iter().filter_map(|name| name.strip_suffix('*'));
        Ok(Self {
            real: set::NameSet::with_values(names.iter().zip(values))?,
            exact: Method::chosen(names.iter().filter(|name| !name.ends_with('*'))),
            prefixes: prefixes.map(str::to_owned).collect(),
        })
    }

    /// Removes every header whose name matches, and returns how many values went.
    pub fn strip(&self, headers: &mut HeaderMap) -> usize {
        let before = headers.len();
        let has_prefix =
            |name: &HeaderName| self.prefixes.iter().any(|start| name.as_str().starts_with(start));
        match &self.exact {
            Method::RemoveEach(names) => {
                for name in names {
                    headers.remove(name);
                }
                if !self.prefixes.is_empty() {
                    headers.retain(|name, _| !has_prefix(name));
                }
            }
            Method::HashSet(names) => {
                headers.retain(|name, _| !names.contains(name.as_str()) && !has_prefix(name));
            }
        }
        before - headers.len()
    }
}

impl Method {
    fn chosen<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        static NOTICE: Once = Once::new();
        let choice = std::env::var("STRIP_METHOD").unwrap_or_default();
        // The harness looks for this line, so it cannot profile the wrong build unawares.
        NOTICE.call_once(|| eprintln!("stand-in: stripping by {choice}"));
        match choice.as_str() {
            "remove-each" => Self::RemoveEach(
                names.map(|name| name.parse().expect("the real set accepted it")).collect(),
            ),
            "hash-set" => Self::HashSet(names.cloned().collect()),
            _ => panic!("this build is for profiling; set STRIP_METHOD to remove-each or hash-set"),
        }
    }
}

impl<V> Deref for NameSet<V> {
    type Target = set::NameSet<V>;

    fn deref(&self) -> &Self::Target {
        &self.real
    }
}

impl<V> Default for NameSet<V> {
    fn default() -> Self {
        let exact = Method::chosen(std::iter::empty());
        Self { real: set::NameSet::default(), exact, prefixes: Vec::new() }
    }
}
