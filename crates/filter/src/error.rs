//! The crate's errors. None of them ever turns into "absent".

use crate::sizing::{BITS_MAX, RATE_MIN};

/// Why a filter could not be made, read or merged.
///
/// The library sees bytes, not files, so a caller should put the file's name before the message.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The false-positive rate is out of range, or not a number.
    #[error(
        "a false-positive rate must be at least {RATE_MIN:e} and below 1, not {0:?}; 0.01 is 1%"
    )]
    InvalidRate(f64),

    /// Another setting is out of range.
    #[error("{0}")]
    InvalidSetting(String),

    /// The filter would be larger than 2^36 bits, which is 8 GiB.
    #[error(
        "the filter would need more than the limit of {BITS_MAX} bits; \
         allow a higher rate, or split the keys over several filters"
    )]
    TooLarge,

    /// The system refused the memory.
    #[error("there is no memory for a filter of {bytes} bytes; allow a higher rate, or fewer keys")]
    #[non_exhaustive]
    OutOfMemory {
        /// How much was asked for.
        bytes: u64,
    },

    /// The bytes are not a whole, valid filter.
    #[error("the filter is damaged: {0}; build or fetch it again")]
    Damaged(String),

    /// The bytes carry a version whose hashing this release does not know.
    #[error("filter version {0:?} is unknown; build the filter again, or upgrade to read it")]
    UnknownVersion(String),

    /// Two filters differ in the named setting, so their bits mean different things.
    #[error("the filters differ in {0}; only filters made with the same settings can be merged")]
    Incompatible(&'static str),
}

impl Error {
    /// `what` may quote the file, in which JSON can spell any character.
    pub(crate) fn damaged(what: impl AsRef<str>) -> Self {
        Self::Damaged(what.as_ref().replace(char::is_control, "\u{fffd}"))
    }

    /// Succeeds if two filters agree on a setting.
    pub(crate) fn check_equal<T: PartialEq>(
        setting: &'static str,
        ours: T,
        theirs: T,
    ) -> Result<(), Self> {
        if ours == theirs { Ok(()) } else { Err(Self::Incompatible(setting)) }
    }
}
