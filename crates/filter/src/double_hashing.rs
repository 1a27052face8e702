//! The true false-positive rate of a filter whose probes are `h1 + i·h2`.
//!
//! Textbooks give `fill^k`, which takes the probes to be independent. But about one key in `m` has a
//! stride that returns to the same few bits, or that follows a member's. In a small filter, or at
//! a very low rate, those keys cause most errors: 336 bits planned for 1e-7 err near 1e-3.

use crate::Stats;
use crate::key_hash::mixed_sequence;

/// Below this size the rate depends on exactly which bits are set, and is high enough to sample.
const SAMPLED_BITS_MAX: u64 = 1 << 15;

/// With these limits, sampling takes some tens of milliseconds at worst, and errs by 2% at best.
const SAMPLES_MAX: usize = 1 << 22;
const HITS_ENOUGH: u32 = 2_500;

/// With fewer hits than this, the formula is more accurate.
const HITS_MIN: u32 = 16;

/// Replaces the textbook rate in `stats`. `passes` probes the filter with two hashes.
pub(crate) fn correct(stats: Stats, probes: u8, passes: impl Fn(u64, u64) -> bool) -> Stats {
    let estimate = (stats.false_positive_rate + excess(stats.bits, stats.fill, probes)).min(1.0);
    let can_sample =
        stats.bits < SAMPLED_BITS_MAX && estimate * SAMPLES_MAX as f64 >= f64::from(HITS_MIN);
    let sampled = if can_sample { sample(passes) } else { None };
    Stats { false_positive_rate: sampled.unwrap_or(estimate), ..stats }
}

/// What dependent probes add to the rate.
///
/// The constants are fitted to simulations; `tests/rates.rs` holds them to measured rates. For a
/// prime size the term is good to about a quarter. For Guava's sizes it depends on their factors,
/// and is good to a factor of three.
fn excess(bits: u64, fill: f64, probes: u8) -> f64 {
    let probes = f64::from(probes);
    // The expected run of set bits that a stride meets, which cannot be longer than the probes.
    let run = (1.0 / (1.0 - fill)).min(probes);
    let per_stride = if bits.is_power_of_two() {
        // The sum's wrap at 2^64 then changes nothing, so a stride of zero stays on one bit.
        1.1 * fill * run
    } else {
        let short_cycles = if bits.is_multiple_of(2) { 2.0 } else { 1.0 };
        1.25 * short_cycles * fill * run * run / probes
    };
    per_stride / bits as f64
}

fn sample(passes: impl Fn(u64, u64) -> bool) -> Option<f64> {
    let mut tries = 0_u32;
    let mut hits = 0;
    for (h1, h2) in mixed_sequence(1).zip(mixed_sequence(2)).take(SAMPLES_MAX) {
        tries += 1;
        hits += u32::from(passes(h1, h2));
        if hits == HITS_ENOUGH {
            break;
        }
    }
    if hits >= HITS_MIN { Some(f64::from(hits) / f64::from(tries)) } else { None }
}
