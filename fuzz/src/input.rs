//! An input is some parts with a separator between them, so that a finding can be read as it is.

use forestall_http1::{Headers, Name};
use http::HeaderValue;
use twox_hash::XxHash64;

pub(crate) const SEPARATOR: &[u8] = b"\n~~\n";

pub(crate) fn join<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Vec<u8> {
    let parts: Vec<_> = parts.into_iter().collect();
    parts.iter().map(P::as_ref).collect::<Vec<_>>().join(SEPARATOR)
}

pub(crate) fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = text.array_windows::<4>().position(|four| four == b"\n~~\n");
        rest = end.map(|end| &text[end + SEPARATOR.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// The first parts. Those that are missing are empty.
pub(crate) fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = split(input);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// The same as text, with what is not UTF-8 replaced.
pub(crate) fn texts<const N: usize>(input: &[u8]) -> [String; N] {
    parts(input).map(|part| String::from_utf8_lossy(part).into_owned())
}

/// Those of the lines that the edge would take as `name: value`.
pub(crate) fn fields(text: &[u8]) -> Headers {
    fn field(line: &[u8]) -> Option<(Name<'_>, HeaderValue)> {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
        Some((Name::parse(name)?, value))
    }
    text.split(|&byte| byte == b'\n').filter_map(field).collect()
}

/// A number that the input fixes, but that no mutation keeps. It spreads slow checks thinly.
pub(crate) fn dice(input: &[u8]) -> usize {
    XxHash64::oneshot(0, input) as usize
}
