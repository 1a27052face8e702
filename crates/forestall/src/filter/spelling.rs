//! Converts a line of text to a filter's key, by Guava's funnel or by the portable key type.

use anyhow::{Context, Result};
use clap::ValueEnum;
use forestall_filter::{GuavaHash, GuavaKey, KeyType};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Funnel {
    /// Funnels.stringFunnel(UTF_8)
    #[default]
    #[value(alias = "string")]
    Utf8,
    /// Funnels.unencodedCharsFunnel()
    #[value(alias = "utf16")]
    Chars,
    /// Funnels.longFunnel()
    Long,
    /// Funnels.integerFunnel()
    Int,
}

impl Funnel {
    pub(super) fn is_numeric(self) -> bool {
        matches!(self, Self::Long | Self::Int)
    }

    pub(super) fn hash(self, key: &str) -> Result<GuavaHash> {
        let not_a =
            |kind| format!("{} is not a Java {kind}; fix it, or check --funnel", quote(key));
        Ok(GuavaHash::new(match self {
            Self::Utf8 => GuavaKey::Utf8(key),
            Self::Chars => GuavaKey::UnencodedChars(key),
            Self::Long => GuavaKey::Long(key.parse().ok().with_context(|| not_a("long"))?),
            Self::Int => GuavaKey::Int(key.parse().ok().with_context(|| not_a("int"))?),
        }))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Key {
    /// Any text, compared byte for byte
    #[default]
    Text,
    /// Integers in plain decimal, such as 42 or -7
    Int,
    /// UUIDs with dashes, in either case
    Uuid,
}

impl From<Key> for KeyType {
    fn from(key: Key) -> Self {
        match key {
            Key::Text => Self::Text,
            Key::Int => Self::Int,
            Key::Uuid => Self::Uuid,
        }
    }
}

/// Quotes a key for a message, cut to a length that fits one.
pub(super) fn quote(key: &str) -> String {
    let shown = &key[..key.floor_char_boundary(60)];
    format!("{shown:?}{}", if shown.len() < key.len() { "…" } else { "" })
}
