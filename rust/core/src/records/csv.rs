//! Splits CSV and TSV into rows of cells, by the rules that the row counter follows.

use super::batch::{BYTE_ORDER_MARK, Cells, ReadError, Records};
use crate::formats::csv::REPEATED_HEADER;
use crate::formats::csv::layout::{
    self, BAD_QUOTING, Expected, FIRST_SAMPLE_BYTES, Layout, MAX_SAMPLE_BYTES,
};
use crate::options::Quoting;

pub struct CsvSplitter {
    /// Its `start` is set to 0 once the title has been skipped, and `quotes_may_be_text` to false
    /// once the caller has said whether they are.
    layout: Layout,
    /// Whether the next row is the header.
    header_pending: bool,
    pub names: Cells,
    saw_quote: bool,
    /// The number of line breaks so far. CRLF counts as one.
    breaks: u64,
    after_return: bool,
}

impl CsvSplitter {
    /// Returns None if `start` is too short to infer the layout. It uses the same sample sizes as
    /// the counter, so that the two agree.
    pub fn new(
        start: &[u8],
        whole: bool,
        expected: Expected,
    ) -> Result<Option<CsvSplitter>, ReadError> {
        let mut sizes = std::iter::successors(Some(FIRST_SAMPLE_BYTES), |size| Some(size * 4))
            .take_while(|size| *size <= start.len());
        let inferred = sizes
            .find_map(|size| layout::infer(&start[..size], size == MAX_SAMPLE_BYTES, expected))
            .or_else(|| whole.then(|| layout::infer(start, true, expected))?);
        let layout = inferred.transpose().map_err(ReadError::Ambiguous)?;
        Ok(layout.map(|layout| CsvSplitter::at_row(layout, true)))
    }

    /// Starts a splitter for text that begins with a row, which may be the table's first.
    pub fn at_row(layout: Layout, is_first: bool) -> CsvSplitter {
        CsvSplitter {
            header_pending: is_first && layout.header.is_some(),
            names: layout.header.as_ref().map_or_else(Vec::new, |header| header.cells.clone()),
            layout,
            saw_quote: false,
            breaks: 0,
            after_return: false,
        }
    }

    /// Whether splitting has stopped at a quote, because only the whole file can tell its meaning.
    pub fn needs_quoting(&self) -> bool {
        self.saw_quote && self.layout.quotes_may_be_text
    }

    pub fn set_quotes_are_text(&mut self, are_text: bool) {
        self.layout.quotes_may_be_text = false;
        self.layout.syntax.quoting = if are_text { Quoting::Text } else { Quoting::Doubled };
    }

    /// Adds complete rows to `found`, up to `limit`. Returns the number of bytes consumed.
    pub fn split(
        &mut self,
        text: &[u8],
        ended: bool,
        limit: usize,
        found: &mut Records,
    ) -> Result<usize, ReadError> {
        let mut used = std::mem::take(&mut self.layout.start);
        self.count_line_breaks(&text[..used]);
        while found.lines.len() < limit {
            let gap = self.layout.syntax.empty_rows(&text[used..], ended);
            self.count_line_breaks(&text[used..used + gap]);
            used += gap;
            let mut end = used;
            let Some((cells, is_valid)) = self.row(text, &mut end)? else { break };
            if end == used || end == text.len() && !ended {
                break;
            }
            if !is_valid && found.lines.is_empty() {
                // Where this row ends is unknown, so it cannot be skipped as a bad record can.
                return Err(ReadError::Ambiguous(format!(
                    "line {}: {BAD_QUOTING}",
                    self.breaks + 1
                )));
            } else if !is_valid {
                break;
            } else if std::mem::take(&mut self.header_pending) {
                self.names = cells;
            } else {
                found.rows.push(self.checked(cells, &text[used..end]));
                found.lines.push(self.breaks + 1);
            }
            self.count_line_breaks(&text[used..end]);
            used = end;
        }
        Ok(used)
    }

    /// Parses one row, and says whether its quoting is valid. Returns None if it has a quoted cell
    /// and it is not known whether quotes are text.
    fn row(&mut self, text: &[u8], at: &mut usize) -> Result<Option<(Cells, bool)>, ReadError> {
        let (syntax, mut is_valid) = (self.layout.syntax, true);
        let mut cells = Vec::with_capacity(self.names.len());
        loop {
            self.saw_quote |= text.get(*at) == Some(&b'"');
            if self.needs_quoting() {
                return Ok(None);
            }
            let (mut cell, mut reserved) = (Vec::new(), cells.try_reserve(1));
            is_valid &= syntax.cell(text, at, |part| match cell.try_reserve(part.len()) {
                Ok(()) => cell.extend_from_slice(part),
                Err(error) => reserved = Err(error),
            });
            reserved?;
            cells.push(cell);
            if text.get(*at) != Some(&syntax.delimiter) {
                return Ok(Some((cells, is_valid)));
            }
            *at += 1 + syntax.padding(&text[*at + 1..]);
        }
    }

    /// Returns the row without the empty cells after its last column, or what is wrong with it.
    fn checked(&self, mut cells: Cells, text: &[u8]) -> Result<Cells, String> {
        let Layout { header, columns, least_cells, most_cells, .. } = &self.layout;
        let header_line = header.as_ref().and_then(|header| header.line.as_ref());
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        if header_line.is_some_and(|line| line[..line.len() - 1] == *text) {
            let remedy = if *columns == 1 { ", or pass header=True if it is a value" } else { "" };
            return Err(format!("{REPEATED_HEADER}; drop it with on_error=\"skip\"{remedy}"));
        }
        let count = cells.len();
        let filled =
            cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1);
        cells.truncate(filled.max(*columns));
        let is_unnamed = header.is_some() && cells.len() > self.names.len();
        if is_unnamed || !(*least_cells..=*most_cells).contains(&count) {
            return Err(self.layout.ragged_row(count));
        }
        Ok(cells)
    }

    fn count_line_breaks(&mut self, text: &[u8]) {
        for at in memchr::memchr2_iter(b'\r', b'\n', text) {
            let after_return = if at == 0 { self.after_return } else { text[at - 1] == b'\r' };
            self.breaks += u64::from(!(text[at] == b'\n' && after_return));
        }
        self.after_return = text.last().map_or(self.after_return, |last| *last == b'\r');
    }
}
