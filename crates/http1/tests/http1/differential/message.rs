//! A message in plain types, which neither reader has a hand in.

use http::{Method, StatusCode, Version};

/// Which end of the connection reads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Side<'a> {
    /// It reads requests.
    Server,
    /// It reads the responses to requests with these methods, and then to `GET`s.
    Client(&'a [Method]),
}

pub(crate) type Fields = Vec<(String, String)>;

/// A whole request or response. Its strings are made by [`text`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Message {
    /// In a response, that of its request.
    pub(crate) method: Method,
    pub(crate) authority: Option<String>,
    /// With the query.
    pub(crate) path: String,
    pub(crate) status: Option<StatusCode>,
    pub(crate) version: Version,
    pub(crate) fields: Fields,
    pub(crate) body: String,
    pub(crate) trailers: Fields,
    /// Where it ends, counted from the connection's first byte.
    pub(crate) end: usize,
    /// The reader would take another message after it.
    pub(crate) keep_alive: bool,
}

impl Side<'_> {
    pub(crate) fn method(self, request_number: usize) -> Method {
        match self {
            Side::Client(methods) => methods.get(request_number).cloned().unwrap_or_default(),
            Side::Server => unreachable!("a server sends no requests"),
        }
    }
}

impl Message {
    pub(crate) fn is_interim(&self) -> bool {
        self.status.is_some_and(|status| status.is_informational() && status != 101)
    }

    pub(crate) fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let fields = self.fields.iter().filter(move |field| field.0.eq_ignore_ascii_case(name));
        fields.map(|field| field.1.as_str())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }
}

/// One character for each byte, as in Latin-1, so that a failure can be read.
pub(crate) fn text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// The reverse of [`text`].
pub(crate) fn bytes(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).expect("it is Latin-1")).collect()
}
