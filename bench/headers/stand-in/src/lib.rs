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

use http::{HeaderMap, HeaderName};

pub use error::Error;

/// The real set, but for [`Self::strip`].
#[derive(Clone, Debug)]
pub struct NameSet<V = ()> {
    real: set::NameSet<V>,
    /// `None` for a set that only the real method can express.
    slow: Option<Method>,
}

#[derive(Clone, Debug)]
enum Method {
    RemoveEach(Vec<HeaderName>),
    HashSet(HashSet<String>),
}

impl NameSet {
    /// Compiles a set, and says on standard error if it will strip slowly.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        Ok(Self { real: set::NameSet::new(&names)?, slow: Method::chosen(&names) })
    }
}

impl<V> NameSet<V> {
    /// Sets with values are for lookups, and stay as they are.
    pub fn with_values(
        entries: impl IntoIterator<Item = (impl AsRef<str>, V)>,
    ) -> Result<Self, Error> {
        Ok(Self { real: set::NameSet::with_values(entries)?, slow: None })
    }

    /// Removes every header whose name is in the set, and returns how many values went.
    pub fn strip(&self, headers: &mut HeaderMap) -> usize {
        let before = headers.len();
        match &self.slow {
            None => return self.real.strip(headers),
            Some(Method::RemoveEach(names)) => {
                for name in names {
                    headers.remove(name);
                }
            }
            Some(Method::HashSet(names)) => {
                headers.retain(|name, _| !names.contains(name.as_str()))
            }
        }
        before - headers.len()
    }
}

impl Method {
    fn chosen(names: &[String]) -> Option<Self> {
        if names.is_empty() || names.iter().any(|name| name.ends_with('*')) {
            return None;
        }
        let choice = std::env::var("STRIP_METHOD").ok()?;
        let method = match choice.as_str() {
            "remove-each" => {
                Self::RemoveEach(names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?)
            }
            "hash-set" => Self::HashSet(names.iter().map(|name| name.to_lowercase()).collect()),
            _ => return None,
        };
        // The harness waits for this line, so it cannot profile the wrong method unawares.
        eprintln!("stand-in: stripping by {choice}");
        Some(method)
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
        Self { real: set::NameSet::default(), slow: None }
    }
}
