//! The id by which the edge's log and an origin's name the same request.

use std::cell::OnceCell;

use smallvec::SmallVec;

const BYTES_MAX: usize = 128;

/// It is made when it is first read, so a hit that nothing logs needs none.
#[derive(Debug, Default)]
pub(crate) struct RequestId(OnceCell<Id>);

#[derive(Debug)]
struct Id {
    /// A UUID fits without an allocation.
    text: SmallVec<[u8; 40]>,
    is_generated: bool,
}

impl RequestId {
    /// 32 hexadecimal digits that nobody can guess, unless a proxy's id was adopted.
    pub(crate) fn get(&self) -> &[u8] {
        let generate = || {
            let text = SmallVec::from_slice(&to_hex(rand::random()));
            Id { text, is_generated: true }
        };
        &self.0.get_or_init(generate).text
    }

    /// Takes a trusted proxy's id, unless it is long or could break up a log line or a header.
    pub(crate) fn adopt(&self, text: &[u8]) {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=+/@".contains(byte);
        if (1..=BYTES_MAX).contains(&text.len()) && text.iter().all(is_allowed) {
            self.0.get_or_init(|| Id { text: SmallVec::from_slice(text), is_generated: false });
        }
    }

    /// Whether this edge has made it, so that no client can have chosen it.
    pub(crate) fn is_generated(&self) -> bool {
        self.0.get().is_none_or(|id| id.is_generated)
    }
}

/// Its 32 digits, in lower case.
pub(crate) fn to_hex(number: u128) -> [u8; 32] {
    let bytes = number.to_be_bytes();
    let digit = |nibble: u8| if nibble < 10 { b'0' + nibble } else { b'a' - 10 + nibble };
    let mut text = [0; 32];
    for (pair, byte) in text.chunks_exact_mut(2).zip(bytes) {
        pair[0] = digit(byte >> 4);
        pair[1] = digit(byte & 15);
    }
    text
}
