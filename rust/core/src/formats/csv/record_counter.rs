//! Counts CSV records 64 bytes at a time, using bit masks with one bit for each byte.

use serde::{Deserialize, Serialize};

use crate::simd::{BlockVisitor, Classes, visit_blocks};

/// The counts for a whole file.
pub struct Totals {
    pub records: u64,
    /// The number of records that hold nothing but delimiters.
    pub delimiter_only: u64,
    pub ends_in_quotes: bool,
    /// Whether the count could differ because quoting is invalid.
    pub ambiguous_quoting: bool,
    /// Whether the quoting was invalid, so that lines were counted instead.
    pub quotes_are_text: bool,
    pub last_byte: u8,
    /// The number of delimiters outside quotes. None if quotes turned out to be plain text.
    pub delimiters: Option<u64>,
    /// The number of delimiters in the last record, if no line break ends it.
    pub unterminated: Option<u64>,
}

/// Counts the records of input that arrives in pieces.
#[derive(Serialize, Deserialize)]
pub struct RecordCounter {
    delimiter: u8,
    /// Bytes that do not yet fill a block.
    partial: Vec<u8>,
    last_byte: u8,
    state: State,
}

/// The state between blocks. Each `after_` field is 0 or 1, and describes the previous byte.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct State {
    /// All ones if the next block begins inside quotes, and otherwise zero.
    quoted: u64,
    /// After a delimiter, line break or closing quote.
    after_boundary: u64,
    after_closing_quote: u64,
    after_record: u64,
    after_only_delimiters: u64,
    records: u64,
    delimiter_only: u64,
    delimiters: u64,
    delimiters_in_ended_records: u64,
    /// Not zero if text has followed a closing quote.
    bad_quoting: u64,
    unquoted: Option<Unquoted>,
}

/// The count to fall back on if quotes prove to be plain text.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Unquoted {
    after_break: u64,
    lines: u64,
    /// Not zero if a quoted cell has been closed.
    closed: u64,
}

impl RecordCounter {
    /// With `quotes_may_be_text`, a file whose quoting is invalid is counted by its lines.
    pub fn new(delimiter: u8, quotes_may_be_text: bool) -> RecordCounter {
        let unquoted =
            quotes_may_be_text.then_some(Unquoted { after_break: 1, ..Unquoted::default() });
        let state = State { after_boundary: 1, after_record: 1, unquoted, ..State::default() };
        RecordCounter { delimiter, partial: Vec::new(), last_byte: b'\n', state }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        self.last_byte = bytes.last().copied().unwrap_or(self.last_byte);
        if !self.partial.is_empty() {
            let (first, rest) = bytes.split_at(bytes.len().min(64 - self.partial.len()));
            self.partial.extend_from_slice(first);
            if self.partial.len() < 64 {
                return;
            }
            self.state = visit_blocks(self.partial.as_chunks().0, self.delimiter, self.state);
            bytes = rest;
        }
        let (blocks, rest) = bytes.as_chunks();
        self.state = visit_blocks(blocks, self.delimiter, self.state);
        rest.clone_into(&mut self.partial);
    }

    pub fn finish(mut self) -> Totals {
        // The last block is padded with delimiters, which end no record and may follow a quote.
        let filler = 64 - self.partial.len() as u64;
        self.partial.resize(64, self.delimiter);
        let state = visit_blocks(self.partial.as_chunks().0, self.delimiter, self.state);

        let unterminated = !matches!(self.last_byte, b'\n' | b'\r');
        let (ends_in_quotes, bad_quoting) = (state.quoted != 0, state.bad_quoting != 0);
        let delimiters = (!ends_in_quotes).then(|| state.delimiters - filler);
        let totals = Totals {
            records: state.records + u64::from(unterminated),
            delimiter_only: state.delimiter_only
                + (u64::from(unterminated) & state.after_only_delimiters),
            ends_in_quotes,
            ambiguous_quoting: bad_quoting,
            quotes_are_text: false,
            last_byte: self.last_byte,
            delimiters,
            unterminated: delimiters
                .filter(|_| unterminated)
                .map(|n| n - state.delimiters_in_ended_records),
        };
        let Some(unquoted) = state.unquoted else { return totals };
        // If cells were quoted correctly up to an abrupt end, the file was truncated.
        let truncated = unterminated && unquoted.closed != 0;
        if !(bad_quoting || ends_in_quotes && !truncated) {
            return totals;
        }
        let records = unquoted.lines + u64::from(unterminated);
        Totals {
            records,
            ends_in_quotes: false,
            ambiguous_quoting: records != totals.records,
            quotes_are_text: true,
            delimiters: None,
            unterminated: None,
            ..totals
        }
    }
}

impl BlockVisitor for State {
    #[inline(always)]
    fn visit(&mut self, classes: Classes) {
        let Classes { mut quotes, delimiters, breaks, odd_quotes } = classes;
        // Set from an opening quote up to its closing one. A doubled quote closes and reopens.
        let mut inside = odd_quotes ^ self.quoted;
        let boundaries = loop {
            let boundaries = (delimiters | breaks | quotes) & !inside;
            let stray = quotes & inside & !(boundaries << 1 | self.after_boundary);
            if stray == 0 {
                break boundaries;
            }
            // A quote in the middle of a cell is text, which inverts `inside` for all later bytes.
            let first = stray & stray.wrapping_neg();
            quotes ^= first;
            inside ^= first.wrapping_neg();
        };
        self.quoted = (inside >> 63).wrapping_neg();
        self.after_boundary = boundaries >> 63;

        let closing = quotes & !inside;
        self.bad_quoting |= (closing << 1 | self.after_closing_quote) & !(boundaries | quotes);
        self.after_closing_quote = closing >> 63;
        if let Some(text) = &mut self.unquoted {
            text.lines += u64::from((breaks & !(breaks << 1 | text.after_break)).count_ones());
            text.after_break = breaks >> 63;
            text.closed |= closing;
        }

        let (ends, delimiters) = (breaks & !inside, delimiters & !inside);
        let starts = ends << 1 | self.after_record;
        self.records += u64::from((ends & !starts).count_ones());
        self.after_record = ends >> 63;

        let run_starts = starts & delimiters | self.after_only_delimiters;
        if run_starts != 0 {
            // Adding one at the start of a run of delimiters carries to the byte after the run.
            let (carried, ran_on) = delimiters.overflowing_add(run_starts);
            self.delimiter_only += u64::from((carried & ends).count_ones());
            self.after_only_delimiters = u64::from(ran_on);
        }

        let before_last_end = delimiters.wrapping_shl(ends.leading_zeros()).count_ones();
        self.delimiters_in_ended_records = std::hint::select_unpredictable(
            ends == 0,
            self.delimiters_in_ended_records,
            self.delimiters + u64::from(before_last_end),
        );
        self.delimiters += u64::from(delimiters.count_ones());
    }
}
