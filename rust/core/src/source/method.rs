//! Says how `IoMode::Auto` would read a file.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::FileError;
use crate::stamp::require_regular;
use crate::sys::{self, Buffer};

/// How the bytes of a large file are fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMethod {
    /// They are in the page cache, and are mapped.
    Cached,
    /// They are not, and are read past it.
    Direct,
    /// They are not, and direct reads are refused. They are dropped from it after reading.
    Evicting,
    /// The file system cannot say what is cached, so all is mapped.
    Mapped,
    /// It is a network or FUSE file system, which is read through the page cache.
    Remote,
}

/// Finds out by trying, with a read or two.
pub fn read_method(path: &Path) -> Result<ReadMethod, FileError> {
    let size = require_regular(path.metadata()?)?.len();
    if sys::is_remote(path) {
        return Ok(ReadMethod::Remote);
    }
    let file = File::open(path)?;
    if !sys::is_cold(&file, 0..size) {
        let refusal = sys::read_if_cached(&file, &mut [0], 0).err();
        let can_tell = refusal.is_none_or(|error| error.kind() == ErrorKind::WouldBlock);
        return Ok(if can_tell { ReadMethod::Cached } else { ReadMethod::Mapped });
    }
    let mut buffer = Buffer::new()?;
    let direct = sys::open_direct(path).and_then(|file| file.read_at(&mut buffer, 0));
    Ok(if direct.is_ok() { ReadMethod::Direct } else { ReadMethod::Evicting })
}
