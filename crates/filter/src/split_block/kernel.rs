//! Chooses, at run time, between this processor's vector instructions and plain Rust.

use super::block::Block;
use super::{batch, vector};
use crate::KeyHash;

/// The instructions that a filter runs on. Every kernel reads and writes the same bits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kernel {
    /// True only if the processor has the instructions, which every `unsafe` below relies on.
    has_vectors: bool,
}

impl Kernel {
    #[cfg(feature = "scalar-reference")]
    pub(super) const SCALAR: Self = Self { has_vectors: false };

    pub(super) fn detect() -> Self {
        Self { has_vectors: vector::is_supported() }
    }

    pub(super) fn name(self) -> &'static str {
        if self.has_vectors { vector::NAME } else { "scalar" }
    }

    #[inline]
    pub(super) fn contains(self, block: &Block, hash: KeyHash) -> bool {
        if self.has_vectors {
            // SAFETY: `detect` found the instructions.
            unsafe { vector::contains(block, hash) }
        } else {
            block.contains(hash)
        }
    }

    /// Returns whether the block had the hash already.
    #[inline]
    pub(super) fn insert(self, block: &mut Block, hash: KeyHash) -> bool {
        if self.has_vectors {
            // SAFETY: `detect` found the instructions.
            unsafe { vector::insert(block, hash) }
        } else {
            block.insert(hash)
        }
    }

    pub(super) fn contains_batch<T>(
        self,
        blocks: &[Block],
        items: &[T],
        hash_of: impl Fn(&T) -> KeyHash,
        answers: &mut [bool],
    ) {
        assert_eq!(items.len(), answers.len(), "a batch needs one answer for each key");
        if self.has_vectors {
            // SAFETY: `detect` found the instructions.
            unsafe { vector::contains_batch(blocks, items, hash_of, answers) }
        } else {
            batch::look_up(blocks, items, answers, hash_of, |_| (), Block::contains);
        }
    }
}
