//! A mapped window of a file that survives the file being cut.

#![allow(unsafe_code)]

use std::fs::File;

use memmap2::{Mmap, MmapOptions};

use super::faults::{FaultGuard, Watch};

/// Read-only bytes of a file. If a page cannot be had, all read as zeros and `faulted` says so.
pub struct Mapping {
    // Declared first so that it is dropped first: the address may be reused once it is unmapped.
    watch: Watch,
    map: Mmap,
}

impl Mapping {
    /// None if the range cannot be mapped, in which case plain reads may still work.
    pub fn new(_: &FaultGuard, file: &File, offset: u64, length: usize) -> Option<Mapping> {
        // SAFETY: another process may change these bytes under us. They are only ever read as
        // data, never trusted as lengths for unchecked access, and the caller discards the result
        // if the file changed. A page that goes missing is replaced by the fault handler.
        let map = unsafe { MmapOptions::new().offset(offset).len(length).populate().map(file) };
        let map = map.ok()?;
        Some(Mapping { watch: Watch::new(map.as_ptr() as usize, length)?, map })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn faulted(&self) -> bool {
        self.watch.faulted()
    }
}
