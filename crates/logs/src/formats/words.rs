//! Tokenizers that several formats share.

use crate::Method;

/// Takes the next word off `rest`, where words are set apart by spaces or tabs.
#[inline]
pub(super) fn word<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = rest.trim_ascii_start();
    let len = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    *rest = &text[len..];
    if len > 0 { Some(&text[..len]) } else { None }
}

#[inline]
pub(super) fn number(text: &[u8]) -> Option<u64> {
    text.first()?;
    text.iter().try_fold(0u64, |sum, &digit| {
        let digit = digit.checked_sub(b'0').filter(|&digit| digit < 10)?;
        sum.checked_mul(10)?.checked_add(digit.into())
    })
}

/// Three digits, or the 0 that some servers log for a client that left.
#[inline]
pub(super) fn status(text: &[u8]) -> Option<u16> {
    let status = number(text)?;
    if text.len() == 3 || status == 0 { Some(status as u16) } else { None }
}

/// A dash stands for no body.
#[inline]
pub(super) fn size(text: &[u8]) -> Option<u64> {
    if text == b"-" { Some(0) } else { number(text) }
}

/// Splits off the method that `text` starts with, and the space after it.
#[inline]
pub(super) fn method(text: &[u8]) -> Option<(Method, &[u8])> {
    let space = text.iter().take(Method::BYTES_MAX + 1).position(|&byte| byte == b' ')?;
    Some((Method::parse(&text[..space])?, &text[space + 1..]))
}

/// What follows the method in a request line, without any version. It may hold spaces.
#[inline]
pub(super) fn target(text: &[u8]) -> Option<&[u8]> {
    let text = text.trim_ascii_end();
    let last_word = text.iter().rev().take(" HTTP/1.1".len()).position(|&byte| byte == b' ');
    let (before, last_word) = text.split_at(text.len() - last_word.unwrap_or(0));
    let target = if last_word.starts_with(b"HTTP/") { before } else { text };
    let target = target.trim_ascii();
    if target.is_empty() { None } else { Some(target) }
}

/// The host and the target of a URL such as `https://shop.example/a?b`.
#[inline]
pub(super) fn split_absolute(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let scheme = url.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    if scheme == 0 {
        return None;
    }
    let rest = url[scheme..].strip_prefix(b"://")?;
    Some(match memchr::memchr2(b'/', b'?', rest) {
        Some(at) => rest.split_at(at),
        None => (rest, b"/"),
    })
}

/// Whether the byte that follows `before` is escaped by a backslash.
#[inline]
pub(super) fn ends_in_escape(before: &[u8]) -> bool {
    before.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}
