//! What the server asks of glibc's allocator.

/// Makes all threads allocate from one arena. Call it before any thread starts.
///
/// By default each thread has an arena, and freed memory is used again only by the thread that
/// first had it. A tree is loaded by one thread and then changed by two others, which also take
/// turns at the clients' buffers. So the tree and the buffers would take up to twice their size.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and sets this limit under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Merges the small blocks that have been freed since the last call.
///
/// glibc puts off merging small freed blocks until the next large allocation. After many slices
/// that free locks or znodes, that one allocation would take tens of milliseconds.
pub fn merge_freed_memory() {
    const LARGE_ALLOCATION_BYTES: usize = 4096;
    std::hint::black_box(Vec::<u8>::with_capacity(LARGE_ALLOCATION_BYTES));
}
