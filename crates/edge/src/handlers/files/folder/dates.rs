//! Tells a file time that marks a change from one that a build gives to every file.
//!
//! As a validator, a fixed time would get a client a 304 for a file that has changed.

use std::time::{SystemTime, UNIX_EPOCH};

const DAY: i64 = 24 * 60 * 60;
/// The start of 2 January 2000. Nix and OSTree use 1970, ZIP and buildpacks 1980, and npm 1985.
const EARLIEST: i64 = 946_771_200;
/// Those of Cargo's packages and of Vercel's builds.
const FIXED: [i64; 2] = [1_153_704_088, 1_540_000_000];
/// A file server's clock may be this far ahead of ours.
const SKEW_SECONDS_MAX: i64 = 60;

/// A file's time in Unix seconds, unless it says nothing about when the file changed.
pub(super) fn if_meaningful(seconds: i64) -> Option<u64> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    // Midnight UTC to the second is a date that someone has set, as Bazel does.
    let is_fixed = seconds < EARLIEST || seconds % DAY == 0 || FIXED.contains(&seconds);
    if is_fixed || seconds > now + SKEW_SECONDS_MAX { None } else { Some(seconds as u64) }
}
