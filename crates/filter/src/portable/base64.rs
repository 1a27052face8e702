//! Reads and sets single bits of Base64 text, without decoding it.
//!
//! A character outside the alphabet reads as all ones, so damage can only ever say "maybe".

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// The character with no bit set.
pub(super) const EMPTY: u8 = b'A';

const INVALID: u8 = 0xff;

static VALUES: [u8; 256] = {
    let mut values = [INVALID; 256];
    let mut value = 0;
    while value < ALPHABET.len() {
        values[ALPHABET[value] as usize] = value as u8;
        value += 1;
    }
    values
};

/// The character that holds a bit, and the bit's mask within that character's value.
#[inline]
pub(super) fn locate(bit: u64) -> (usize, u8) {
    ((bit / 6) as usize, 0b10_0000 >> (bit % 6))
}

#[inline]
pub(super) fn is_valid(character: u8) -> bool {
    VALUES[usize::from(character)] != INVALID
}

/// A character's six bits.
#[inline]
pub(super) fn value(character: u8) -> u8 {
    VALUES[usize::from(character)] & 0b11_1111
}

/// The character with `mask` set too, or `None` if it has those bits already.
#[inline]
pub(super) fn with_bits(character: u8, mask: u8) -> Option<u8> {
    let old = value(character);
    if old | mask != old { Some(ALPHABET[usize::from(old | mask)]) } else { None }
}

/// How many characters hold at least one of `bits` bits.
pub(super) fn characters_used(bits: u64) -> u64 {
    bits.div_ceil(6)
}

/// For `bits` bits in whole bytes: the characters before the padding, and the characters in all.
pub(super) fn encoded_len(bits: u64) -> (u64, u64) {
    let bytes = bits.div_ceil(8);
    ((bytes * 8).div_ceil(6), bytes.div_ceil(3) * 4)
}

/// Counts the ones among the first `bits` bits.
pub(super) fn count_ones(bits: u64, character_at: impl Fn(usize) -> u8) -> u64 {
    let whole = (bits / 6) as usize;
    let rest = bits % 6;
    let ones = |index, spare: u64| u64::from((value(character_at(index)) >> spare).count_ones());
    let last = if rest == 0 { 0 } else { ones(whole, 6 - rest) };
    (0..whole).map(|index| ones(index, 0)).sum::<u64>() + last
}
