//! Allocates a filter's bits. Sizes come from users, so a failed allocation must not abort.

use crate::Error;

/// Makes `len` cells, or says that the system has no room for them.
pub(crate) fn allocate<T>(len: u64, cell: impl FnMut() -> T) -> Result<Vec<T>, Error> {
    let mut cells = reserve(len)?;
    cells.resize_with(len as usize, cell);
    Ok(cells)
}

/// Room for `len` cells, on huge pages where the system has them. Outside the semver promise.
pub fn reserve<T>(len: u64) -> Result<Vec<T>, Error> {
    let refused = || Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>() as u64) };
    let len = usize::try_from(len).map_err(|_| refused())?;
    let mut cells = Vec::new();
    cells.try_reserve_exact(len).map_err(|_| refused())?;
    #[cfg(all(target_os = "linux", not(miri)))]
    prefer_huge_pages(cells.spare_capacity_mut());
    Ok(cells)
}

/// Asks for huge pages wherever a whole one fits, before the memory is first touched.
///
/// Probes land anywhere, so in a large filter each would otherwise miss the TLB as well as the
/// cache. A filter touches all of its memory at once, so huge pages waste none.
#[cfg(all(target_os = "linux", not(miri)))]
fn prefer_huge_pages<T>(memory: &mut [std::mem::MaybeUninit<T>]) {
    use rustix::mm::{Advice, madvise};

    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE_BYTES);
    let len = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if len > 0 {
        // SAFETY: the range lies within `memory`, which we own, and this advice changes none of its
        // contents. A kernel without huge pages refuses, which costs only speed.
        let _ = unsafe { madvise(start.add(skipped).cast(), len, Advice::LinuxHugepage) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_cannot_be_had_is_an_error() {
        assert!(matches!(allocate(1 << 62, || 0_u64), Err(Error::OutOfMemory { .. })));
    }
}
