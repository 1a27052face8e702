//! How a reader or a writer reaches its publisher.

use std::fmt;
use std::time::Duration;

/// Settings for a [`Reader`](crate::Reader) or a [`Writer`](crate::Writer).
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) token: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) roots: Vec<Vec<u8>>,
    pub(crate) announce_timeout: Duration,
}

impl Options {
    /// No token, not registered, the system's certificate authorities, and 10 s for an announce.
    pub fn new() -> Self {
        let announce_timeout = Duration::from_secs(10);
        Self { token: None, name: None, roots: Vec::new(), announce_timeout }
    }

    /// The bearer token: the publisher's read token for a reader, its own for a writer.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Makes writers wait for this reader, so that it never calls an announced id absent.
    ///
    /// An unregistered reader may do so for one lease longer. A registered one that stalls delays
    /// writers by up to a lease. `name` is up to 40 ASCII letters, digits, `.`, `_` and `-`, and
    /// gains a random ending, so that readers may share it.
    pub fn register(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Trusts this certificate, in DER, instead of the system's: an authority's, or the publisher's
    /// own. It may be repeated.
    pub fn trust(mut self, certificate: impl Into<Vec<u8>>) -> Self {
        self.roots.push(certificate.into());
        self
    }

    /// How long a writer waits for a publisher. It must exceed the publisher's lease.
    pub fn announce_timeout(self, announce_timeout: Duration) -> Self {
        Self { announce_timeout, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("Options");
        options.field("name", &self.name).field("announce_timeout", &self.announce_timeout);
        options.finish_non_exhaustive()
    }
}
