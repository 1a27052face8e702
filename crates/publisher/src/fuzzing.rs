//! What the targets in `fuzz/` check of private parsers. Each function panics if a check fails.

use forestall_filter::KeyType;

pub use crate::source::fuzzing::{changes, server_url};
use crate::spelling::canonicalize;

/// An id comes out as readers look it up, and an integer keeps its value.
pub fn spelling(id: &[u8]) {
    for key_type in [KeyType::Text, KeyType::Int, KeyType::Uuid] {
        let Ok(canonical) = canonicalize(key_type, id) else { continue };
        assert_eq!(key_type.canonical(&canonical).as_ref(), Some(&canonical));
    }
    if let Ok(number) = String::from_utf8_lossy(id).parse::<i128>() {
        assert_eq!(canonicalize(KeyType::Int, id).as_deref(), Ok(number.to_string().as_bytes()));
    }
}
