//! Which bytes a header name may hold, and which of them count as the same.
//!
//! Every other module takes its idea of equality from here. If they disagreed, some
//! spelling of a stripped name would get through.

/// The characters of a token (RFC 9110, section 5.6.2) that [`fold`] leaves alone.
const SYMBOLS: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789-!#$%&'*+.^`|~";

/// The rank of every byte that no token holds. No trie node has a child there.
const OUTSIDE: u8 = 63;

const _: () = assert!(SYMBOLS.len() <= OUTSIDE as usize, "a rank must be a bit of a u64");

static RANKS: [u8; 256] = {
    let mut ranks = [OUTSIDE; 256];
    let mut byte = 0;
    while byte < ranks.len() {
        let mut rank = 0;
        while rank < SYMBOLS.len() {
            if SYMBOLS[rank] == fold(byte as u8) {
                ranks[byte] = rank as u8;
            }
            rank += 1;
        }
        byte += 1;
    }
    ranks
};

/// A number below 64 that a token's byte shares only with its other spelling.
#[inline]
pub(crate) fn rank(byte: u8) -> usize {
    // The remainder changes nothing, but spares the callers their bounds checks.
    usize::from(RANKS[usize::from(byte)] % 64)
}

pub(crate) fn is_token(byte: u8) -> bool {
    rank(byte) != usize::from(OUTSIDE)
}

/// The usual spelling of a byte: lower case, and `-` for `_`.
pub(crate) const fn fold(byte: u8) -> u8 {
    if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_bytes_share_a_rank_only_when_they_fold_alike() {
        for a in (0..=u8::MAX).filter(|&byte| is_token(byte)) {
            for b in 0..=u8::MAX {
                assert_eq!(rank(a) == rank(b), fold(a) == fold(b), "{a:#x} and {b:#x}");
            }
        }
    }
}
