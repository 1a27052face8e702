//! Lists of cookie, parameter and header names, as an operator writes them.

/// Names, each exact or ending in `*`. Case counts.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<String>);

impl Patterns {
    /// Whether any pattern covers `name`.
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }

    /// The patterns as they were written, with a space after each.
    pub(crate) fn to_text(&self) -> String {
        self.0.iter().flat_map(|pattern| [pattern, " "]).collect()
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether one pattern covers `name`.
pub(crate) fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    }
}

impl<S: Into<String>> FromIterator<S> for Patterns {
    fn from_iter<I: IntoIterator<Item = S>>(patterns: I) -> Self {
        Patterns(patterns.into_iter().map(Into::into).collect())
    }
}
