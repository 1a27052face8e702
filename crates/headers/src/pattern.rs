//! Reads one name of a set, as an operator wrote it.
//!
//! A mistyped name would match nothing and so let a header through unnoticed. Whatever
//! cannot be a header's name is therefore refused here.

use crate::alphabet::{fold, is_token};
use crate::error::{Error, Problem};

/// A valid name or prefix.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    /// Folded token bytes without the `*`. Never empty.
    pub(crate) stem: Vec<u8>,
    pub(crate) is_prefix: bool,
}

impl Pattern {
    pub(crate) fn parse(name: &str) -> Result<Self, Error> {
        let stem = name.strip_suffix('*').unwrap_or(name);
        let is_prefix = stem.len() < name.len();
        let stray = stem.chars().find(|&c| c == '*' || !u8::try_from(c).is_ok_and(is_token));
        let problem = match stray {
            Some('*') => Problem::InnerStar,
            Some(character) => Problem::Character(character),
            None if name.is_empty() => Problem::Empty,
            None if stem.is_empty() => Problem::OnlyStar,
            None => return Ok(Self { stem: stem.bytes().map(fold).collect(), is_prefix }),
        };
        Err(Error { name: name.to_owned(), problem })
    }
}
