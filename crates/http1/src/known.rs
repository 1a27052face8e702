//! The header names that have a number, so that finding one is a bit test and not a search.
//!
//! They are the names that the edge reads or writes for most requests, and those that browsers and
//! origins nearly always send. Any other name works too, and is compared by its text.
//!
//! They are spelled in lower case, and so is every field that the edge adds. Users' scripts look
//! for `cache-status` in just that spelling.

macro_rules! known_names {
    ($($constant:ident $text:literal)*) => {
        const TEXTS: &[&str] = &[$($text),*];

        /// Defines a constant for each known name, by calling `$define!(CONSTANT "Text")`.
        macro_rules! for_each_known_name {
            ($define:ident) => { $($define!($constant $text);)* };
        }
        pub(crate) use for_each_known_name;
    };
}

known_names! {
    ACCEPT "accept"
    ACCEPT_ENCODING "accept-encoding"
    ACCEPT_LANGUAGE "accept-language"
    ACCEPT_RANGES "accept-ranges"
    AGE "age"
    ALLOW "allow"
    AUTHORIZATION "authorization"
    CACHE_CONTROL "cache-control"
    CACHE_STATUS "cache-status"
    CDN_CACHE_CONTROL "cdn-cache-control"
    CDN_LOOP "cdn-loop"
    CONNECTION "connection"
    CONTENT_ENCODING "content-encoding"
    CONTENT_LANGUAGE "content-language"
    CONTENT_LENGTH "content-length"
    CONTENT_LOCATION "content-location"
    CONTENT_RANGE "content-range"
    CONTENT_TYPE "content-type"
    COOKIE "cookie"
    DATE "date"
    DNT "dnt"
    ETAG "etag"
    EXPECT "expect"
    EXPIRES "expires"
    HOST "host"
    IF_MATCH "if-match"
    IF_MODIFIED_SINCE "if-modified-since"
    IF_NONE_MATCH "if-none-match"
    IF_RANGE "if-range"
    IF_UNMODIFIED_SINCE "if-unmodified-since"
    KEEP_ALIVE "keep-alive"
    LAST_MODIFIED "last-modified"
    LOCATION "location"
    ORIGIN "origin"
    PRAGMA "pragma"
    PRIORITY "priority"
    RANGE "range"
    REFERER "referer"
    SEC_CH_UA "sec-ch-ua"
    SEC_CH_UA_MOBILE "sec-ch-ua-mobile"
    SEC_CH_UA_PLATFORM "sec-ch-ua-platform"
    SEC_FETCH_DEST "sec-fetch-dest"
    SEC_FETCH_MODE "sec-fetch-mode"
    SEC_FETCH_SITE "sec-fetch-site"
    SEC_FETCH_USER "sec-fetch-user"
    SERVER "server"
    SET_COOKIE "set-cookie"
    SURROGATE_CAPABILITY "surrogate-capability"
    SURROGATE_CONTROL "surrogate-control"
    TE "te"
    TRAILER "trailer"
    TRANSFER_ENCODING "transfer-encoding"
    UPGRADE "upgrade"
    UPGRADE_INSECURE_REQUESTS "upgrade-insecure-requests"
    USER_AGENT "user-agent"
    VARY "vary"
    VIA "via"
    X_CONTENT_TYPE_OPTIONS "x-content-type-options"
    X_FORWARDED_FOR "x-forwarded-for"
    X_FORWARDED_HOST "x-forwarded-host"
    X_FORWARDED_PROTO "x-forwarded-proto"
    X_FRAME_OPTIONS "x-frame-options"
    X_POWERED_BY "x-powered-by"
}

/// The number that all other names share. Every number is a bit of a `u64`.
pub(crate) const UNKNOWN: u8 = 63;
const _: () = assert!(TEXTS.len() <= UNKNOWN as usize);

/// Gives each known name a slot of its own. After a change to the list, try odd numbers until the
/// crate compiles.
const MULTIPLIER: u32 = 0xb00c_3047;

/// What a name must look like to be the known one in its slot.
#[derive(Clone, Copy)]
struct Entry {
    ends: [u64; 2],
    length: u8,
    number: u8,
}

static ENTRY_BY_SLOT: [Entry; 256] = {
    let mut entries = [Entry { ends: [0; 2], length: 0, number: UNKNOWN }; 256];
    let mut number = 0;
    while number < TEXTS.len() {
        let text = TEXTS[number].as_bytes();
        let entry = &mut entries[slot(text)];
        assert!(entry.number == UNKNOWN, "two names share a slot; choose another MULTIPLIER");
        *entry = Entry { ends: ends(text), length: text.len() as u8, number: number as u8 };
        number += 1;
    }
    entries
};

/// The number of `name`, which must be a token, in any letter case.
#[inline(always)]
pub(crate) const fn number_of(name: &[u8]) -> u8 {
    let entry = &ENTRY_BY_SLOT[slot(name)];
    let [start, end] = ends(name);
    let has_same_ends =
        name.len() == entry.length as usize && start == entry.ends[0] && end == entry.ends[1];
    if has_same_ends && (name.len() <= 16 || has_same_middle(name, entry.number)) {
        entry.number
    } else {
        UNKNOWN
    }
}

/// Each known name, in the order of their numbers.
pub(crate) fn texts() -> impl Iterator<Item = &'static str> {
    TEXTS.iter().copied()
}

#[inline]
const fn slot(name: &[u8]) -> usize {
    let &[.., second_last, last] = name else { return 0 };
    let sample = u32::from_le_bytes([name.len() as u8, name[0], second_last, last]);
    ((sample | 0x2020_2000).wrapping_mul(MULTIPLIER) >> 24) as usize
}

/// A name's first and last bytes, up to eight of each, with the bit set that makes a letter small.
/// Comparing these is exact, since a known name has only letters and dashes, and a token has no
/// control characters.
#[inline(always)]
const fn ends(name: &[u8]) -> [u64; 2] {
    const SMALL: u64 = 0x2020_2020_2020_2020;
    let [start, end] = if let (Some(start), Some(end)) = (name.first_chunk(), name.last_chunk()) {
        [u64::from_ne_bytes(*start), u64::from_ne_bytes(*end)]
    } else if let (Some(start), Some(end)) = (name.first_chunk(), name.last_chunk()) {
        [u32::from_ne_bytes(*start) as u64, u32::from_ne_bytes(*end) as u64]
    } else if let (Some(start), Some(end)) = (name.first_chunk(), name.last_chunk()) {
        [u16::from_ne_bytes(*start) as u64, u16::from_ne_bytes(*end) as u64]
    } else {
        [0, 0]
    };
    [start | SMALL, end | SMALL]
}

#[inline(never)]
const fn has_same_middle(name: &[u8], number: u8) -> bool {
    name.eq_ignore_ascii_case(TEXTS[number as usize].as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_name_is_found_in_any_case_and_no_near_miss_is() {
        for (number, text) in texts().enumerate() {
            assert_eq!(usize::from(number_of(text.to_uppercase().as_bytes())), number);
            assert_eq!(usize::from(number_of(text.to_lowercase().as_bytes())), number);
            for at in 0..text.len() {
                for other in *b"_.0~" {
                    let mut near_miss = text.as_bytes().to_vec();
                    near_miss[at] = other;
                    assert_eq!(number_of(&near_miss), UNKNOWN, "{}", near_miss.escape_ascii());
                }
            }
        }
    }
}
