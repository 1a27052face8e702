//! Many lookups at once, so that their cache misses overlap.

use super::block::Block;
use crate::KeyHash;

/// How many keys are hashed, and their blocks requested, before the first is tested.
const LOOKAHEAD: usize = 32;

/// Always inlined, so that it is compiled with the calling kernel's instructions.
#[inline(always)]
pub(super) fn look_up<T>(
    blocks: &[Block],
    items: &[T],
    answers: &mut [bool],
    hash_of: impl Fn(&T) -> KeyHash,
    prefetch: impl Fn(&Block),
    contains: impl Fn(&Block, KeyHash) -> bool,
) {
    let mut pending = [(&blocks[0], KeyHash::from_u64(0)); LOOKAHEAD];
    for step in 0..items.len() + LOOKAHEAD {
        let slot = &mut pending[step % LOOKAHEAD];
        if let Some(done) = step.checked_sub(LOOKAHEAD) {
            answers[done] = contains(slot.0, slot.1);
        }
        if let Some(item) = items.get(step) {
            let hash = hash_of(item);
            *slot = (&blocks[Block::index(hash, blocks.len())], hash);
            prefetch(slot.0);
        }
    }
}
