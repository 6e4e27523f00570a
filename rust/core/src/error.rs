//! Why a file could not be read. What is wrong with a file that could is a `Problem`.

use std::{fmt, io};

/// A failure that concerns one path and leaves the rest of a batch alone.
#[derive(Debug)]
pub enum FileError {
    /// The system refused.
    Os(io::Error),
    /// The file was written to, cut or extended meanwhile, so a digest might mix two versions.
    Changed,
    /// A FIFO, socket or device, which might never end.
    NotRegular,
    /// A link whose target is missing.
    DanglingLink,
    /// The file that the caller asked to leave unread.
    Excluded,
}

impl FileError {
    pub(crate) fn from_errno(errno: i32) -> Self {
        FileError::Os(io::Error::from_raw_os_error(errno))
    }

    /// The system's number for this error, or the nearest in meaning.
    pub fn errno(&self) -> i32 {
        match self {
            FileError::Os(error) => error.raw_os_error().unwrap_or(libc::EINVAL),
            FileError::DanglingLink => libc::ENOENT,
            FileError::Changed => libc::EIO,
            FileError::Excluded => libc::EEXIST,
            FileError::NotRegular => libc::EINVAL,
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        FileError::Os(error)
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
            FileError::Excluded => out.write_str("left out"),
            FileError::NotRegular => out.write_str("not a regular file"),
            FileError::DanglingLink => out.write_str("a link whose target is missing"),
        }
    }
}

impl std::error::Error for FileError {}
