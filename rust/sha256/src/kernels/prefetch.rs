//! Software prefetching for the x86-64 kernels.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

use crate::constants::{BLOCK, Block};

/// Asks for the cache line that a lane will need a little later. Hardware prefetchers stop at page
/// boundaries, and the pages of a mapped file are scattered.
#[inline(always)]
pub fn prefetch_after(block: &Block) {
    /// Hashing sixteen blocks takes longer than a read from memory, so the line arrives in time.
    const DISTANCE: usize = 16 * BLOCK;
    // SAFETY: SSE is part of x86-64, and a prefetch of any address is harmless.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(block.as_ptr().wrapping_add(DISTANCE).cast()) }
}
