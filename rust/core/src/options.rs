//! The options that say how a shard's content is examined.

/// How thoroughly a shard's content is examined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the name and the first bytes are examined, and nothing is decoded.
    Surface,
    /// Rows are counted, and the structure that holds them is checked.
    Rows,
    /// As for `Rows`, and every line of JSON must also parse.
    Deep,
}

/// What to find out about a shard besides its digest.
#[derive(Clone, Copy, Debug)]
pub struct ReadOptions {
    /// How thoroughly to examine the content.
    pub depth: Depth,
    /// Whether CSV and TSV files begin with a header.
    pub header: bool,
}
