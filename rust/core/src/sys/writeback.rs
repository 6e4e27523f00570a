//! Starts writeback, which also makes writes through a shared mapping show in a file's times.
//!
//! Linux updates the times at the first write to a clean page. Further writes to that page leave no
//! trace until it has been written to disk, which makes it read-only again.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;

/// Begins to write part of a file to the disk, without waiting. A later sync reports any failure.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn start_writeback(file: &File, part: Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;

        let (offset, length) = (part.start as i64, (part.end - part.start) as i64);
        // SAFETY: the descriptor is open, and no memory is passed.
        unsafe {
            libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}

/// Tries to ensure that every later write updates the file's times, and returns whether that
/// succeeded. Call it before the file is read.
///
/// Starting writeback is enough, and costs nothing for a clean file. A `recent` file is probably
/// dirty, so writeback is skipped if no process can have it mapped for writing.
#[cfg(target_os = "linux")]
pub fn expose_mapped_writes(file: &File, recent: bool) -> bool {
    use std::os::fd::AsRawFd;

    match recent.then(|| has_writers(file)).flatten() {
        Some(false) => true,
        // Unlike `sync_file_range`, this reaches the file beneath an overlay.
        Some(true) => file.sync_data().is_ok(),
        None => {
            let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
            // SAFETY: the descriptor is open, and no memory is passed.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) == 0 }
        }
    }
}

/// Whether the file is open or mapped for writing, in which case a read lease is refused. Returns
/// None if we are not allowed to take leases on it.
#[cfg(target_os = "linux")]
fn has_writers(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;

    /// From `asm-generic/fcntl.h`.
    const F_SETSIG: i32 = 10;
    // SAFETY: the descriptor is open, and these commands take an integer.
    let set = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) == 0 };
    // A writer that arrives during the lease sends us a signal. The default, SIGIO, would end the
    // process, so SIGURG is used.
    set(F_SETSIG, libc::SIGURG).then_some(())?;
    if set(libc::F_SETLEASE, libc::F_RDLCK) {
        set(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    (std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true)
}

#[cfg(not(target_os = "linux"))]
pub fn expose_mapped_writes(_: &File, _: bool) -> bool {
    true
}
