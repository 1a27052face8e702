//! Why a name was refused, and how to fix it.

/// A name that cannot go into a [`NameSet`](crate::NameSet).
///
/// The message quotes the name and says what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("header name {name:?} {problem}")]
pub struct Error {
    pub(crate) name: String,
    pub(crate) problem: Problem,
}

impl Error {
    /// The name as it was given, for finding its place in a configuration file.
    pub fn name(&self) -> &str {
        &self.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("is empty; remove it, or write a name such as \"x-internal-user\"")]
    Empty,
    #[error("would match every header; put a prefix before the `*`, as in \"x-internal-*\"")]
    OnlyStar,
    #[error("has a `*` before its end; only a prefix can be matched, as in \"x-internal-*\"")]
    InnerStar,
    #[error(
        "contains {0:?}; give each name on its own, \
         in ASCII letters, digits and any of -_.!#$%&'+^`|~"
    )]
    Character(char),
}
