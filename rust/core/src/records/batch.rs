//! What the splitters fill and a reader returns: batches of records, and errors.

use std::io;
use std::ops::Range;

use crate::error::Failure;

/// The bytes that are read, and split into records, at a time. A chunk is small enough to stay in
/// the CPU's cache between being counted and being split.
pub const CHUNK_BYTES: usize = 256 << 10;

/// Where `cat` has joined files, one of these may begin a line.
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One row of CSV or TSV.
pub type Cells = Vec<Vec<u8>>;

/// The records of one batch.
#[derive(Default)]
pub struct Records {
    /// The range of each record in the batch's text.
    pub spans: Vec<Range<usize>>,
    /// The rows of CSV or TSV, which are returned as cells instead of spans. A bad row is returned
    /// as what is wrong with it.
    pub rows: Vec<Result<Cells, String>>,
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

/// Why reading stopped.
pub enum ReadError {
    /// The shard is damaged, or there is no memory to read it with.
    Failure(Failure),
    /// It could be read in more than one way. The text names the option that settles it.
    Ambiguous(String),
    /// Its source failed.
    Io(io::Error),
}

impl<T: Into<Failure>> From<T> for ReadError {
    fn from(failure: T) -> Self {
        ReadError::Failure(failure.into())
    }
}
