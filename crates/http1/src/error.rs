//! Why a message cannot be read.

use http::StatusCode;

/// After any of these, the next message's start is not known, so the connection must close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("the first line is not `METHOD /path HTTP/1.1`")]
    RequestLine,
    #[error("the URL has a space or a control character; percent-encode it")]
    TargetByte,
    #[error("the URL is neither a path nor http://host/path")]
    TargetForm,
    #[error("the URL is too long")]
    TargetTooLong,
    #[error("this HTTP version is not supported; send HTTP/1.1")]
    Version,
    #[error("the first line is not `HTTP/1.1 STATUS`")]
    StatusLine,
    #[error("a header line is not `Name: value`, or has a control character")]
    Field,
    #[error("the headers are too large")]
    HeadTooLarge,
    #[error("Content-Length is not one whole number")]
    ContentLength,
    #[error("send either Content-Length or Transfer-Encoding, not both")]
    LengthAndEncoding,
    #[error("Transfer-Encoding needs HTTP/1.1, and must end in `chunked`")]
    TransferEncoding,
    #[error("the only transfer coding here is one `chunked`")]
    UnsupportedCoding,
    #[error("a chunk's size line or its end is malformed")]
    Chunk,
    #[error("the chunk extensions or the trailers are too large")]
    ChunkExtrasTooLarge,
    #[error("the connection closed before the body's end")]
    Incomplete,
}

impl Error {
    /// The status with which a server refuses such a request.
    pub fn status(self) -> StatusCode {
        match self {
            Error::TargetTooLong => StatusCode::URI_TOO_LONG,
            Error::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Error::Version => StatusCode::HTTP_VERSION_NOT_SUPPORTED,
            Error::UnsupportedCoding => StatusCode::NOT_IMPLEMENTED,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}
