//! A file's `Content-Type`, from its name.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Longer text is not compressed.
pub const TEXT_BYTES_MAX: u64 = 16 << 20;

/// The media type for a file of this name. Text is UTF-8.
pub fn media_type(name: &[u8]) -> Cow<'static, str> {
    match mime_guess::from_path(OsStr::from_bytes(name)).first_raw() {
        Some(known) if known.starts_with("text/") => format!("{known}; charset=utf-8").into(),
        Some(known) => known.into(),
        None => "application/octet-stream".into(),
    }
}
