//! Holds a manifest's records as columns, so that a million records need no Python objects.
//!
//! A [`Table`] has typed columns for a record's path, size, row count and digests. Every other key
//! is a [`Field`] of JSON values, whose meaning is left to the Python layer.

mod columns;
mod compare;
pub mod json;
mod packing;
pub mod parquet;
pub mod plan;
mod survey;
mod table;

pub use columns::{Field, FieldBuilder, Numbers, Texts};
pub use compare::Comparison;
pub use packing::{Packing, pack, unpack};
pub use survey::Totals;
pub use table::{Key, Table, TableBuilder};

/// The most records that are read from a file.
pub const MOST_RECORDS: usize = 50_000_000;

/// The most distinct keys that a table's records may have, since each key takes a whole column.
pub const MOST_FIELDS: usize = 256;

/// Says what is wrong with a manifest, in words for a user.
pub type Fault = String;

/// Why a manifest could not be loaded.
pub enum LoadError {
    /// The file is damaged, or is not a manifest.
    Fault(Fault),
    /// Memory or threads ran out.
    System(std::io::Error),
}
