//! The request type that every format is parsed into.

use twox_hash::XxHash3_64;

/// One logged request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request<'a> {
    /// Milliseconds since 1970, if the log says. A trace's times are taken as seconds.
    pub time_ms: Option<i64>,
    /// A trace's requests are all `GET`.
    pub method: Method,
    /// A trace's requests are all 200.
    pub status: u16,
    /// The size of the response, as logged.
    pub bytes: u64,
    /// What was asked for.
    pub object: Object<'a>,
}

/// What a request names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Object<'a> {
    /// A URL in an access log.
    Url {
        /// In lower case. Empty if none is logged, or if hosts are ignored.
        host: &'a [u8],
        /// The path and query as logged, undecoded.
        target: &'a [u8],
    },
    /// A number in a trace.
    Id(u64),
}

impl Object<'_> {
    /// A trace's id as it is, or a 64-bit hash of the URL.
    #[inline]
    pub fn id(&self) -> u64 {
        match *self {
            Self::Id(id) => id,
            Self::Url { host: [], target } => XxHash3_64::oneshot(target),
            Self::Url { host, target } => {
                XxHash3_64::oneshot(target) ^ XxHash3_64::oneshot(host).rotate_left(1)
            }
        }
    }
}

/// The methods that a cache tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `GET`.
    Get,
    /// `HEAD`.
    Head,
    /// Any other.
    Other,
}

impl Method {
    /// Longer than any registered method.
    pub(super) const BYTES_MAX: usize = 24;

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let is_name = || {
            text.len() <= Self::BYTES_MAX
                && text.first().is_some_and(u8::is_ascii_uppercase)
                && text.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'-' | b'_'))
        };
        match text {
            b"GET" => Some(Self::Get),
            b"HEAD" => Some(Self::Head),
            _ if is_name() => Some(Self::Other),
            _ => None,
        }
    }
}
