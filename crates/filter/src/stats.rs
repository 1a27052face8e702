//! What a filter's bits say about it.
//!
//! An overfilled filter fails quietly, so these figures come from the bits, not from the plan.

/// A filter's present state, worked out by reading all of it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The number of bits, or of counters in a counting filter.
    pub bits: u64,
    /// The share of them that is set, from 0 to 1. A filter at its planned size is near 0.5.
    pub fill: f64,
    /// About how many distinct keys were inserted. `None` if every bit is set.
    pub estimated_keys: Option<u64>,
    /// The chance that a key that was never inserted gets "maybe".
    pub false_positive_rate: f64,
}

impl Stats {
    /// For a filter whose probes fall independently.
    pub(crate) fn independent(bits: u64, bits_set: u64, probes: u8) -> Self {
        let fill = bits_set as f64 / bits as f64;
        // Swamidass and Baldi's estimate: it inverts fill = 1 − e^(−kn/m).
        let keys = -(bits as f64) / f64::from(probes) * (-fill).ln_1p();
        Self {
            bits,
            fill,
            estimated_keys: if keys.is_finite() { Some(keys.round() as u64) } else { None },
            false_positive_rate: fill.powi(probes.into()),
        }
    }
}
