//! Finds out what the page cache holds, and reads past it.
//!
//! `mincore` and `cachestat` would tell more, but only about files that we own or may write.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

/// Reads only what the page cache holds. If that is nothing, it fails with `WouldBlock`, and the
/// kernel starts to fetch the bytes. Some file systems refuse it with another error.
#[cfg(target_os = "linux")]
pub fn read_if_cached(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let buffers = &mut [io::IoSliceMut::new(buffer)];
    Ok(rustix::io::preadv2(file, buffers, offset, rustix::io::ReadWriteFlags::NOWAIT)?)
}

#[cfg(not(target_os = "linux"))]
pub fn read_if_cached(_: &File, _: &mut [u8], _: u64) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Whether a page of the range is known not to be cached. The page is picked at random, because
/// asking fetches it, and a later scan must not take that one page for the whole range.
pub fn is_cold(file: &File, range: Range<u64>) -> bool {
    use std::hash::{BuildHasher, RandomState};
    let random = RandomState::new().hash_one(());
    !range.is_empty()
        && read_if_cached(file, &mut [0], range.start + random % (range.end - range.start))
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// Opens a file for reads that bypass the page cache.
#[cfg(target_os = "linux")]
pub fn open_direct(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // `O_NONBLOCK` avoids a hang if a FIFO has replaced the file.
    File::options().read(true).custom_flags(libc::O_DIRECT | libc::O_NONBLOCK).open(path)
}

#[cfg(not(target_os = "linux"))]
pub fn open_direct(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Asks the kernel to drop a range from the page cache. A length of 0 means all the rest.
#[cfg(target_os = "linux")]
pub fn drop_cached(file: &File, offset: u64, length: u64) {
    // A refusal costs only memory.
    let _ = rustix::fs::fadvise(file, offset, length.try_into().ok(), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
pub fn drop_cached(_: &File, _: u64, _: u64) {}
