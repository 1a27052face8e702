//! What can go wrong in starting a reader, or in writing. A lookup never fails.

/// A failure. Its message says where, what, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, an option or an id cannot be used, or a thread cannot be started.
    #[error("{0}")]
    Invalid(String),

    /// No complete response arrived. The request may still have been carried out.
    #[error("{url} does not answer: {why}; check that the publisher runs there")]
    #[non_exhaustive]
    Unreachable {
        /// The set's URL.
        url: String,
        /// What happened instead.
        why: String,
    },

    /// The publisher answered with an error status.
    #[error("{url} answered {status}: {why}")]
    #[non_exhaustive]
    Refused {
        /// The set's URL.
        url: String,
        /// The HTTP status. 422 means that an id is not of the set's key type.
        status: u16,
        /// The publisher's reason.
        why: String,
    },
}

impl Error {
    /// Whether a retry may succeed without any change.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Error::Unreachable { .. } | Error::Refused { status: 500.., .. })
    }
}
