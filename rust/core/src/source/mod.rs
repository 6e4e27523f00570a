//! Reads one file from start to end, a window at a time.
//!
//! What the page cache holds is mapped, or copied if it is small. The rest is read past the cache,
//! by the threads of `pool`, so that a scan evicts nothing and never waits for just one file.

mod input;
mod method;
mod pool;
mod stream;

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::error::{Failure, FileError};
use crate::formats::Tail;
use crate::stamp::{Stamp, require_regular};
use crate::sys::{self, Buffer, FaultGuard, Mapping};
use crate::task::lock;
pub(crate) use input::Input;
pub use method::{ReadMethod, read_method};
pub(crate) use pool::ReadPool;
use stream::{DirectStream, Next};

/// How files are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoMode {
    /// On local disks, map what is cached and read the rest past the cache. Elsewhere, `Read`.
    #[default]
    Auto,
    /// Read past the page cache, where the file system allows it.
    Direct,
    /// Map every file that can be mapped.
    Mmap,
    /// Read through the page cache.
    Read,
}

/// Below this, setting up and tearing down a mapping costs more than a copy, and handing a read to
/// another thread costs more than the read.
pub(crate) const MIN_LARGE_BYTES: u64 = 256 << 10;
/// How far ahead to ask the kernel to read. It is long enough that a disk which seeks between files
/// still spends most of its time reading.
const READ_AHEAD_BYTES: u64 = 4 << 20;

/// How one file is to be read.
pub(crate) struct Access {
    /// Present if the file is to be mapped.
    pub guard: Option<Arc<FaultGuard>>,
    /// The bytes mapped or read at a time: a multiple of the page size.
    pub window: usize,
    pub cold: Cold,
}

/// What to do about the bytes that the page cache lacks.
pub(crate) enum Cold {
    /// Read them into it.
    Cache,
    /// Read them into it, and drop them again. This suits small files.
    Evict,
    /// Read them past it.
    Bypass(Arc<ReadPool>),
    /// Read all the bytes past it, without looking.
    Always(Arc<ReadPool>),
}

/// The bytes that were loaded last.
enum Window {
    /// The buffer may be longer than the bytes.
    Copied(Vec<u8>, usize),
    Mapped(Mapping),
    Direct(Buffer, usize),
}

/// An open file and its current window.
pub(crate) struct Source {
    file: Arc<File>,
    /// The file's stamp when it was opened.
    opened: Stamp,
    device: u64,
    /// Declared before `access`, whose guard must outlive it.
    window: Window,
    access: Access,
    /// The mutex only lets threads share the window.
    stream: Option<Box<Mutex<DirectStream>>>,
    /// Whether a small file was found not to be cached.
    missed: bool,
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
            Err(error) if error.kind() == ErrorKind::WouldBlock => File::open(path)?,
            opened => opened?,
        };
        let metadata = require_regular(file.metadata()?)?;
        let (opened, device) = (Stamp::of(&metadata), metadata.dev());
        let file = Arc::new(file);
        let stream = match &access.cold {
            Cold::Bypass(pool) | Cold::Always(pool) => {
                let is_forced = matches!(access.cold, Cold::Always(_));
                let stream =
                    DirectStream::new(pool.clone(), path, file.clone(), opened.size, is_forced);
                Some(Box::new(Mutex::new(stream)))
            }
            Cold::Cache | Cold::Evict => None,
        };
        Ok(Source {
            file,
            opened,
            device,
            window: Window::Copied(Vec::new(), 0),
            access,
            stream,
            missed: false,
            consumed: 0,
            loaded: 0,
            read_ahead_end: 0,
            shared: false,
        })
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

    fn stream(&mut self) -> Option<&mut DirectStream> {
        Some(self.stream.as_mut()?.get_mut().unwrap_or_else(PoisonError::into_inner))
    }

    /// Drops the current window, and fails if a mapped page of it could not be read.
    fn release(&mut self) -> Result<(), FileError> {
        self.consumed = 0;
        if let Window::Copied(_, length) = &mut self.window {
            *length = 0;
            return Ok(());
        }
        let old = std::mem::replace(&mut self.window, Window::Copied(Vec::new(), 0));
        if matches!(old, Window::Mapped(mapping) if mapping.faulted()) {
            self.require_unchanged()?;
            return Err(FileError::from_errno(libc::EIO));
        }
        Ok(())
    }

    fn load_from_cache(&mut self, length: usize) -> Result<bool, FileError> {
        let is_mapped = self.access.guard.is_some();
        if matches!(self.access.cold, Cold::Cache) && !(is_mapped && Mapping::reads_ahead()) {
            self.request_read_ahead(length);
        }
        if let Some(guard) = self.access.guard.as_ref().filter(|_| length > 0)
            && let Some(mapping) =
                Mapping::new(guard, &self.file, self.loaded, length, !self.shared)
        {
            self.window = Window::Mapped(mapping);
            return Ok(true);
        }
        self.read(length)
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

    /// Returns false if the kernel has only just begun to fetch the bytes. The next call waits.
    fn read(&mut self, length: usize) -> Result<bool, FileError> {
        // The last read asks for one extra byte, to detect a file that is longer than its stated
        // size.
        let wanted = length + usize::from(self.loaded + length as u64 == self.size());
        let Window::Copied(buffer, loaded) = &mut self.window else { unreachable!("released") };
        buffer.try_reserve_exact(wanted.saturating_sub(buffer.len()))?;
        buffer.resize(wanted, 0);
        let mut count = 0;
        if matches!(self.access.cold, Cold::Evict) && !self.missed {
            match sys::read_if_cached(&self.file, buffer, self.loaded) {
                Ok(cached) => count = cached,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.missed = true;
                    return Ok(false);
                }
                Err(_) => {}
            }
        }
        while count < length.max(1) {
            match self.file.read_at(&mut buffer[count..], self.loaded + count as u64) {
                Ok(0) => break,
                Ok(more) => count += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        *loaded = length;
        if count == length { Ok(true) } else { Err(FileError::Changed) }
    }

    fn require_unchanged(&self) -> Result<(), FileError> {
        let unchanged = Stamp::of(&self.file.metadata()?) == self.opened;
        if unchanged { Ok(()) } else { Err(FileError::Changed) }
    }
}

impl Input for Source {
    fn first(&self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
    }

    fn skip_to(&mut self, offset: u64) {
        (self.loaded, self.read_ahead_end) = (offset, offset);
    }

    fn share(&mut self, window: usize) {
        (self.access.window, self.shared) = (window, true);
    }

    fn remaining(&self) -> u64 {
        self.size() - self.loaded + self.available().len() as u64
    }

    fn available(&self) -> &[u8] {
        &self.window.bytes()[self.consumed..]
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    fn load(&mut self, timeout: Duration) -> Result<bool, FileError> {
        self.release()?;
        // Windows end at multiples of their size, even if that has changed on the way.
        let (offset, window) = (self.loaded, self.access.window as u64);
        let length = (self.size() - offset).min(window - offset % window) as usize;
        match self.stream().map(|stream| stream.next(offset, window, timeout)).transpose()? {
            Some(Next::Waiting) => return Ok(false),
            Some(Next::Arrived(buffer, count)) => self.window = Window::Direct(buffer, count),
            Some(Next::Cached) | None if !self.load_from_cache(length)? => return Ok(false),
            Some(Next::Cached) | None => {}
        }
        self.loaded += self.window.bytes().len() as u64;
        Ok(true)
    }

    fn ticket(&mut self) -> Option<u64> {
        self.stream()?.ticket()
    }

    fn close(&mut self) -> Result<(), FileError> {
        self.release()?;
        if self.missed {
            sys::drop_cached(&self.file, 0, 0);
        }
        self.require_unchanged()
    }
}

impl Window {
    fn bytes(&self) -> &[u8] {
        match self {
            Window::Copied(buffer, length) => &buffer[..*length],
            Window::Mapped(mapping) => mapping.bytes(),
            Window::Direct(buffer, length) => &buffer[..*length],
        }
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
        // A footer is usually in the last window. On the disk it would wait behind long reads.
        let window = self.window.bytes();
        let start = offset.checked_sub(self.loaded - window.len() as u64).map(|at| at as usize);
        if let Some(held) = start.and_then(|start| window.get(start..)?.get(..count)) {
            bytes.extend_from_slice(held);
            return Ok(Some(bytes));
        }
        bytes.resize(count, 0);
        if let Err(error) = self.file.read_exact_at(&mut bytes, offset) {
            self.require_unchanged()?;
            return Err(FileError::from(error).into());
        }
        if self.stream.as_ref().is_some_and(|stream| lock(stream).was_cold()) {
            // The kernel drops only whole runs of pages, which may begin before this read.
            let start = offset.saturating_sub(READ_AHEAD_BYTES);
            sys::drop_cached(&self.file, start, offset - start + count as u64);
        }
        Ok(Some(bytes))
    }
}
