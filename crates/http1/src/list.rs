//! Header values that are comma-separated lists (RFC 9110 §5.6.1).

/// Splits at commas outside quoted strings, and drops empty members.
///
/// A quote that never closes hides nothing, so `x="oops, private` is still private.
#[inline]
pub fn split_list(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quotes_close = true;
    let next = move || {
        if rest.is_empty() {
            return None;
        }
        let mut end = 0;
        while end < rest.len() && rest[end] != b',' {
            if rest[end] == b'"' && quotes_close {
                match closing_quote(&rest[end + 1..]) {
                    Some(inside) => end += inside + 1,
                    None => quotes_close = false,
                }
            }
            end += 1;
        }
        let member = rest[..end].trim_ascii();
        rest = rest.get(end + 1..).unwrap_or_default();
        Some(member)
    };
    std::iter::from_fn(next).filter(|member| !member.is_empty())
}

/// Where a quoted string ends, given the text after its opening quote (RFC 9110 §5.6.4).
pub(crate) fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    while *text.get(at)? != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}
