//! Splits CSV and TSV into rows of cells, by the rules that the row counter follows.

use std::collections::TryReserveError;

use super::batch::{Cells, Records};
use crate::error::try_copy;
use crate::formats::csv::layout::{self, Expected, FIRST_SAMPLE_BYTES, MAX_SAMPLE_BYTES};

pub struct CsvSplitter {
    delimiter: u8,
    /// The length of the title above the table, until it has been skipped.
    title: usize,
    /// Whether the next row is the header.
    header_pending: bool,
    pub names: Cells,
    /// Whether quotes are ordinary characters. For tab-separated text this is None until the caller
    /// sets it, because only the whole file can tell.
    pub quotes_are_text: Option<bool>,
    saw_quote: bool,
    /// The number of line breaks so far. CRLF counts as one.
    breaks: u64,
    after_return: bool,
}

impl CsvSplitter {
    /// Returns None if `start` is too short to infer the layout. It uses the same sample sizes as
    /// the counter, so that the two agree.
    pub fn new(start: &[u8], whole: bool, named_tsv: bool, header: bool) -> Option<CsvSplitter> {
        let expected = Expected { delimiter: if named_tsv { b'\t' } else { b',' }, header };
        let mut sizes = std::iter::successors(Some(FIRST_SAMPLE_BYTES), |size| Some(size * 4))
            .take_while(|size| *size <= start.len());
        let layout = sizes
            .find_map(|size| layout::sniff(&start[..size], size == MAX_SAMPLE_BYTES, expected))
            .or_else(|| layout::sniff(start, true, expected).filter(|_| whole))?;
        Some(CsvSplitter {
            delimiter: layout.delimiter,
            title: layout.start,
            header_pending: header,
            names: Vec::new(),
            quotes_are_text: (!named_tsv && layout.delimiter != b'\t').then_some(false),
            saw_quote: false,
            breaks: 0,
            after_return: false,
        })
    }

    /// Whether splitting has stopped at a quote because `quotes_are_text` is not known.
    pub fn needs_quoting(&self) -> bool {
        self.saw_quote && self.quotes_are_text.is_none()
    }

    /// Adds complete rows to `found`, up to `limit`. Returns the number of bytes consumed.
    pub fn split(
        &mut self,
        text: &[u8],
        ended: bool,
        limit: usize,
        found: &mut Records,
    ) -> Result<usize, TryReserveError> {
        let mut used = std::mem::take(&mut self.title);
        self.count_line_breaks(&text[..used]);
        while found.lines.len() < limit {
            let gap = text[used..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            self.count_line_breaks(&text[used..used + gap]);
            used += gap;
            let mut end = used;
            let Some(cells) = self.row(text, &mut end)? else { break };
            if end == used || end == text.len() && !ended {
                break;
            }
            if std::mem::take(&mut self.header_pending) {
                self.names = cells;
            } else {
                found.rows.push(cells);
                found.lines.push(self.breaks + 1);
            }
            self.count_line_breaks(&text[used..end]);
            used = end;
        }
        Ok(used)
    }

    /// Parses one row. Returns None if it has a quoted cell and `quotes_are_text` is not known.
    fn row(&mut self, text: &[u8], at: &mut usize) -> Result<Option<Cells>, TryReserveError> {
        let mut cells = Vec::with_capacity(self.names.len());
        loop {
            let rest = &text[*at..];
            let is_quoted = rest.starts_with(b"\"");
            self.saw_quote |= is_quoted;
            if is_quoted && self.quotes_are_text.is_none() {
                return Ok(None);
            }
            cells.try_reserve(1)?;
            cells.push(if !is_quoted || self.quotes_are_text == Some(true) {
                let end = memchr::memchr3(self.delimiter, b'\r', b'\n', rest);
                let cell = &rest[..end.unwrap_or(rest.len())];
                *at += cell.len();
                try_copy(cell)?
            } else {
                let (mut cell, mut reserved) = (Vec::new(), Ok(()));
                layout::cell_parts(text, at, self.delimiter, |part| {
                    match cell.try_reserve(part.len()) {
                        Ok(()) => cell.extend_from_slice(part),
                        Err(error) => reserved = Err(error),
                    }
                });
                reserved.map(|()| cell)?
            });
            if text.get(*at) != Some(&self.delimiter) {
                return Ok(Some(cells));
            }
            *at += 1;
        }
    }

    fn count_line_breaks(&mut self, text: &[u8]) {
        for at in memchr::memchr2_iter(b'\r', b'\n', text) {
            let after_return = if at == 0 { self.after_return } else { text[at - 1] == b'\r' };
            self.breaks += u64::from(!(text[at] == b'\n' && after_return));
        }
        self.after_return = text.last().map_or(self.after_return, |last| *last == b'\r');
    }
}
