//! Turns a number of keys and a wanted rate into a size, and gets the memory for it.
//!
//! Sizes come from users, so one that is absurd is an error, never an abort.

use std::f64::consts::LN_2;

use crate::Error;

/// The largest filter that we make: 8 GiB of bits.
pub(crate) const BITS_MAX: u64 = 1 << 36;

/// Far below what any 64-bit or 128-bit hash can deliver, and it keeps probes within a byte.
pub(crate) const RATE_MIN: f64 = 1e-30;

pub(crate) fn check_rate(rate: f64) -> Result<(), Error> {
    if (RATE_MIN..1.0).contains(&rate) { Ok(()) } else { Err(Error::InvalidRate(rate)) }
}

/// The textbook size, `−n·ln p / (ln 2)²`, unrounded, since each format rounds in its own way.
pub(crate) fn ideal_bits(keys: u64, rate: f64) -> Result<f64, Error> {
    check_rate(rate)?;
    check_bits(-(keys as f64) * rate.ln() / (LN_2 * LN_2))
}

pub(crate) fn check_bits(bits: f64) -> Result<f64, Error> {
    if bits <= BITS_MAX as f64 { Ok(bits) } else { Err(Error::TooLarge) }
}

/// The best number of probes for a rate that [`check_rate`] accepts.
pub(crate) fn ideal_probes(rate: f64) -> u8 {
    (-rate.ln() / LN_2).round().max(1.0) as u8
}

/// The first prime at or above `floor`. Trial division takes about a millisecond at [`BITS_MAX`].
pub(crate) fn next_prime(floor: u64) -> u64 {
    let mut candidate = floor.max(3) | 1;
    while (3..=candidate.isqrt()).step_by(2).any(|divisor| candidate.is_multiple_of(divisor)) {
        candidate += 2;
    }
    candidate
}

/// Makes `len` cells, or says that the system has no room for them.
pub(crate) fn allocate<T>(len: u64, cell: impl FnMut() -> T) -> Result<Vec<T>, Error> {
    let refused = || Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>() as u64) };
    let len = usize::try_from(len).map_err(|_| refused())?;
    let mut cells = Vec::new();
    cells.try_reserve_exact(len).map_err(|_| refused())?;
    cells.resize_with(len, cell);
    Ok(cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_textbook_size_matches_the_published_sample() {
        assert_eq!(ideal_bits(10, 1e-7).unwrap().ceil(), 336.0);
        assert_eq!(ideal_probes(1e-7), 23);
    }

    #[test]
    fn primes_are_found_at_or_above_the_floor() {
        assert_eq!(next_prime(1 << 15), 32_771);
        assert_eq!(next_prime(32_771), 32_771);
        assert_eq!(next_prime(181 * 181), 32_771);
        assert_eq!(next_prime(1 << 32), 4_294_967_311);
    }

    #[test]
    fn memory_that_cannot_be_had_is_an_error() {
        assert!(matches!(allocate(1 << 62, || 0_u64), Err(Error::OutOfMemory { .. })));
    }
}
