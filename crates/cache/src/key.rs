//! A cache key, hashed once.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use forestall_policy::key::SEPARATOR;

/// Clients choose keys, so the hash is one that they cannot make collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Names a resource. Its variants share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) hash: u64,
    text: Box<[u8]>,
}

impl Key {
    /// Wraps the text that `Rules::key` made, or any other text for something that has no URL.
    pub fn new(text: Vec<u8>) -> Key {
        Key { hash: HASHER.hash_one(&text[..]), text: text.into() }
    }

    /// The text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    /// The URL's authority, and its path and query. Both are empty if the key is no URL.
    pub(crate) fn url(&self) -> (&[u8], &[u8]) {
        let url = self.text.split(|&byte| byte == SEPARATOR).next().unwrap_or_default();
        let rest = url.strip_prefix(b"http://").or(url.strip_prefix(b"https://"));
        let rest = rest.unwrap_or_default();
        rest.split_at(rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len()))
    }
}
