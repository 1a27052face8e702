//! The public set: quick rejects in front, the trie behind, and a value for each name.

use std::collections::BTreeMap;
use std::fmt;

use http::HeaderMap;

use crate::error::Error;
use crate::pattern::Pattern;
use crate::screen::{self, Screen, Signature};
use crate::trie::Trie;

/// A fixed set of header names and prefixes, each with a value of type `V`.
///
/// Build it once and share it between threads. The [crate's page](crate#matching) has the
/// rules of matching.
#[derive(Clone)]
pub struct NameSet<V = ()> {
    screen: Box<Screen>,
    trie: Trie,
    /// In the order of the trie's stems.
    values: Box<[V]>,
}

impl NameSet {
    /// Compiles a set from names that are exact or end in `*`. Names may repeat and overlap.
    ///
    /// # Errors
    ///
    /// Fails on the first name that is empty, is only `*`, has a `*` before its end, or has
    /// a character that HTTP does not allow in a header's name.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Self::with_values(names.into_iter().map(|name| (name, ())))
    }
}

impl<V> NameSet<V> {
    /// Compiles a set with a value for each name. A name given twice keeps its last value.
    ///
    /// # Errors
    ///
    /// Refuses the same names as [`NameSet::new`].
    pub fn with_values(
        entries: impl IntoIterator<Item = (impl AsRef<str>, V)>,
    ) -> Result<Self, Error> {
        let mut sorted = BTreeMap::new();
        for (name, value) in entries {
            sorted.insert(Pattern::parse(name.as_ref())?, value);
        }
        Ok(Self::compile(sorted))
    }

    fn compile(sorted: BTreeMap<Pattern, V>) -> Self {
        // The sort is stable, so the stems of each root stay in order.
        let mut entries = Vec::from_iter(sorted);
        entries.sort_by_key(|(pattern, _)| Signature::of_pattern(pattern));
        let (patterns, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();

        let stems: Vec<_> = patterns.iter().map(|pattern| pattern.stem.as_slice()).collect();
        Self {
            screen: Box::new(Screen::new(&patterns)),
            trie: Trie::new(&stems, screen::roots(&patterns)),
            values: values.into(),
        }
    }

    /// Whether `name` is in the set or starts with one of its prefixes. Any bytes may be asked.
    #[inline]
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.find(name.as_ref()).is_some()
    }

    /// The value of the best match: the exact name, or else the longest prefix.
    ///
    /// ```
    /// # use forestall_headers::NameSet;
    /// let owners = NameSet::with_values([
    ///     ("x-*", "anyone"),
    ///     ("x-auth-*", "security"),
    ///     ("x-auth-trace", "tracing"),
    /// ])?;
    ///
    /// assert_eq!(owners.get("X-Auth-Trace"), Some(&"tracing"));
    /// assert_eq!(owners.get("X-Auth-Token"), Some(&"security"));
    /// assert_eq!(owners.get("Accept"), None);
    /// # Ok::<(), forestall_headers::Error>(())
    /// ```
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&V> {
        self.find(name.as_ref()).map(|index| &self.values[index])
    }

    /// Whether the set has no names, and so matches nothing.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Removes every header whose name matches, and returns how many values went.
    ///
    /// It makes one pass and never allocates. The values of each remaining name keep their
    /// order. As with [`HeaderMap::remove`], the order between different names may change,
    /// which has no meaning in HTTP (RFC 9110, section 5.3).
    ///
    /// Trailers are a map of their own: strip them too.
    pub fn strip(&self, headers: &mut HeaderMap) -> usize {
        if self.is_empty() {
            return 0;
        }
        let before = headers.len();
        // A call for each header would cost as much as the screen does.
        headers.retain(
            #[inline(always)]
            |name, _| self.find(name.as_str().as_bytes()).is_none(),
        );
        before - headers.len()
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<usize> {
        let exact = self.screen.exact_root(name).and_then(|root| self.trie.exact(root, name));
        exact.or_else(|| self.trie.longest_prefix(self.screen.prefix_root(name)?, name))
    }
}

/// The empty set.
impl<V> Default for NameSet<V> {
    fn default() -> Self {
        Self::compile(BTreeMap::new())
    }
}

impl<V> fmt::Debug for NameSet<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NameSet").field("names", &self.values.len()).finish_non_exhaustive()
    }
}
