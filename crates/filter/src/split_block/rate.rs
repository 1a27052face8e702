//! A split-block filter's false-positive rate, as planned and as it is.
//!
//! Keys fall unevenly on blocks, and the crowded blocks cause most errors. The textbook formula
//! misses that, and would promise too much.

use super::block::{BLOCK_BITS, Block, LANE_BITS, LANES};
use crate::Stats;

/// One bit for each key: a filter that says "maybe" to nearly everything.
const LOAD_MAX: f64 = BLOCK_BITS as f64;

/// The fewest bits for each key that keep the expected rate at or below `rate`.
pub(super) fn bits_per_key(rate: f64) -> f64 {
    let mut low = 0.0;
    let mut high = LOAD_MAX;
    for _ in 0..100 {
        let load = f64::midpoint(low, high);
        if expected_rate(load) <= rate {
            low = load;
        } else {
            high = load;
        }
    }
    BLOCK_BITS as f64 / low
}

/// Averages over a Poisson number of keys in the block, whose mean is `load`.
fn expected_rate(load: f64) -> f64 {
    let mut chance = (-load).exp();
    let mut lane_clear = 1.0_f64;
    let mut rate = 0.0;
    for keys in 1..=2 * LOAD_MAX as u32 {
        chance *= load / f64::from(keys);
        lane_clear *= 1.0 - 1.0 / LANE_BITS as f64;
        rate += chance * (1.0 - lane_clear).powi(LANES as i32);
    }
    rate + same_bits_rate(load)
}

/// All eight bits come from 32 bits of the hash, which a key may share with one in its block.
fn same_bits_rate(load: f64) -> f64 {
    load / 2_f64.powi(32)
}

pub(super) fn stats(blocks: &[Block]) -> Stats {
    let mut bits_set = 0;
    let mut rate_sum = 0.0;
    for ones in blocks.iter().map(Block::lane_ones) {
        bits_set += u64::from(ones.iter().sum::<u32>());
        rate_sum += ones.map(|ones| f64::from(ones) / LANE_BITS as f64).iter().product::<f64>();
    }
    let count = blocks.len() as f64;
    let stats = Stats::independent(blocks.len() as u64 * BLOCK_BITS, bits_set, LANES as u8);
    let load = stats.estimated_keys.unwrap_or(0) as f64 / count;
    Stats { false_positive_rate: (rate_sum / count + same_bits_rate(load)).min(1.0), ..stats }
}
