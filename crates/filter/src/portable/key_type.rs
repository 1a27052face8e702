//! What a filter's keys spell, and which spellings it may call absent.

use std::borrow::Cow;

/// What a portable filter's keys spell.
///
/// The filter itself compares bytes. The type travels with it, so that whoever asks can tell which
/// spellings of an id were inserted, and say "maybe" to the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// Any text, compared byte for byte.
    #[default]
    Text,
    /// Integers in decimal, without a plus sign or leading zeros.
    Int,
    /// UUIDs in lower case, with dashes.
    Uuid,
}

impl KeyType {
    /// The name that files use: `text`, `int` or `uuid`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Uuid => "uuid",
        }
    }

    /// The one spelling of `key` that a filter of this type holds.
    ///
    /// `None` means that `key` is spelled some other way. A database may still take it for an id
    /// that it has, so the answer for it is "maybe", whatever the filter says.
    ///
    /// ```
    /// use forestall_filter::KeyType;
    ///
    /// assert_eq!(KeyType::Int.canonical(b"42").as_deref(), Some(&b"42"[..]));
    /// assert_eq!(KeyType::Int.canonical(b"042"), None);
    /// ```
    pub fn canonical(self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Text => Some(key.into()),
            Self::Int => {
                if is_plain_integer(key) {
                    Some(key.into())
                } else {
                    None
                }
            }
            Self::Uuid if !is_dashed_uuid(key) => None,
            Self::Uuid if key.iter().any(u8::is_ascii_uppercase) => {
                Some(key.to_ascii_lowercase().into())
            }
            Self::Uuid => Some(key.into()),
        }
    }
}

fn is_plain_integer(key: &[u8]) -> bool {
    match key {
        b"0" => true,
        [b'-', b'1'..=b'9', rest @ ..] | [b'1'..=b'9', rest @ ..] => {
            rest.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

fn is_dashed_uuid(key: &[u8]) -> bool {
    let fits = |(index, byte): (usize, &u8)| match index {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    key.len() == 36 && key.iter().enumerate().all(fits)
}
