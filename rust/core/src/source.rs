//! Reads one file from start to end, a window at a time, by mapping it or through a buffer.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::{Failure, FileError};
use crate::formats::Tail;
use crate::stamp::Stamp;
use crate::sys::{self, FaultGuard, Mapping};

/// How files are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoMode {
    /// Map large files on local disks, and read the rest.
    #[default]
    Auto,
    /// Map every file that can be mapped.
    Mmap,
    /// Never map.
    Read,
}

/// Below this, setting up and tearing down a mapping costs more than a copy.
const MIN_MAPPED_BYTES: u64 = 256 << 10;
/// How far ahead to ask the kernel to read. It is long enough that a disk which seeks between files
/// still spends most of its time reading.
const READ_AHEAD_BYTES: u64 = 4 << 20;

impl IoMode {
    pub(crate) fn maps(self, size: u64, remote: bool) -> bool {
        match self {
            IoMode::Auto => size >= MIN_MAPPED_BYTES && !remote,
            IoMode::Mmap => true,
            IoMode::Read => false,
        }
    }
}

/// How one file is to be read.
pub(crate) struct Access {
    /// Present if the file is to be mapped.
    pub guard: Option<Arc<FaultGuard>>,
    /// The bytes mapped or read at a time: a multiple of the page size.
    pub window: usize,
}

/// An open file and its current window.
pub(crate) struct Source {
    file: File,
    /// The file's stamp when it was opened.
    opened: Stamp,
    device: u64,
    /// Declared before `access`, whose guard must outlive it.
    mapping: Option<Mapping>,
    access: Access,
    buffer: Vec<u8>,
    /// How much of the current window has been handed out.
    consumed: usize,
    /// Where the current window ends in the file.
    loaded: u64,
    /// The offset up to which read-ahead has been requested.
    read_ahead_end: u64,
    /// Whether several threads read each window. If so, they fault its pages in themselves, in
    /// parallel.
    shared: bool,
}

/// Fails for anything but a regular file. Call it before `Source::open`, because opening a device
/// can have side effects.
pub(crate) fn require_regular(metadata: Metadata) -> Result<Metadata, FileError> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(FileError::from_errno(libc::EISDIR)),
        _ => Err(FileError::NotRegular),
    }
}

/// Tries to ensure that any later write to the file, even through a mapping, changes its stamp.
/// Returns whether that succeeded.
pub fn expose_mapped_writes(path: &Path) -> Result<bool, FileError> {
    let stamp = Stamp::of(&require_regular(path.metadata()?)?);
    let is_recent = stamp.is_recent(SystemTime::now());
    Ok(!sys::is_in_memory(path) && sys::expose_mapped_writes(&File::open(path)?, is_recent))
}

impl Source {
    pub fn open(path: &Path, access: Access) -> Result<Source, FileError> {
        // `O_NONBLOCK` avoids a hang if a FIFO has replaced the file. It makes the opening of a
        // regular file fail only while the file is under a lease.
        let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => File::open(path)?,
            opened => opened?,
        };
        let metadata = require_regular(file.metadata()?)?;
        let (opened, device) = (Stamp::of(&metadata), metadata.dev());
        let buffer = Vec::new();
        Ok(Source {
            file,
            opened,
            device,
            mapping: None,
            access,
            buffer,
            consumed: 0,
            loaded: 0,
            read_ahead_end: 0,
            shared: false,
        })
    }

    pub fn size(&self) -> u64 {
        self.opened.size
    }

    pub fn device(&self) -> u64 {
        self.device
    }

    pub fn stamp(&self) -> &Stamp {
        &self.opened
    }

    /// Does what the function [`expose_mapped_writes`] does, for this open file.
    pub fn expose_mapped_writes(&self) -> bool {
        sys::expose_mapped_writes(&self.file, self.opened.is_recent(SystemTime::now()))
    }

    pub fn first<const N: usize>(&self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
    }

    /// Starts at `offset`, which must be a multiple of the page size. Call it before any `load`.
    pub fn skip_to(&mut self, offset: u64) {
        (self.loaded, self.read_ahead_end) = (offset, offset);
    }

    /// From the next `load` on, uses windows of this size that several threads will read.
    pub fn share(&mut self, window: usize) {
        (self.access.window, self.shared) = (window, true);
    }

    pub fn remaining(&self) -> u64 {
        self.size() - self.loaded + self.available().len() as u64
    }

    /// The bytes that are loaded and not yet consumed.
    pub fn available(&self) -> &[u8] {
        &self.mapping.as_ref().map_or(&self.buffer[..], Mapping::bytes)[self.consumed..]
    }

    /// At most `limit` of the available bytes.
    pub fn peek(&self, limit: usize) -> &[u8] {
        let available = self.available();
        &available[..limit.min(available.len())]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Replaces the consumed window with the next. The old one is released, so memory stays flat.
    pub fn load(&mut self) -> Result<(), FileError> {
        self.release()?;
        // Windows end at multiples of their size, even if that has changed on the way.
        let window = self.access.window as u64;
        let length = (self.size() - self.loaded).min(window - self.loaded % window) as usize;
        if !(self.access.guard.is_some() && Mapping::reads_ahead()) {
            self.request_read_ahead(length);
        }
        if let Some(guard) = self.access.guard.as_ref().filter(|_| length > 0) {
            self.mapping = Mapping::new(guard, &self.file, self.loaded, length, !self.shared);
        }
        if self.mapping.is_none() {
            self.read(length)?;
        }
        self.loaded += length as u64;
        Ok(())
    }

    /// Succeeds only if all that was read belongs to one version of the file.
    pub fn close(mut self) -> Result<(), FileError> {
        self.release()?;
        self.require_unchanged()
    }

    /// Drops the current window, and fails if a mapped page of it could not be read.
    fn release(&mut self) -> Result<(), FileError> {
        self.consumed = 0;
        self.buffer.clear();
        if self.mapping.take().is_some_and(|mapping| mapping.faulted()) {
            self.require_unchanged()?;
            return Err(FileError::from_errno(libc::EIO));
        }
        Ok(())
    }

    fn request_read_ahead(&mut self, length: usize) {
        let needed = self.loaded + length as u64;
        if needed < self.size() && self.read_ahead_end < self.size().min(needed + READ_AHEAD_BYTES)
        {
            let until = self.size().min(needed + 2 * READ_AHEAD_BYTES);
            sys::read_ahead(&self.file, self.read_ahead_end..until);
            self.read_ahead_end = until;
        }
    }

    fn read(&mut self, length: usize) -> Result<(), FileError> {
        // The last read asks for one extra byte, to detect a file that is longer than its stated
        // size.
        let last = self.loaded + length as u64 == self.size();
        let wanted = length + usize::from(last);
        if self.buffer.capacity() != wanted {
            self.buffer = Vec::new();
            self.buffer.try_reserve_exact(wanted)?;
        }
        loop {
            let offset = self.loaded + self.buffer.len() as u64;
            let space = rustix::buffer::spare_capacity(&mut self.buffer);
            match rustix::io::pread(&self.file, space, offset) {
                Ok(count) if count == 0 || self.buffer.len() >= length => break,
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(std::io::Error::from(errno).into()),
            }
        }
        if self.buffer.len() == length { Ok(()) } else { Err(FileError::Changed) }
    }

    fn require_unchanged(&self) -> Result<(), FileError> {
        let unchanged = Stamp::of(&self.file.metadata()?) == self.opened;
        if unchanged { Ok(()) } else { Err(FileError::Changed) }
    }
}

impl Tail for Source {
    fn size(&self) -> u64 {
        self.opened.size
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        Ok(self.read_at(self.size() - count as u64, count)?.unwrap_or_default())
    }

    fn read_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(count)?;
        bytes.resize(count, 0);
        if let Err(error) = self.file.read_exact_at(&mut bytes, offset) {
            self.require_unchanged()?;
            return Err(FileError::from(error).into());
        }
        Ok(Some(bytes))
    }
}
