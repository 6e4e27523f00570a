//! Huge pages for large buffers. Faulting in small ones is a quarter of loading a large manifest.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// The least that is sure to hold a whole huge page of 2 MiB.
const SMALLEST_ADVISED: usize = 4 << 20;

/// Asks for huge pages under a buffer that is yet to be filled. A refusal costs only speed.
pub fn prefer_huge_pages(buffer: &[u8]) {
    advise(buffer.as_ptr().cast_mut(), buffer.len());
}

#[inline]
fn advise(start: *mut u8, length: usize) -> *mut u8 {
    if length >= SMALLEST_ADVISED && !start.is_null() {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes neither the contents of memory nor the access to it.
        unsafe {
            // Advice for only part of a mapping would split it, and `realloc` could not move it.
            let before = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(start.wrapping_sub(before).cast(), before + length, libc::MADV_HUGEPAGE);
        }
    }
    start
}

/// The system's allocator, with that advice for each large block.
pub struct HugePages;

// SAFETY: every call goes to `System` as it came, and its result is returned unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        advise(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        advise(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise, and the block came from `System`.
        advise(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(block, layout) }
    }
}
