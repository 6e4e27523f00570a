//! Why a file could not be read. What is wrong with a file that could is a `Problem`.

use std::collections::TryReserveError;
use std::sync::Arc;
use std::{fmt, io};

use crate::problem::Problem;

/// A failure that concerns one path and leaves the rest of a batch alone.
#[derive(Clone, Debug)]
pub enum FileError {
    /// The system refused.
    Os(Arc<io::Error>),
    /// The file was written to, cut or extended meanwhile, so a digest might mix two versions.
    Changed,
    /// A FIFO, socket or device, which might never end.
    NotRegular,
    /// A link whose target is missing.
    DanglingLink,
    /// A folder under which links lead to the same place by too many paths.
    TangledLinks,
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

    /// The system's number for this error, or the nearest in meaning.
    pub fn errno(&self) -> i32 {
        match self {
            FileError::Os(error) => error.raw_os_error().unwrap_or(libc::EINVAL),
            FileError::DanglingLink => libc::ENOENT,
            FileError::TangledLinks => libc::ELOOP,
            FileError::Changed => libc::EIO,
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
            FileError::Changed => out.write_str("changed while reading"),
            FileError::TangledLinks => out.write_str(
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

/// Copies bytes whose length the file decides. `to_vec` would abort if there were no room.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>, TryReserveError> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Fails unless this much could be allocated now. For work made of many small allocations.
pub(crate) fn require_memory(bytes: usize) -> Result<(), TryReserveError> {
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(bytes)?;
    std::hint::black_box(trial);
    Ok(())
}
