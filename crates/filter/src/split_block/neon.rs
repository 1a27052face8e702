//! A block as two NEON registers.

use std::arch::aarch64::{
    uint32x4_t, uint32x4x2_t, vbicq_u32, vdupq_n_u32, vld1q_u32_x2, vmaxvq_u32, vmulq_n_u32,
    vorrq_u32, vreinterpretq_s32_u32, vshlq_u32, vshrq_n_u32, vst1q_u32_x2,
};
use std::arch::{asm, is_aarch64_feature_detected};
use std::ptr;

use super::batch;
use super::block::{Block, LANE_SHIFT, SALTS};
use crate::KeyHash;

pub(super) const NAME: &str = "neon";

pub(super) fn is_supported() -> bool {
    is_aarch64_feature_detected!("neon")
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn contains(block: &Block, hash: KeyHash) -> bool {
    covers(load_shared(block), mask(hash))
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn insert(block: &mut Block, hash: KeyHash) -> bool {
let lanes = ptr::from_mut(block).cast::<u32>();
let mask = mask(hash);
    // SAFETY: a block is 32 aligned bytes of integers, and `&mut` shuts other threads out.
    unsafe {
        let old = vld1q_u32_x2(lanes);
        vst1q_u32_x2(lanes, uint32x4x2_t(vorrq_u32(old.0, mask.0), vorrq_u32(old.1, mask.1)));
        covers(old, mask)
    }
}

#[target_feature(enable = "neon")]
pub(super) fn contains_batch<T>(
    blocks: &[Block],
    items: &[T],
    hash_of: impl Fn(&T) -> KeyHash,
    answers: &mut [bool],
) {
    batch::look_up(blocks, items, answers, hash_of, prefetch, |block, hash| contains(block, hash));
}

#[inline]
#[target_feature(enable = "neon")]
fn mask(hash: KeyHash) -> uint32x4x2_t {
    // SAFETY: the salts are eight readable, aligned `u32`s.
    let salts = unsafe { vld1q_u32_x2(SALTS.as_ptr()) };
    let bits = |salts: uint32x4_t| {
        let shifts = vshrq_n_u32::<LANE_SHIFT>(vmulq_n_u32(salts, hash.to_u64() as u32));
        vshlq_u32(vdupq_n_u32(1), vreinterpretq_s32_u32(shifts))
    };
    uint32x4x2_t(bits(salts.0), bits(salts.1))
}

#[inline]
#[target_feature(enable = "neon")]
fn covers(lanes: uint32x4x2_t, mask: uint32x4x2_t) -> bool {
    vmaxvq_u32(vorrq_u32(vbicq_u32(mask.0, lanes.0), vbicq_u32(mask.1, lanes.1))) == 0
}

/// Reads a block that other threads may be writing.
///
/// The load intrinsic is a plain read, which would be a data race. Rust has no 256-bit atomic.
#[inline]
#[target_feature(enable = "neon")]
fn load_shared(block: &Block) -> uint32x4x2_t {
    let (low, high);
    // SAFETY: a block is 32 aligned, readable bytes. Assembly obeys the processor's memory model,
    // in which this returns each aligned word whole, as four relaxed atomic loads would.
    unsafe {
        asm!(
            "ldp {low:q}, {high:q}, [{block}]",
            low = out(vreg) low,
            high = out(vreg) high,
            block = in(reg) ptr::from_ref(block),
            options(readonly, nostack, preserves_flags),
        );
    }
    uint32x4x2_t(low, high)
}

#[inline]
fn prefetch(block: &Block) {
    // SAFETY: a prefetch is a hint. It cannot fault, and changes nothing that a program can see.
    unsafe {
        asm!(
            "prfm pldl1keep, [{block}]",
            block = in(reg) ptr::from_ref(block),
            options(readonly, nostack, preserves_flags),
        );
    }
}
