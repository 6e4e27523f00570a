//! A mapped window of a file, which does not crash the process if the file is truncated.

#![allow(unsafe_code)]

use std::fs::File;

use memmap2::{Mmap, MmapOptions};

use super::faults::{FaultGuard, Watch};

/// Read-only bytes of a file. If a page cannot be read, the whole mapping becomes zeros and
/// `faulted` returns true.
pub struct Mapping {
    // Declared first so that it is dropped first: the address may be reused once it is unmapped.
    watch: Watch,
    map: Mmap,
}

impl Mapping {
    /// None if the range cannot be mapped, in which case plain reads may still work.
    pub fn new(
        _: &FaultGuard,
        file: &File,
        offset: u64,
        length: usize,
        populate: bool,
    ) -> Option<Mapping> {
        let mut options = MmapOptions::new();
        if populate && !Mapping::reads_ahead() {
            options.populate();
        }
        // SAFETY: another process may change these bytes under us. They are only ever read as
        // data, never trusted as lengths for unchecked access, and the caller discards the result
        // if the file changed. A page that goes missing is replaced by the fault handler.
        let map = unsafe { options.offset(offset).len(length).map(file) }.ok()?;
        #[cfg(target_os = "linux")]
        if Mapping::reads_ahead() {
            use memmap2::Advice::{HugePage, PopulateRead, Sequential};
            for advice in [HugePage, Sequential].into_iter().chain(populate.then_some(PopulateRead))
            {
                // A refusal costs only speed: a page that cannot be read faults again when used.
                let _ = map.advise(advice);
            }
        }
        Some(Mapping { watch: Watch::new(map.as_ptr() as usize, length)?, map })
    }

    /// Whether a mapping makes Linux read several MiB ahead, in huge pages. On a cold 4 GiB folder
    /// that took 0.1 s of system time, against 1.0 s for `read_ahead`, which fills the cache with
    /// small pages. Before 6.13, Linux fell back to the device's read-ahead size after two pages.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn reads_ahead() -> bool {
        // Unlike `OnceLock`, this never waits, so a fork during the first call cannot hang.
        static ANSWER: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
        ANSWER.get_or_init(|| {
            let system = rustix::system::uname();
            let release = system.release().to_string_lossy();
            let numbers = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
            numbers.ge([6, 13])
                && std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists()
        })
    }

    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    pub fn reads_ahead() -> bool {
        false
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn faulted(&self) -> bool {
        self.watch.faulted()
    }
}
