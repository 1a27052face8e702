//! Stands in for the vector kernel on other processors, and under Miri. It is never chosen.

use super::block::Block;
use crate::KeyHash;

pub(super) const NAME: &str = "none";

pub(super) fn is_supported() -> bool {
    false
}

pub(super) unsafe fn contains(_: &Block, _: KeyHash) -> bool {
    unreachable!("no vector kernel was detected")
}

pub(super) unsafe fn insert(_: &mut Block, _: KeyHash) -> bool {
    unreachable!("no vector kernel was detected")
}

pub(super) unsafe fn contains_batch<T>(
    _: &[Block],
    _: &[T],
    _: impl Fn(&T) -> KeyHash,
    _: &mut [bool],
) {
    unreachable!("no vector kernel was detected")
}
