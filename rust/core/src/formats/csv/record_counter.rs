//! Counts CSV records 64 bytes at a time, using bit masks with one bit for each byte.

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::formats::marks::Marker;
use crate::options::Quoting;
use crate::simd::{BlockVisitor, Classes, Marks, prefix_xor, visit_blocks};

/// The counts for a whole file.
pub struct Totals {
    pub tally: Tally,
    pub ends_in_quotes: bool,
    /// Whether text follows a closing quote.
    pub bad_quoting: bool,
    /// Whether a quote follows a backslash anywhere.
    pub may_be_escaped: bool,
    /// Whether the quoting was invalid, so that lines were counted instead.
    pub quotes_are_text: bool,
    /// Whether no line break ends the last record.
    pub unterminated: bool,
    pub marker: Marker,
}

/// Counts the records that are not empty, and notes those with too few or too many cells.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    /// The number of the first such record, counted from 1, and how many cells it has.
    pub first_ragged: Option<(u64, u64)>,
    /// The cells that a record may have.
    least_cells: u64,
    most_cells: u64,
    /// The delimiters of the unfinished record.
    delimiters: u64,
    /// Not zero if the unfinished record has more than delimiters and white space.
    content: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, mut ends: u64, mut delimiters: u64, mut content: u64) {
        // The LF of a CRLF would end only an empty record.
        ends &= !(ends << 1);
        while ends != 0 {
            let record = ends ^ (ends - 1);
            self.delimiters += u64::from((delimiters & record).count_ones());
            self.content |= content & record;
            self.end_record();
            (ends, delimiters, content) = (ends & !record, delimiters & !record, content & !record);
        }
        self.delimiters += u64::from(delimiters.count_ones());
        self.content |= content;
    }

    #[inline(always)]
    fn end_record(&mut self) {
        let cells = std::mem::take(&mut self.delimiters) + 1;
        if std::mem::take(&mut self.content) != 0 {
            self.records += 1;
            if !(self.least_cells..=self.most_cells).contains(&cells) {
                self.first_ragged.get_or_insert((self.records, cells));
            }
        }
    }
}

/// Counts the records of input that arrives in pieces.
#[derive(Serialize, Deserialize)]
pub struct RecordCounter {
    delimiter: u8,
    escape: u8,
    /// Bytes that do not yet fill a block.
    partial: Vec<u8>,
    state: State,
    /// The offset of the next block in the file.
    position: u64,
    /// One for `tally`, and one for `unquoted`.
    #[serde(skip)]
    markers: [Marker; 2],
    header_rows: u64,
}

/// Counts as `State` does, and keeps a block's ends of records, with quotes and without.
struct EndFinder {
    state: State,
    ends: [u64; 2],
}

/// The state between blocks. Each `after_` field is 0 or 1, and describes the previous byte.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct State {
    /// All ones, unless quotes are text.
    quote_mask: u64,
    has_escapes: bool,
    is_padded: bool,
    /// All ones if the next block begins inside quotes, and otherwise zero.
    quoted: u64,
    /// After a delimiter or its padding, a line break or a closing quote.
    after_boundary: u64,
    after_closing_quote: u64,
    after_delimiter: u64,
    after_escape: u64,
    /// Each of these three is not zero once such a quote has been seen.
    closed: u64,
    bad_quoting: u64,
    escaped_quotes: u64,
    tally: Tally,
    /// The count to fall back on if quotes prove to be plain text.
    unquoted: Option<Tally>,
}

impl RecordCounter {
    /// With a `spacing`, it also marks rows.
    pub fn new(layout: &Layout, spacing: Option<u64>) -> RecordCounter {
        let (least_cells, most_cells) = (layout.least_cells as u64, layout.most_cells as u64);
        let tally = Tally { least_cells, most_cells, ..Tally::default() };
        let escape =
            if let Quoting::Escaped(escape) = layout.syntax.quoting { Some(escape) } else { None };
        let state = State {
            quote_mask: if layout.syntax.quoting == Quoting::Text { 0 } else { u64::MAX },
            has_escapes: escape.is_some(),
            is_padded: layout.syntax.pads_after,
            after_boundary: 1,
            tally,
            unquoted: layout.quotes_may_be_text.then_some(tally),
            ..State::default()
        };
        let (delimiter, escape) = (layout.syntax.delimiter, escape.unwrap_or(b'\\'));
        let (position, header_rows) = (layout.start as u64, layout.header.is_some().into());
        let markers = [true, layout.quotes_may_be_text].map(|is_used| {
            let mut marker = spacing.filter(|_| is_used).map_or_else(Marker::default, Marker::new);
            marker.offer(0, position);
            marker
        });
        let partial = Vec::new();
        RecordCounter { delimiter, escape, partial, state, position, markers, header_rows }
    }

    fn count(&mut self, mut blocks: &[[u8; 64]]) {
        while !blocks.is_empty() {
            let next = self.markers[0].next.min(self.markers[1].next);
            let early = next.saturating_sub(self.position).div_ceil(64).min(blocks.len() as u64);
            let part;
            (part, blocks) = blocks.split_at(early.max(1) as usize);
            if early > 0 {
                self.state = visit_blocks(part, self.marks(), self.state);
            } else {
                self.count_and_mark(part);
            }
            self.position += 64 * part.len() as u64;
        }
    }

    /// Counts one block, and offers the markers the last place in it at which a record ends.
    fn count_and_mark(&mut self, block: &[[u8; 64]]) {
        let finder = EndFinder { state: self.state, ends: [0; 2] };
        let EndFinder { state, ends } = visit_blocks(block, self.marks(), finder);
        let tallies = [Some(state.tally), state.unquoted];
        for ((marker, ends), tally) in self.markers.iter_mut().zip(ends).zip(tallies) {
            if let Some((last, tally)) = ends.checked_ilog2().zip(tally) {
                let row = tally.records.saturating_sub(self.header_rows);
                marker.offer(row, self.position + u64::from(last) + 1);
            }
        }
        self.state = state;
    }

    fn marks(&self) -> Marks {
        Marks { delimiter: self.delimiter, escape: self.escape }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        if !self.partial.is_empty() {
            let (first, rest) = bytes.split_at(bytes.len().min(64 - self.partial.len()));
            self.partial.extend_from_slice(first);
            if self.partial.len() < 64 {
                return;
            }
            self.count(&[*self.partial.first_chunk().expect("a whole block")]);
            bytes = rest;
        }
        let (blocks, rest) = bytes.as_chunks();
        self.count(blocks);
        rest.clone_into(&mut self.partial);
    }

    pub fn finish(mut self) -> Totals {
        // The last block is padded with delimiters, which end no record and may follow a quote.
        let filler = 64 - self.partial.len() as u64;
        self.partial.resize(64, self.delimiter);
        let state = visit_blocks(self.partial.as_chunks().0, self.marks(), self.state);

        let (ends_in_quotes, bad_quoting) = (state.quoted != 0, state.bad_quoting != 0);
        let may_be_escaped = !state.has_escapes && state.escaped_quotes != 0;
        let lines = state.unquoted.filter(|lines| {
            // If cells were quoted correctly up to an abrupt end, the file was truncated.
            let is_truncated = lines.content != 0 && state.closed != 0;
            !may_be_escaped && (bad_quoting || ends_in_quotes && !is_truncated)
        });
        let mut tally = lines.unwrap_or(state.tally);
        let unterminated = tally.content != 0;
        tally.delimiters = tally.delimiters.saturating_sub(filler);
        tally.end_record();
        Totals {
            tally,
            ends_in_quotes: ends_in_quotes && lines.is_none(),
            bad_quoting: bad_quoting && lines.is_none(),
            may_be_escaped,
            quotes_are_text: lines.is_some(),
            unterminated,
            marker: std::mem::take(&mut self.markers[usize::from(lines.is_some())]),
        }
    }
}

impl State {
    /// The bytes that follow an escape which is not itself escaped.
    #[inline(always)]
    fn escaped(&mut self, escapes: u64) -> u64 {
        let mut escaped = std::mem::take(&mut self.after_escape);
        let mut rest = escapes & !escaped;
        while rest != 0 {
            let first = rest & rest.wrapping_neg();
            (escaped, self.after_escape) = (escaped | first << 1, first >> 63);
            rest &= !(first | first << 1);
        }
        escaped
    }

    /// The spaces that follow a delimiter.
    #[inline(always)]
    fn padding(&mut self, delimiters: u64, spaces: u64) -> u64 {
        // Adding one at the start of a run of spaces clears the run.
        let starts = (delimiters << 1 | self.after_delimiter) & spaces;
        let padding = spaces & !spaces.wrapping_add(starts);
        self.after_delimiter = (delimiters | padding) >> 63;
        padding
    }
}

impl BlockVisitor for EndFinder {
    #[inline(always)]
    fn visit(&mut self, classes: Classes) {
        self.ends = self.state.count(classes);
    }
}

impl BlockVisitor for State {
    #[inline(always)]
    fn visit(&mut self, classes: Classes) {
        self.count(classes);
    }
}

impl State {
    /// Returns the line breaks that are outside quotes, and all of them.
    #[inline(always)]
    fn count(&mut self, classes: Classes) -> [u64; 2] {
        let Classes { quotes, delimiters, breaks, escapes, spaces, blanks, odd_quotes } = classes;
        let (mut quotes, mut odd_quotes) = (quotes & self.quote_mask, odd_quotes & self.quote_mask);
        if self.has_escapes {
            quotes &= !self.escaped(escapes);
            odd_quotes = prefix_xor(quotes);
        } else {
            self.escaped_quotes |= quotes & (escapes << 1 | self.after_escape);
            self.after_escape = escapes >> 63;
        }
        let padding = if self.is_padded { self.padding(delimiters, spaces) } else { 0 };

        // Set from an opening quote up to its closing one. A doubled quote closes and reopens.
        let mut inside = odd_quotes ^ self.quoted;
        let boundaries = loop {
            let boundaries = (delimiters | padding | breaks | quotes) & !inside;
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

        let content = !(blanks | delimiters);
        self.tally.add(breaks & !inside, delimiters & !inside, content);
        if let Some(lines) = &mut self.unquoted {
            self.closed |= closing;
            lines.add(breaks, delimiters, content);
        }
        [breaks & !inside, breaks]
    }
}
