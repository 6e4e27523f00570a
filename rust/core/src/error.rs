//! The errors that stop a file from being read. Damage in a readable file is a `Problem` instead.

use std::collections::TryReserveError;
use std::sync::Arc;
use std::{fmt, io};

use crate::problem::Problem;

/// An error that concerns one path and does not stop the rest of a batch.
#[derive(Clone, Debug)]
pub enum FileError {
    /// An error from the operating system.
    Os(Arc<io::Error>),
    /// The file was written to, cut or extended meanwhile, so a digest might mix two versions.
    Changed,
    /// An object changed in a way that reading it from its start may get past.
    Replaced,
    /// An error that the caller's `Store` or `Observer` gave, which only the caller can interpret.
    Caller(Arc<dyn std::error::Error + Send + Sync>),
    /// A FIFO, socket or device, which might never end.
    NotRegular,
    /// A link whose target is missing.
    DanglingLink,
    /// A folder whose links reach the same place by too many different paths.
    TooManyLinkPaths,
    /// The file that the caller asked to leave unread.
    Excluded,
}

impl FileError {
    pub(crate) fn from_errno(errno: i32) -> Self {
        io::Error::from_raw_os_error(errno).into()
    }

    /// Whether memory or descriptors ran out, which says nothing about the file.
    pub fn is_shortage(&self) -> bool {
        matches!(self.errno(), libc::ENOMEM | libc::EMFILE | libc::ENFILE)
    }

    /// The `errno` of this error, or the one that is nearest in meaning.
    pub fn errno(&self) -> i32 {
        match self {
            FileError::Os(error) => error.raw_os_error().unwrap_or(libc::EINVAL),
            FileError::DanglingLink => libc::ENOENT,
            FileError::TooManyLinkPaths => libc::ELOOP,
            FileError::Changed | FileError::Replaced | FileError::Caller(_) => libc::EIO,
            FileError::Excluded => libc::EEXIST,
            FileError::NotRegular => libc::EINVAL,
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        FileError::Os(Arc::new(error))
    }
}

impl From<TryReserveError> for FileError {
    fn from(_: TryReserveError) -> Self {
        FileError::from_errno(libc::ENOMEM)
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileError::Os(error) => {
                let text = error.to_string();
                out.write_str(text.split(" (os error").next().unwrap_or(&text))
            }
            FileError::Changed | FileError::Replaced => out.write_str("changed while reading"),
            FileError::Caller(error) => error.fmt(out),
            FileError::TooManyLinkPaths => out.write_str(
                "its folders link to each other, so the same files would be listed many times \
                over; remove or exclude the links, which `find -type l -xtype d` lists",
            ),
            FileError::Excluded => out.write_str("left out"),
            FileError::NotRegular => out.write_str("not a regular file"),
            FileError::DanglingLink => out.write_str("a link whose target is missing"),
        }
    }
}

impl std::error::Error for FileError {}

/// Why a shard has no count.
#[derive(Clone, Debug)]
pub enum Failure {
    /// It is damaged.
    Problem(Problem),
    /// It could not be read.
    File(FileError),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Failure::Problem(problem)
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Failure::File(error)
    }
}

impl From<TryReserveError> for Failure {
    fn from(error: TryReserveError) -> Self {
        Failure::File(error.into())
    }
}

impl Failure {
    pub(crate) fn out_of_memory() -> Self {
        FileError::from_errno(libc::ENOMEM).into()
    }
}

/// Copies bytes whose length comes from a file. Unlike `to_vec`, it returns an error instead of
/// aborting when memory runs out.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>, TryReserveError> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Fails unless this many bytes can be allocated now. Call it before work that makes many small
/// allocations, which would abort on failure.
pub(crate) fn require_memory(bytes: usize) -> Result<(), TryReserveError> {
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(bytes)?;
    std::hint::black_box(trial);
    Ok(())
}
