//! A route's `id_not_found`: the 404 with which its id gate refuses a request.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use forestall_http1::name::{CACHE_CONTROL, CONTENT_TYPE};
use forestall_http1::{Headers, Name};
use forestall_setup::{Problem, decode_text};
use serde::Deserialize;
use toml::Spanned;

use crate::route::check_header_value;

const DEFAULT_BODY: &str = "404 Not Found: nothing has this id\n";

/// These would let a cache keep the 404, or would break its framing.
const FORBIDDEN_HEADERS: [&str; 8] = [
    "cache-control",
    "surrogate-control",
    "x-accel-expires",
    "expires",
    "connection",
    "content-encoding",
    "content-length",
    "transfer-encoding",
];

/// Make it the same as the API's own 404. Its type is JSON, HTML or text, as the body looks.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { body = \"not found\" }")]
pub(super) struct NotFoundTable {
    /// Such as `'{"error":"not found"}'`. [default: a line of text]
    body: Option<String>,
    /// A file with the body.
    file: Option<Spanned<PathBuf>>,
    /// Such as `{ Access-Control-Allow-Origin = "*" }`.
    #[serde(default)]
    headers: BTreeMap<String, Spanned<String>>,
}

impl NotFoundTable {
    /// The 404's headers and body.
    pub(super) fn response(&self, base: &Path) -> Result<(Headers, Bytes), Problem> {
        let body = self.body(base)?;
        let media_type = match body.trim_ascii_start().first() {
            Some(b'{' | b'[') => "application/json",
            Some(b'<') => "text/html; charset=utf-8",
            _ => "text/plain; charset=utf-8",
        };
        let mut headers =
            Headers::from_iter([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-store")]);
        for (key, value) in &self.headers {
            let text = value.get_ref().trim();
            let (Some(name), Ok(())) = (Name::parse(key.as_bytes()), check_header_value(text))
            else {
                return Err(Problem::at(value, "this is not a valid header"));
            };
            let key = key.to_ascii_lowercase();
            if FORBIDDEN_HEADERS.contains(&key.as_str()) || key.ends_with("-cache-control") {
                let why =
                    format!("the edge frames this 404, and no cache may keep it; remove {key}");
                return Err(Problem::at(value, why));
            }
            headers.insert(name, text);
        }
        Ok((headers, body))
    }

    fn body(&self, base: &Path) -> Result<Bytes, Problem> {
        match (&self.body, &self.file) {
            (Some(_), Some(file)) => {
                Err(Problem::at(file, "give a `body` or a `file`; remove one"))
            }
            (Some(body), None) => Ok(body.clone().into()),
            (None, Some(file)) => {
                let text = decode_text(&base.join(file.get_ref()));
                text.map(Bytes::from).map_err(|why| Problem::at(file, why))
            }
            (None, None) => Ok(Bytes::from_static(DEFAULT_BODY.as_bytes())),
        }
    }
}
