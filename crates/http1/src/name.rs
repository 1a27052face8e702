//! Header names, and a constant for each that is known.

use std::fmt;
use std::sync::LazyLock;

use http::HeaderName;
use smallvec::SmallVec;

use crate::known::{self, UNKNOWN, for_each_known_name};

/// A header's name, as it was spelled. Names that differ only in letter case are equal.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) number: u8,
}

/// A set of known names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KnownNames(pub(crate) u64);

macro_rules! define_constant {
    ($constant:ident $text:literal) => {
        #[doc = concat!("`", $text, "`")]
        pub const $constant: Name<'static> = Name::from_static($text);
    };
}

for_each_known_name!(define_constant);

impl<'a> Name<'a> {
    /// A name from the program's own text.
    ///
    /// # Panics
    ///
    /// If `text` is not a token.
    pub const fn from_static(text: &'static str) -> Name<'static> {
        Name::parse(text.as_bytes()).expect("a header's name is a token")
    }

    /// `None` if `text` is not a token (RFC 9110 §5.1), or is longer than any real name.
    pub const fn parse(text: &'a [u8]) -> Option<Name<'a>> {
        if text.is_empty() || text.len() > u16::MAX as usize {
            return None;
        }
        let mut at = 0;
        while at < text.len() {
            if !is_token_byte(text[at]) {
                return None;
            }
            at += 1;
        }
        Some(Name::of_token(text))
    }

    #[inline]
    pub(crate) const fn of_token(text: &'a [u8]) -> Name<'a> {
        Name { text, number: known::number_of(text) }
    }

    /// Its spelling.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.text
    }

    /// Whether this module has a constant for it.
    #[inline]
    pub fn is_known(self) -> bool {
        self.number != UNKNOWN
    }

    /// Whether it is `text`, in any letter case.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text.as_bytes())
    }

    /// Whether it begins with `prefix`, in any letter case.
    #[inline]
    pub fn starts_with(self, prefix: &str) -> bool {
        let start = self.text.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }

    /// Its text in lower case. Only a very long name needs an allocation.
    pub fn to_lowercase(self) -> SmallVec<[u8; 64]> {
        let mut text = SmallVec::<[u8; 64]>::from_slice(self.text);
        text.make_ascii_lowercase();
        text
    }

    /// An owned name, in lower case.
    pub fn to_header_name(self) -> HeaderName {
        static KNOWN: LazyLock<Vec<HeaderName>> =
            LazyLock::new(|| known::texts().map(HeaderName::from_static).collect());
        if let Some(known) = KNOWN.get(usize::from(self.number)) {
            return known.clone();
        }
        HeaderName::from_bytes(self.text).expect("it is a token, and not too long")
    }

    #[inline]
    pub(crate) const fn bit(self) -> u64 {
        1 << (self.number % 64)
    }
}

impl KnownNames {
    /// The set of `names`.
    ///
    /// # Panics
    ///
    /// If one of them is not known.
    pub const fn of(names: &[Name<'_>]) -> KnownNames {
        let mut bits = 0;
        let mut at = 0;
        while at < names.len() {
            assert!(names[at].number != UNKNOWN, "add the name to known.rs");
            bits |= names[at].bit();
            at += 1;
        }
        KnownNames(bits)
    }

    /// The known names for which `is_member` holds.
    pub fn matching(is_member: impl Fn(Name<'static>) -> bool) -> KnownNames {
        let members = known::texts().map(Name::from_static).filter(|&name| is_member(name));
        KnownNames(members.fold(0, |bits, name| bits | name.bit()))
    }

    /// Whether `name` is one of them.
    #[inline]
    pub fn contains(self, name: Name<'_>) -> bool {
        self.0 & name.bit() != 0
    }
}

/// RFC 9110 §5.6.2
pub(crate) const fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~')
}

impl<'a> From<&'a HeaderName> for Name<'a> {
    #[inline]
    fn from(name: &'a HeaderName) -> Name<'a> {
        Name::of_token(name.as_str().as_bytes())
    }
}

impl From<&'static str> for Name<'_> {
    fn from(text: &'static str) -> Self {
        Name::from_static(text)
    }
}

impl PartialEq<Name<'_>> for Name<'_> {
    #[inline]
    fn eq(&self, other: &Name<'_>) -> bool {
        self.number == other.number
            && (other.is_known() || self.text.eq_ignore_ascii_case(other.text))
    }
}

impl Eq for Name<'_> {}

impl PartialEq<Name<'_>> for &HeaderName {
    #[inline]
    fn eq(&self, other: &Name<'_>) -> bool {
        other.is(self.as_str())
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.text))
    }
}

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
