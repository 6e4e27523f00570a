//! Stores records as a flat Parquet table, with a column for each key and the header in the file's
//! metadata. [`pages`] reads the flat columns of other Parquet files.

mod guard;
pub mod pages;
mod read;
mod write;

pub use bytes::Bytes;
pub use read::read;
pub use write::write;

/// The key of the file's metadata that holds the manifest's header, as JSON.
pub const HEADER_KEY: &str = "shardflow.manifest";

/// The fields whose values are always strings, and are stored unquoted. Others hold JSON text.
const BARE_FIELDS: [&str; 3] = ["media_type", "compression", "schema_id"];
