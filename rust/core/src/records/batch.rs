//! The batches of records that the splitters fill and a reader returns.

use std::ops::Range;

/// The bytes that are read, and split into records, at a time. A chunk is small enough to stay in
/// the CPU's cache between being counted and being split.
pub const CHUNK_BYTES: usize = 256 << 10;

/// One row of CSV or TSV.
pub type Cells = Vec<Vec<u8>>;

/// The records of one batch.
#[derive(Default)]
pub struct Records {
    /// The range of each record in the batch's text.
    pub spans: Vec<Range<usize>>,
    /// The rows of CSV or TSV, which are returned as cells instead of spans.
    pub rows: Vec<Cells>,
    /// The line on which each record begins, counted from 1.
    pub lines: Vec<u64>,
}

/// What one call of [`Reader::next`](crate::Reader::next) gives.
pub enum Batch<'a> {
    /// At least one record, and the text that holds them.
    Records(&'a [u8], Records),
    /// A cell of a TSV begins with a quote. Call `set_quotes_are_text` before reading on.
    NeedsQuoting,
    /// The shard has no more records.
    End,
}
