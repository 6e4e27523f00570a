//! A manifest's records as columns, so that a million cost no Python objects.
//!
//! A [`Table`] knows a record's path, size, rows and digests. Every other key is a [`Field`] of JSON
//! values, whose meaning is left to the Python layer.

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

/// The most keys that a table's records may have between them, as each is a column.
pub const MOST_FIELDS: usize = 256;

/// Why some bytes are no table, in words for a user.
pub type Fault = String;

/// Why a file gave no table.
pub enum LoadError {
    /// It is at fault.
    Fault(Fault),
    /// Memory or threads ran out.
    System(std::io::Error),
}
