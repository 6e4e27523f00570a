//! The options that say how a shard's content is examined.

use std::sync::Arc;

pub use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

/// How thoroughly a shard's content is examined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the name and the first bytes are examined, and nothing is decoded.
    Surface,
    /// Rows are counted, and the structure that holds them is checked.
    Rows,
    /// As for `Rows`, and the rows themselves must parse, or match their checksums.
    Deep,
}

/// What to find out about a shard besides its digest.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// How thoroughly to examine the content.
    pub depth: Depth,
    /// What the user has said of the files.
    pub format: FormatOptions,
}

/// What a file's bytes cannot tell. Whatever is None is inferred, or else the file gets no count.
#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    /// The layout of CSV and TSV.
    pub table: TableOptions,
    /// The encoding of text that has no byte order mark. The default is UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// The member that holds the rows of a `.json` file of one object, or [`WHOLE_OBJECT`].
    pub field: Option<Arc<str>>,
    /// The type of the tokens in files that have no header.
    pub tokens: Option<NumberType>,
}

/// The `field` which says that the object itself is the row.
pub const WHOLE_OBJECT: &str = ".";

/// The layout of CSV and TSV.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TableOptions {
    /// The byte between cells.
    pub delimiter: Option<u8>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The number of lines above the table.
    pub skip_rows: Option<usize>,
    /// How a quote is written inside a cell.
    pub quoting: Option<Quoting>,
}

/// What the quotes in a table mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quoting {
    /// They enclose cells, inside which a quote is written twice.
    Doubled,
    /// As for `Doubled`, but this byte also makes the quote after it text.
    Escaped(u8),
    /// They are ordinary characters.
    Text,
}

/// The type of the numbers in an array, as NumPy names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum NumberType {
    Uint8,
    Int8,
    Uint16,
    Int16,
    Uint32,
    Int32,
    Int64,
    Float32,
    Float64,
}

impl NumberType {
    /// The bytes that one number takes.
    pub(crate) fn size(self) -> u64 {
        use NumberType::*;
        match self {
            Uint8 | Int8 => 1,
            Uint16 | Int16 => 2,
            Uint32 | Int32 | Float32 => 4,
            Int64 | Float64 => 8,
        }
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
