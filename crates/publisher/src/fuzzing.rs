//! What the targets in `fuzz/` check of private parsers. Each function panics at a fault.

use forestall_filter::KeyType;

pub use crate::source::fuzzing::{changes, server_url};
use crate::spelling::spell;

/// An id comes out as readers look it up, and an integer keeps its value.
pub fn spelling(id: &[u8]) {
    for key_type in [KeyType::Text, KeyType::Int, KeyType::Uuid] {
        let Ok(spelt) = spell(key_type, id) else { continue };
        assert_eq!(key_type.canonical(&spelt).as_ref(), Some(&spelt));
    }
    if let Ok(number) = String::from_utf8_lossy(id).parse::<i128>() {
        assert_eq!(spell(KeyType::Int, id).as_deref(), Ok(number.to_string().as_bytes()));
    }
}
