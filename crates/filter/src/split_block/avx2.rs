//! A block as one AVX2 register.

use std::arch::asm;
use std::arch::x86_64::{
    __m256i, _MM_HINT_T0, _mm_prefetch, _mm256_load_si256, _mm256_loadu_si256, _mm256_mullo_epi32,
    _mm256_or_si256, _mm256_set1_epi32, _mm256_sllv_epi32, _mm256_srli_epi32, _mm256_store_si256,
    _mm256_testc_si256,
};
use std::ptr;

use super::batch;
use super::block::{Block, LANE_SHIFT, SALTS};
use crate::KeyHash;

pub(super) const NAME: &str = "avx2";

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn contains(block: &Block, hash: KeyHash) -> bool {
    _mm256_testc_si256(load_shared(block), mask(hash)) != 0
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn insert(block: &mut Block, hash: KeyHash) -> bool {
let lanes = ptr::from_mut(block).cast::<__m256i>();
let mask = mask(hash);
    // SAFETY: a block is 32 aligned bytes of integers, and `&mut` shuts other threads out.
    unsafe {
        let old = _mm256_load_si256(lanes);
        _mm256_store_si256(lanes, _mm256_or_si256(old, mask));
        _mm256_testc_si256(old, mask) != 0
    }
}

#[target_feature(enable = "avx2")]
pub(super) fn contains_batch<T>(
    blocks: &[Block],
    items: &[T],
    hash_of: impl Fn(&T) -> KeyHash,
    answers: &mut [bool],
) {
    let prefetch = |block: &Block| _mm_prefetch::<_MM_HINT_T0>(ptr::from_ref(block).cast());
    batch::look_up(blocks, items, answers, hash_of, prefetch, |block, hash| contains(block, hash));
}

#[inline]
#[target_feature(enable = "avx2")]
fn mask(hash: KeyHash) -> __m256i {
    // SAFETY: the salts are 32 readable bytes, and this load needs no alignment.
    let salts = unsafe { _mm256_loadu_si256(SALTS.as_ptr().cast()) };
    let salted = _mm256_mullo_epi32(_mm256_set1_epi32(hash.to_u64() as i32), salts);
    _mm256_sllv_epi32(_mm256_set1_epi32(1), _mm256_srli_epi32::<LANE_SHIFT>(salted))
}

/// Reads a block that other threads may be writing.
///
/// The load intrinsic is a plain read, which would be a data race. Rust has no 256-bit atomic.
#[inline]
#[target_feature(enable = "avx2")]
fn load_shared(block: &Block) -> __m256i {
    let lanes;
    // SAFETY: a block is 32 aligned, readable bytes. Assembly obeys the processor's memory model,
    // in which this returns each aligned word whole, as four relaxed atomic loads would.
    unsafe {
        asm!(
            "vmovdqa {lanes}, [{block}]",
            lanes = out(ymm_reg) lanes,
            block = in(reg) ptr::from_ref(block),
            options(readonly, nostack, preserves_flags),
        );
    }
    lanes
}
