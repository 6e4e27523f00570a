//! Asks the CPU to fetch memory that will be needed soon.

/// The CPU's own prefetcher takes over within a longer stretch.
const MAX_BYTES: usize = 2048;
const LINE_BYTES: usize = 64;

/// Starts to bring the first of these items into the cache, without waiting for them.
pub fn prefetch<T>(items: &[T]) {
    for _at in (0..size_of_val(items).min(MAX_BYTES)).step_by(LINE_BYTES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch of any address is harmless.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().cast::<i8>().wrapping_add(_at));
        }
    }
}
