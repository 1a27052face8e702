//! Holds the compiled set equal to a plain list that is searched from end to end.

use std::hash::{BuildHasher, RandomState};

use forestall_headers::NameSet;
use http::{HeaderMap, HeaderName, HeaderValue};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

const TOKEN_BYTES: &[u8] =
    b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_!#$%&'+.^`|~";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn lookups_agree_with_a_plain_list(names in names(), edits in vec(edit(any::<u8>()), 64)) {
        let set = NameSet::with_values(names.iter().zip(0..))?;

        for edit in edits {
            let asked = edit.apply(&names);
            let expected = plain_find(&names, &asked);
            prop_assert_eq!(set.get(&asked).copied(), expected, "{}", asked.escape_ascii());
            prop_assert_eq!(set.contains(&asked), expected.is_some());
        }
    }

    #[test]
    fn stripping_leaves_the_other_values_in_order(
        names in names(),
        edits in vec(edit(select(TOKEN_BYTES)), 1..12),
        lines in vec(any::<Index>(), 0..40),
    ) {
        let (mut headers, mut expected) = (HeaderMap::new(), HeaderMap::new());
        for (number, line) in lines.iter().enumerate() {
            let spelling = line.get(&edits).apply(&names);
            // Of the token strings, only the empty one is no name.
            let name = HeaderName::from_bytes(&spelling).unwrap_or(http::header::ACCEPT);
            headers.append(&name, HeaderValue::from(number));
            if plain_find(&names, name.as_ref()).is_none() {
                expected.append(name, HeaderValue::from(number));
            }
        }

        let removed = NameSet::new(&names)?.strip(&mut headers);

        prop_assert_eq!(removed, lines.len() - expected.len());
        // Maps are equal when each name has the same values in the same order.
        prop_assert_eq!(headers, expected);
    }
}

/// The index of the exact name, or else of the longest prefix; of equals, the last.
fn plain_find(names: &[String], asked: &[u8]) -> Option<usize> {
    let usual = |name: &[u8]| -> Vec<u8> {
        name.iter().map(|&b| if b == b'_' { b'-' } else { b.to_ascii_lowercase() }).collect()
    };
    let asked = usual(asked);
    let closeness = |name: &String| match name.strip_suffix('*') {
        Some(prefix) => asked.starts_with(&usual(prefix.as_bytes())).then_some(prefix.len()),
        None => (asked == usual(name.as_bytes())).then_some(usize::MAX),
    };
    let matches = names.iter().enumerate().filter_map(|(i, name)| Some((closeness(name)?, i)));
    matches.max().map(|(_, i)| i)
}

/// Names made of a few pieces, so that they share stretches of every length and overlap.
fn names() -> impl Strategy<Value = Vec<String>> {
    let common = ["x-", "X_", "a", "B", "internal", "seven-7", "just-over-thirty-one-bytes-long-"];
    let piece = prop_oneof![
        3 => select(common.to_vec()).prop_map(str::to_owned),
        1 => select(TOKEN_BYTES).prop_map(|byte| char::from(byte).to_string()),
    ];
    let name = (vec(piece, 1..6), select(vec!["", "", "", "*"]));
    vec(name.prop_map(|(pieces, star)| pieces.concat() + star), 0..40)
}

/// Turns one of the set's names into a match or a near miss.
#[derive(Debug)]
struct Edit {
    name: Index,
    /// A bit for each byte that takes its other spelling.
    respell: u64,
    replace: Option<(Index, u8)>,
    cut: Option<Index>,
    append: Vec<u8>,
}

fn edit(byte: impl Strategy<Value = u8> + Clone) -> impl Strategy<Value = Edit> {
    let replace = prop::option::weighted(0.25, (any::<Index>(), byte.clone()));
    let cut = prop::option::weighted(0.25, any::<Index>());
    let append = prop_oneof![3 => Just(Vec::new()), 1 => vec(byte, 1..10)];
    (any::<Index>(), any::<u64>(), replace, cut, append).prop_map(
        |(name, respell, replace, cut, append)| Edit { name, respell, replace, cut, append },
    )
}

impl Edit {
    fn apply(&self, names: &[String]) -> Vec<u8> {
        let name = if names.is_empty() { "x-any" } else { self.name.get(names) };
        let mut bytes = name.trim_end_matches('*').as_bytes().to_vec();
        for (i, byte) in bytes.iter_mut().enumerate() {
            if self.respell >> (i % 64) & 1 == 1 {
                *byte = if *byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
            }
        }
        if let Some((place, byte)) = self.replace {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Some(place) = self.cut {
            bytes.truncate(place.index(bytes.len()));
        }
        bytes.extend(&self.append);
        bytes
    }
}

fn seeded() -> Config {
    let config = Config::default();
    let seed = match config.rng_seed {
        RngSeed::Fixed(seed) => seed,
        RngSeed::Random => RandomState::new().hash_one(()),
    };
    println!("repeat this run with PROPTEST_RNG_SEED={seed}");
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..config }
}
