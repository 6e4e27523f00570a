//! The limits and errors of loading a manifest, which all its formats share.

/// The most records that are read from a file.
pub const MAX_RECORDS: usize = 50_000_000;

/// The most distinct keys that a table's records may have, since each key takes a whole column.
pub const MAX_FIELDS: usize = 256;

/// Why a manifest could not be loaded.
pub enum LoadError {
    /// The file is damaged or is not a manifest. The text explains why, in words for a user.
    Invalid(String),
    /// Memory or threads ran out.
    System(std::io::Error),
}
