//! The set in Guava's format, for clients that know nothing of claims.

use std::str::FromStr;

use forestall_filter::{GuavaKey, KeyType};

/// The Guava funnel that a set's clients use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Funnel {
    /// `Funnels.stringFunnel(UTF_8)`.
    Utf8,
    /// `Funnels.unencodedCharsFunnel()`.
    Chars,
    /// `Funnels.longFunnel()`.
    Long,
    /// `Funnels.integerFunnel()`.
    Int,
}

impl Funnel {
    pub(crate) fn check(self, key_type: KeyType) -> Result<(), String> {
        if matches!(self, Funnel::Long | Funnel::Int) && key_type != KeyType::Int {
            return Err("Guava's long and int funnels need `key` to be int; use utf8".to_owned());
        }
        Ok(())
    }

    /// `None` for an id that no client with this funnel could ask for.
    pub(crate) fn key(self, id: &[u8]) -> Option<GuavaKey<'_>> {
        let text = str::from_utf8(id).ok()?;
        Some(match self {
            Funnel::Utf8 => GuavaKey::Utf8(text),
            Funnel::Chars => GuavaKey::UnencodedChars(text),
            Funnel::Long => GuavaKey::Long(text.parse().ok()?),
            Funnel::Int => GuavaKey::Int(text.parse().ok()?),
        })
    }
}

impl FromStr for Funnel {
    type Err = String;

    fn from_str(text: &str) -> Result<Funnel, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "utf8" | "string" => Ok(Funnel::Utf8),
            "chars" | "utf16" => Ok(Funnel::Chars),
            "long" => Ok(Funnel::Long),
            "int" => Ok(Funnel::Int),
            _ => Err(format!("{text:?} is not a funnel; write utf8, chars, long or int")),
        }
    }
}
