//! The names in a Parquet manifest that the reader and the writer must agree on.

/// The key of the file's metadata that holds the manifest's header, as JSON.
pub const HEADER_KEY: &str = "shardflow.manifest";

/// The fields whose values are always strings, and are stored unquoted. Others hold JSON text.
pub const STRING_FIELDS: [&str; 3] = ["media_type", "compression", "schema_id"];
