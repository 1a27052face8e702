//! A file's `Content-Type` and `Content-Encoding`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use forestall_policy::coding::Coding;

/// Longer text is not compressed.
pub const TEXT_BYTES_MAX: u64 = 16 << 20;

/// Extensions for which `mime_guess` has no type, or one that browsers or players do not take.
const TYPES: &[(&str, &[&str])] = &[
    ("application/gzip", &["tgz"]),
    ("application/json", &["map", "topojson"]),
    ("application/ttml+xml", &["ttml", "dfxp"]),
    ("application/vnd.apple.mpegurl", &["m3u8"]),
    ("application/x-apple-aspen-config", &["mobileconfig"]),
    ("application/x-ndjson", &["ndjson", "jsonl"]),
    // Without a charset, which would overrule the document's own declaration.
    ("application/xml", &["xml", "xsl", "xslt"]),
    ("application/zstd", &["zst"]),
    ("audio/mp4", &["m4a", "m4b", "cmfa"]),
    ("font/otf", &["otf"]),
    ("font/woff", &["woff"]),
    ("image/x-icon", &["cur"]),
    ("model/vnd.usdz+zip", &["usdz"]),
    ("text/javascript", &["mjs", "cjs"]),
    ("video/iso.segment", &["m4s"]),
    ("video/mp2t", &["ts", "m2ts", "mts"]),
    ("video/mp4", &["m4v", "cmfv"]),
];

/// A text file's character encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    /// UTF-8, of which ASCII is a part.
    Utf8,
    /// Something else. None is named, so that the browser follows the file's own declaration.
    Other,
}

impl Charset {
    /// How much of a file's start decides.
    pub const SAMPLE_BYTES: usize = 64 << 10;

    /// Detects it from a file's first bytes.
    pub fn of(start: &[u8]) -> Charset {
        match str::from_utf8(&start[..start.len().min(Charset::SAMPLE_BYTES)]) {
            // An error without a length is a character that the sample cuts in two.
            Err(error) if error.error_len().is_some() => Charset::Other,
            _ => Charset::Utf8,
        }
    }
}

/// The media type for a file of this name.
pub fn media_type(name: &[u8], charset: Charset) -> Cow<'static, str> {
    let bare = bare_type(name);
    if bare.starts_with("text/") && charset == Charset::Utf8 {
        return format!("{bare}; charset=utf-8").into();
    }
    bare.into()
}

/// Whether a file of this name is sent with a charset.
pub(crate) fn has_charset(name: &[u8]) -> bool {
    bare_type(name).starts_with("text/")
}

/// The coding that a file of this name is stored in, and must be sent with.
pub fn content_coding(name: &[u8]) -> Option<Coding> {
    if extension(name).eq_ignore_ascii_case(b"svgz") { Some(Coding::Gzip) } else { None }
}

fn bare_type(name: &[u8]) -> &'static str {
    let extension = extension(name);
    for (media_type, extensions) in TYPES {
        if extensions.iter().any(|known| extension.eq_ignore_ascii_case(known.as_bytes())) {
            return media_type;
        }
    }
    if name.ends_with(b"/apple-app-site-association") {
        return "application/json";
    }
    let guess = mime_guess::from_path(OsStr::from_bytes(name));
    guess.first_raw().unwrap_or("application/octet-stream")
}

fn extension(name: &[u8]) -> &[u8] {
    memchr::memrchr(b'.', name).map_or(&[], |dot| &name[dot + 1..])
}
