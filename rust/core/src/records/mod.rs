//! Splits a shard into its records, for pipelines.
//!
//! The bytes pass through the same decoders and counters as in a scan. Damage is therefore reported
//! in the same words, and a reader fails if it finds a different number of records than the
//! counter.

mod array;
mod batch;
mod block;
mod csv;
mod example;
mod lines;
mod splitter;

use std::io::{self, Read};
use std::path::Path;

use crate::content::{HEAD_BYTES, NameClaim, StreamDecoder};
use crate::error::Failure;
use crate::formats::{Count, FORMATS, Format, NO_COUNT, json};
use crate::options::FormatOptions;
use crate::problem::{Problem, ProblemKind};
use batch::CHUNK_BYTES;
pub use batch::{Batch, ReadError, Records};
pub use block::BlockSplitter;
pub use example::{Feature, parse_example};
use splitter::{Splitter, Start};

/// Bounds the memory for a file in which no record ever ends.
const MAX_RECORD_BYTES: usize = 1 << 30;
/// The bytes decoded between checks for Ctrl-C.
const INTERRUPT_CHECK_BYTES: usize = 4 << 20;
/// The most output of one decoding step: a block of legacy LZ4, converted from UTF-16 to UTF-8.
const MAX_STEP_BYTES: usize = 12 << 20;

/// Where a reader's bytes come from.
pub trait Input: Read {
    /// Fails if the reader should stop. It is also called between reads, because one read may
    /// decompress to gigabytes.
    fn check_interrupt(&mut self) -> io::Result<()>;
}

/// Reads one shard from its start, as records or as decoded bytes.
pub struct Reader<R> {
    source: R,
    input: Vec<u8>,
    input_used: usize,
    input_ended: bool,
    /// None once the whole input has been decoded.
    decoder: Option<StreamDecoder>,
    /// Decoded bytes, of which the first `text_used` have been consumed.
    text: Vec<u8>,
    text_used: usize,
    /// The blank lines that were dropped before there was a splitter.
    blank_lines: u64,
    /// The bytes decoded since the last check for Ctrl-C.
    unchecked: usize,
    options: FormatOptions,
    format: Option<&'static Format>,
    compression: Option<&'static str>,
    splitter: Option<Splitter>,
    /// The number of records returned or skipped so far.
    returned: u64,
    /// The counter's result, once the whole input has been decoded.
    count: Option<Result<Count, Failure>>,
}

impl<R: Input> Reader<R> {
    /// Reads enough to recognise the format. If `suffix` is that of a known format, it overrides
    /// the suffix of `name`.
    pub fn open(
        source: R,
        name: &Path,
        suffix: &str,
        options: FormatOptions,
    ) -> Result<Self, ReadError> {
        let mut claim = NameClaim::of(name, &options);
        if let Some(format) = FORMATS.iter().find(|format| format.suffixes.contains(&suffix)) {
            (claim.format, claim.is_shard_name) = (Some(*format), true);
        }
        let mut reader = Reader {
            source,
            input: Vec::new(),
            input_used: 0,
            input_ended: false,
            decoder: None,
            text: Vec::new(),
            text_used: 0,
            blank_lines: 0,
            unchecked: 0,
            options: options.clone(),
            format: None,
            compression: None,
            splitter: None,
            returned: 0,
            count: None,
        };
        reader.read_input(HEAD_BYTES)?;
        let decoder = StreamDecoder::new(claim, options, &reader.input)?;
        reader.compression = decoder.codec.map(|codec| codec.name);
        reader.decoder = Some(decoder);
        while reader.decoder.as_ref().is_some_and(|decoder| decoder.format().is_none()) {
            reader.decode_more()?;
        }
        Ok(reader)
    }

    /// The media type, or None if the file is not in a format that we count.
    pub fn media_type(&self) -> Option<&'static str> {
        self.format.map(|format| format.media_type)
    }

    /// The codec around the whole file.
    pub fn compression(&self) -> Option<&'static str> {
        self.compression
    }

    /// The names above a table's columns, once a record has been read.
    pub fn column_names(&self) -> &[Vec<u8>] {
        match &self.splitter {
            Some(Splitter::Csv(csv)) => &csv.names,
            _ => &[],
        }
    }

    /// Returns up to `limit` decoded bytes, for a format that the caller parses. The slice is empty
    /// only at the end.
    pub fn bytes(&mut self, limit: usize) -> Result<&[u8], ReadError> {
        self.fill(limit.min(CHUNK_BYTES))?;
        let start = self.text_used;
        self.text_used = self.text.len().min(start.saturating_add(limit));
        Ok(&self.text[start..self.text_used])
    }

    /// Reads to the end, and returns the number of records and the note that a scan would give. It
    /// fails if the file has no rows.
    pub fn finish(&mut self) -> Result<(u64, Option<String>), ReadError> {
        let count = self.read_count()?;
        let note = count.note.as_deref();
        match (count.rows, count.records) {
            (Some(rows), _) => Ok((rows, note.map(Into::into))),
            (None, Some(records)) => Ok((records, None)),
            (None, None) => {
                let why = note.map_or("it has no rows", |note| note.trim_start_matches(NO_COUNT));
                Err(ReadError::Ambiguous(why.into()))
            }
        }
    }

    /// Reads to the end to find out whether a TSV's quotes are ordinary characters. The answer is
    /// for [`Reader::set_quotes_are_text`] of another reader of the same file.
    pub fn quotes_are_text(&mut self) -> Result<bool, ReadError> {
        self.read_count().map(|count| count.quotes_are_text)
    }

    /// Answers [`Batch::NeedsQuoting`].
    pub fn set_quotes_are_text(&mut self, are_text: bool) {
        if let Some(Splitter::Csv(csv)) = &mut self.splitter {
            csv.set_quotes_are_text(are_text);
        }
    }

    /// Returns up to `limit` records of a text format.
    pub fn next(&mut self, limit: usize) -> Result<Batch<'_>, ReadError> {
        let (mut found, mut wanted) = (Records::default(), CHUNK_BYTES);
        loop {
            self.fill(wanted)?;
            if let (None, Some(format)) = (&self.splitter, self.format) {
                self.drop_blank_lines();
                let (text, blank_lines) = (&self.text[self.text_used..], self.blank_lines);
                let start = Start { text, ended: self.decoder.is_none(), blank_lines };
                self.splitter = splitter::choose(format, &self.options, start)?;
            }
            let (start, ended) = (self.text_used, self.decoder.is_none());
            let text = &self.text[start..];
            let used = match &mut self.splitter {
                Some(Splitter::Lines(lines)) => lines.split(text, ended, limit, &mut found),
                Some(Splitter::Array(array)) => array.split(text, limit, &mut found),
                Some(Splitter::Csv(csv)) => csv.split(text, ended, limit, &mut found)?,
                Some(Splitter::Whole(line)) if !text.is_empty() => {
                    found.spans.push(0..text.len());
                    found.lines.push(*line);
                    text.len()
                }
                Some(Splitter::Refused) => return self.finish().map(|_| Batch::End),
                Some(Splitter::Whole(_)) | None => 0,
            };
            self.text_used += used;
            self.returned += found.lines.len() as u64;
            if !found.lines.is_empty() {
                return Ok(Batch::Records(&self.text[start..], found));
            }
            if self.needs_quoting() {
                return Ok(Batch::NeedsQuoting);
            }
            if ended {
                return self.check_count().map(|()| Batch::End);
            }
            // Doubling keeps the search for the end of a long record linear.
            let left = text.len() - used;
            if left > MAX_RECORD_BYTES {
                let cause =
                    "a record, or the object around the records, is past the limit of 1 GiB";
                return Err(Problem::new(ProblemKind::Corrupt, cause, "check the format").into());
            }
            wanted = (2 * left).clamp(CHUNK_BYTES, MAX_RECORD_BYTES + 1);
        }
    }

    /// Skips `limit` records, or fewer at the end or at [`Batch::NeedsQuoting`]. Returns how many.
    pub fn skip(&mut self, limit: usize) -> Result<usize, ReadError> {
        let mut left = limit;
        while left > 0 {
            self.fill(CHUNK_BYTES / 2)?;
            if let Some(Splitter::Lines(lines)) = &mut self.splitter
                && let Some((used, count)) = lines.skip(&self.text[self.text_used..], left)
            {
                self.text_used += used;
                self.returned += count as u64;
                left -= count;
            } else if let Batch::Records(_, found) = self.next(left)? {
                left -= found.lines.len();
            } else {
                break;
            }
        }
        Ok(limit - left)
    }

    /// Whether [`Batch::NeedsQuoting`] is next.
    pub fn needs_quoting(&self) -> bool {
        matches!(&self.splitter, Some(Splitter::Csv(csv)) if csv.needs_quoting())
    }

    /// The problem that a scan would report. It is known only once the whole input is decoded.
    pub fn problem(&self) -> Option<&Problem> {
        match self.count.as_ref()? {
            Err(Failure::Problem(problem)) => Some(problem),
            _ => None,
        }
    }

    /// Whether the only problem is an invalid last line of JSON Lines. That line is returned like
    /// any other, because the caller's JSON parser will reject it.
    fn ends_in_bad_line(&self) -> bool {
        self.problem().is_some_and(|problem| problem.detail.contains(json::LAST_LINE))
    }

    /// Fails unless as many records were returned as the counter found.
    fn check_count(&mut self) -> Result<(), ReadError> {
        if self.ends_in_bad_line() {
            return Ok(());
        }
        let returned = self.returned;
        let (rows, _) = self.finish()?;
        if rows == returned {
            return Ok(());
        }
        let cause = format_args!("{returned} records were read, but {rows} counted");
        Err(Problem::new(ProblemKind::Corrupt, cause, "save the file with one kind of line ending")
            .into())
    }

    /// Reads to the end, and returns the counter's result.
    fn read_count(&mut self) -> Result<&Count, ReadError> {
        while !self.bytes(CHUNK_BYTES)?.is_empty() {}
        let count = self.count.as_ref().expect("all input has been decoded");
        count.as_ref().map_err(|failure| failure.clone().into())
    }

    /// Drops blank lines at the start of JSON, so that any number of them takes no memory.
    fn drop_blank_lines(&mut self) {
        if self.is(&json::LINES) || self.is(&json::DOCUMENT) {
            let text = &self.text[self.text_used..];
            let blank = &text[..json::first_non_space(text).unwrap_or(text.len())];
            self.blank_lines += memchr::memchr_iter(b'\n', blank).count() as u64;
            self.text_used += memchr::memrchr(b'\n', blank).map_or(0, |last| last + 1);
        }
    }

    fn is(&self, other: &Format) -> bool {
        self.format.is_some_and(|format| std::ptr::eq(format, other))
    }

    /// Decodes until `wanted` bytes are buffered or the input ends.
    fn fill(&mut self, wanted: usize) -> Result<(), ReadError> {
        if self.text.len() - self.text_used < wanted && self.decoder.is_some() {
            self.text.drain(..std::mem::take(&mut self.text_used));
            if wanted > CHUNK_BYTES {
                // If the buffer grew by doubling, it could take twice the limit on a record.
                self.text.try_reserve_exact(wanted + MAX_STEP_BYTES - self.text.len())?;
            }
            while self.text.len() < wanted && self.decoder.is_some() {
                self.decode_more()?;
            }
        }
        match &self.count {
            Some(Err(failure)) if !self.ends_in_bad_line() => Err(failure.clone().into()),
            _ => Ok(()),
        }
    }

    fn decode_more(&mut self) -> Result<(), ReadError> {
        if self.unchecked >= INTERRUPT_CHECK_BYTES {
            self.unchecked = 0;
            self.source.check_interrupt().map_err(ReadError::Io)?;
        }
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        let mut input = &self.input[self.input_used..];
        let before = self.text.len();
        let moved = decoder.step(&mut input, &mut self.text)?;
        self.unchecked += self.text.len() - before;
        self.input_used = self.input.len() - input.len();
        let ended = !moved && self.input_ended;
        if ended {
            decoder.drain(&mut self.text)?;
        }
        self.format = decoder.format().flatten();
        if ended {
            self.count = self.decoder.take().map(StreamDecoder::count);
        } else if !moved {
            self.read_input(1)?;
        }
        Ok(())
    }

    fn read_input(&mut self, min_bytes: usize) -> Result<(), ReadError> {
        self.input.resize(CHUNK_BYTES, 0);
        let mut filled = 0;
        while filled < min_bytes && !self.input_ended {
            let count = self.source.read(&mut self.input[filled..]).map_err(ReadError::Io)?;
            (filled, self.input_ended) = (filled + count, count == 0);
        }
        self.input.truncate(filled);
        self.input_used = 0;
        Ok(())
    }
}

/// The media type and compression that a name's suffixes indicate.
pub fn format_from_suffix(name: &Path) -> (Option<&'static str>, Option<&'static str>) {
    let claim = NameClaim::of(name, &FormatOptions::default());
    (claim.format.map(|format| format.media_type), claim.codec.map(|codec| codec.name))
}
