//! Holds a manifest's records as columns, so that a million records need no Python objects.
//!
//! A [`Table`] has typed columns for a record's path, size, row count and digests. Every other key
//! is a [`Field`] of JSON values, whose meaning is left to the Python layer.

mod columns;
mod compare;
mod compression;
pub mod json;
mod load;
pub mod parquet;
pub mod plan;
mod query;
mod table;
mod totals;

pub use columns::{Field, FieldBuilder, Numbers, Texts};
pub use compare::Comparison;
pub use compression::{Compression, compress, decompress};
pub use load::LoadError;
pub use table::{Key, Table, TableBuilder};
pub use totals::Totals;
