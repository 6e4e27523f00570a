//! Counts delimited records 64 bytes at a time, with a bit for each byte.

use crate::simd::{BlockVisitor, Classes, visit_blocks};

/// The counts for a whole file.
pub struct Totals {
    pub records: u64,
    /// The records if quotes were plain text.
    pub lines: u64,
    /// Records with nothing in them but delimiters.
    pub hollow: u64,
    pub ends_in_quotes: bool,
    /// Whether text followed a closing quote.
    pub bad_quoting: bool,
    /// If no line break ends the last record: the delimiters before it, and those in it.
    pub unended: Option<(u64, u64)>,
}

pub struct Records {
    delimiter: u8,
    /// Bytes that do not yet fill a block.
    partial: Vec<u8>,
    last_byte: u8,
    state: State,
}

/// The `after_` fields are 0 or 1, and tell of the byte before the next block.
#[derive(Clone, Copy, Default)]
struct State {
    /// All ones inside quotes.
    quoted: u64,
    after_separator: u64,
    after_closing_quote: u64,
    after_record: u64,
    after_break: u64,
    after_only_delimiters: u64,
    records: u64,
    lines: u64,
    hollow: u64,
    bad_quoting: u64,
    delimiters: u64,
    delimiters_in_record: u64,
}

impl Records {
    pub fn new(delimiter: u8) -> Records {
        let state =
            State { after_separator: 1, after_record: 1, after_break: 1, ..State::default() };
        Records { delimiter, partial: Vec::new(), last_byte: b'\n', state }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        self.last_byte = bytes.last().copied().unwrap_or(self.last_byte);
        if !self.partial.is_empty() {
            let (first, rest) = bytes.split_at(bytes.len().min(64 - self.partial.len()));
            self.partial.extend_from_slice(first);
            if self.partial.len() < 64 {
                return;
            }
            visit_blocks(self.partial.as_chunks().0, self.delimiter, &mut self.state);
            bytes = rest;
        }
        let (blocks, rest) = bytes.as_chunks();
        visit_blocks(blocks, self.delimiter, &mut self.state);
        rest.clone_into(&mut self.partial);
    }

    pub fn finish(mut self) -> Totals {
        // Delimiters fill the last block: they end no record, and may follow a closing quote.
        let filler = 64 - self.partial.len() as u64;
        self.partial.resize(64, self.delimiter);
        visit_blocks(self.partial.as_chunks().0, self.delimiter, &mut self.state);

        let state = self.state;
        let unended = !matches!(self.last_byte, b'\n' | b'\r');
        let ends_in_quotes = state.quoted != 0;
        Totals {
            records: state.records + u64::from(unended),
            lines: state.lines + u64::from(unended),
            hollow: state.hollow + (u64::from(unended) & state.after_only_delimiters),
            ends_in_quotes,
            bad_quoting: state.bad_quoting != 0,
            unended: (unended && !ends_in_quotes).then(|| {
                (state.delimiters - state.delimiters_in_record, state.delimiters_in_record - filler)
            }),
        }
    }
}

impl BlockVisitor for State {
    #[inline(always)]
    fn visit(&mut self, classes: Classes) {
        let Classes { mut quotes, delimiters, breaks, odd_quotes } = classes;
        // Set from an opening quote up to its closing one. A doubled quote closes and reopens.
        let mut inside = odd_quotes ^ self.quoted;
        let (separators, closing) = loop {
            let (separators, closing) = ((delimiters | breaks) & !inside, quotes & !inside);
            let may_open =
                (separators | closing) << 1 | self.after_separator | self.after_closing_quote;
            let stray = quotes & inside & !may_open;
            if stray == 0 {
                break (separators, closing);
            }
            // The first quote in the middle of a field is text, which turns over all that follows.
            let first = stray & stray.wrapping_neg();
            quotes ^= first;
            inside ^= first.wrapping_neg();
        };
        self.bad_quoting |= (closing << 1 | self.after_closing_quote) & !(separators | quotes);

        let (ends, delimiters) = (breaks & !inside, delimiters & !inside);
        let starts = ends << 1 | self.after_record;
        self.records += u64::from((ends & !starts).count_ones());
        self.lines += u64::from((breaks & !(breaks << 1 | self.after_break)).count_ones());

        // Adding one at the start of a run of delimiters carries to the byte after the run.
        let run_starts = starts & delimiters | self.after_only_delimiters;
        let (carried, ran_on) = delimiters.overflowing_add(run_starts);
        self.hollow += u64::from((carried & ends).count_ones());

        let after_last_end = !(u64::MAX.unbounded_shr(ends.leading_zeros()));
        let earlier = if ends == 0 { self.delimiters_in_record } else { 0 };
        self.delimiters_in_record = earlier + u64::from((delimiters & after_last_end).count_ones());
        self.delimiters += u64::from(delimiters.count_ones());

        self.quoted = (inside >> 63).wrapping_neg();
        self.after_separator = separators >> 63;
        self.after_closing_quote = closing >> 63;
        self.after_record = ends >> 63;
        self.after_break = breaks >> 63;
        self.after_only_delimiters = u64::from(ran_on);
    }
}
