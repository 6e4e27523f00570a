//! Stores records as a flat Parquet table, with a column for each key and the header in the file's
//! metadata. [`pages`] reads the flat columns of other Parquet files.

mod guard;
pub mod pages;
mod read;
mod write;

pub use bytes::Bytes;
pub use read::read;
pub use write::write;
