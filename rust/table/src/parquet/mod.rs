//! Records as a flat Parquet table, a column for each key, with the header in the file's metadata.
//! [`pages`] reads the flat columns of other Parquet files.

mod guard;
pub mod pages;
mod read;
mod write;

pub use bytes::Bytes;
pub use read::read;
pub use write::write;

/// The metadata key under which the header lies, as JSON.
pub const HEADER_KEY: &str = "shardflow.manifest";

/// Fields whose values are always strings, and are stored bare. The others hold JSON text.
const BARE_FIELDS: [&str; 3] = ["media_type", "compression", "schema_id"];
