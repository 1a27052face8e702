//! The global allocator, and how a server tunes it.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps the heap's first gigabyte off huge pages.
///
/// With huge pages, each thread's partly used pages hold 2 MiB each. That is some 30 MB in a small
/// edge, as much as the filters of eight million objects. A heap that outgrows this mapping gets
/// huge pages from then on.
#[cfg(target_os = "linux")]
pub(crate) fn disable_huge_pages() {
    use rustix::mm::{Advice, madvise};

    let inside = Box::new(0_u8);
    let maps = procfs::process::Process::myself().and_then(|process| process.maps());
    let mut mappings =
        maps.into_iter().flatten().map(|map| map.address.0 as usize..map.address.1 as usize);
    let address = std::ptr::from_ref(&*inside).cast_mut();
    if let Some(heap) = mappings.find(|mapping| mapping.contains(&address.addr())) {
        // SAFETY: the range is one whole mapping of ours, and this advice changes no byte of it.
        let _ = unsafe {
            madvise(address.with_addr(heap.start).cast(), heap.len(), Advice::LinuxNoHugepage)
        };
        // SAFETY: this stores a number that the allocator reads when it gives memory back. It must
        // not race with other threads, and none has been started.
        unsafe {
            libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_arena_purge_min_size, 64)
        };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn disable_huge_pages() {}

/// Gives freed memory back to the system once a second.
///
/// Left alone, the allocator keeps a large buffer that was used once, such as a copy of the
/// admission filters on its way to disk.
pub(crate) async fn release_memory_periodically() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        #[cfg(target_os = "linux")]
        // SAFETY: any thread may call this at any time. It touches no memory that is in use.
        unsafe {
            libmimalloc_sys::mi_collect(true);
        }
    }
}
