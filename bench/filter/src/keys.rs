//! Keys that look like URLs, of 44 to 56 bytes.

use std::fmt::Write;

/// Writes member `number` into `key`.
pub(crate) fn member(number: u64, key: &mut String) {
    url("img", number, key);
}

/// `count` distinct keys that are not members, one to a line.
pub(crate) fn absent(count: u64) -> String {
    lines((0..count).map(|number| ("doc", number)))
}

/// `count` keys drawn at random from the first `members` members, one to a line.
pub(crate) fn present(count: u64, members: u64) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    lines((0..count).map(|_| ("img", random.u64(..members))))
}

/// The first `count` members, one to a line.
pub(crate) fn members(count: u64) -> String {
    lines((0..count).map(|number| ("img", number)))
}

fn lines(keys: impl Iterator<Item = (&'static str, u64)>) -> String {
    let (mut text, mut key) = (String::new(), String::new());
    for (folder, number) in keys {
        url(folder, number, &mut key);
        text.push_str(&key);
        text.push('\n');
    }
    text
}

fn url(folder: &str, number: u64, key: &mut String) {
    // Lengths vary without a pattern, so no hash gains from a branch that is always predicted.
    let name = &"abcdefghijklm"[..fastrand::Rng::with_seed(number).usize(1..=13)];
    key.clear();
    write!(key, "https://cdn.example.com/{folder}/{number:09}/{name}.webp")
        .expect("a string has room");
}
