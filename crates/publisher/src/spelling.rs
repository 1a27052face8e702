//! Converts an id from a database or a writer to the canonical form that readers look up.
//!
//! Readers are strict, and say "maybe" to `042`. The publisher is lenient: a row that holds `042`
//! may well be asked for as `42`, and adding a key can never make a wrong "absent".

use std::borrow::Cow;

use forestall_filter::KeyType;

const QUOTED_CHARS_MAX: usize = 60;

/// The canonical spelling of `id`, or why it is no id of this type.
pub(crate) fn canonicalize(key_type: KeyType, id: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    let normalized = || match key_type {
        KeyType::Int => integer(id.trim_ascii()),
        KeyType::Uuid => uuid(id.trim_ascii()),
        _ => None,
    };
    key_type.canonical(id).or_else(|| normalized().map(Cow::Owned)).ok_or_else(|| {
        let shown: String = String::from_utf8_lossy(id).chars().take(QUOTED_CHARS_MAX).collect();
        format!("{shown:?} is not of the key type {}", key_type.name())
    })
}

/// The dashed form of a UUID's 16 bytes.
pub(crate) fn uuid_text(bytes: &[u8; 16]) -> [u8; 36] {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    dashed(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]))
}

fn dashed(digits: impl Iterator<Item = u8>) -> [u8; 36] {
    let mut text = [b'-'; 36];
    let positions = (0..36).filter(|at| !matches!(at, 8 | 13 | 18 | 23));
    positions.zip(digits).for_each(|(at, digit)| text[at] = digit);
    text
}

/// Takes a plus sign, leading zeros, and a fraction of zeros.
fn integer(id: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(id).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.strip_prefix(['+', '-']).unwrap_or(whole);
    let is_integer =
        digits.bytes().all(|b| b.is_ascii_digit()) && fraction.bytes().all(|b| b == b'0');
    if !is_integer || digits.is_empty() {
        return None;
    }
    Some(match digits.trim_start_matches('0') {
        "" => b"0".to_vec(),
        digits if whole.starts_with('-') => format!("-{digits}").into_bytes(),
        digits => digits.into(),
    })
}

/// Takes braces, `urn:uuid:`, and dashes anywhere or nowhere.
fn uuid(id: &[u8]) -> Option<Vec<u8>> {
    let lower = id.to_ascii_lowercase();
    let braced = lower.strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
    let inner = braced.or(lower.strip_prefix(b"urn:uuid:")).unwrap_or(&lower);
    let digits = || inner.iter().copied().filter(|&byte| byte != b'-');
    if digits().count() != 32 || !digits().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some(dashed(digits()).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vectors_are_spelled_as_they_say() {
        let vectors: serde_json::Value =
            serde_json::from_str(include_str!("../../../spec/vectors/ids.json")).unwrap();
        for case in vectors["spellings"].as_array().unwrap() {
            let mut types = [KeyType::Text, KeyType::Int, KeyType::Uuid].into_iter();
            let key_type = types.find(|it| case["type"] == it.name()).unwrap();
            let canonical = canonicalize(key_type, case["id"].as_str().unwrap().as_bytes()).ok();
            assert_eq!(canonical.as_deref(), case["added"].as_str().map(str::as_bytes), "{case}");
        }
    }

    #[test]
    fn a_uuids_bytes_are_spelled_in_order() {
        let bytes = std::array::from_fn(|at| at as u8 * 17);
        assert_eq!(&uuid_text(&bytes), b"00112233-4455-6677-8899-aabbccddeeff");
    }
}
