//! Chooses how to split a text format into records, from its first bytes.

use super::array::ArraySplitter;
use super::batch::ReadError;
use super::csv::CsvSplitter;
use super::lines::LineSplitter;
use crate::formats::csv::layout::Expected;
use crate::formats::csv::{CSV, TSV};
use crate::formats::json::{Document, Rows};
use crate::formats::{Format, json, text};
use crate::json::{SyntaxError, Validator};
use crate::options::FormatOptions;

pub enum Splitter {
    Lines(LineSplitter),
    Array(ArraySplitter),
    Csv(Box<CsvSplitter>),
    /// All the text is one record, which begins on this line.
    Whole(u64),
    /// The file has no records. The counter knows why.
    Refused,
}

/// The decoded start of a file.
pub struct Start<'a> {
    pub text: &'a [u8],
    /// Whether the text is the whole file.
    pub ended: bool,
    /// The blank lines before the text.
    pub blank_lines: u64,
}

/// Returns None if more text is needed to choose.
pub fn choose(
    format: &Format,
    options: &FormatOptions,
    start: Start,
) -> Result<Option<Splitter>, ReadError> {
    let is = |other| std::ptr::eq(format, other);
    if is(&text::FORMAT) {
        return Ok(LineSplitter::for_text(start.text, start.ended).map(Splitter::Lines));
    }
    if is(&CSV) || is(&TSV) {
        let expected = Expected {
            named_delimiter: if is(&TSV) { b'\t' } else { b',' },
            options: options.table,
        };
        let splitter = CsvSplitter::new(start.text, start.ended, expected)?;
        return Ok(splitter.map(|splitter| Splitter::Csv(Box::new(splitter))));
    }
    Ok(match json::first_non_space(start.text).map(|first| start.text[first]) {
        None => start.ended.then(|| start.lines()),
        Some(first) if is(&json::LINES) => start.named_lines(first),
        Some(b'[') => Some(start.array(0)),
        Some(b'{') => start.object(options.field.as_deref()),
        Some(_) => Some(Splitter::Refused),
    })
}

impl Start<'_> {
    fn lines(&self) -> Splitter {
        Splitter::Lines(LineSplitter::for_json(self.blank_lines))
    }

    fn array(&self, offset: usize) -> Splitter {
        Splitter::Array(ArraySplitter::at(offset, self.blank_lines))
    }

    /// A file that is named as JSON Lines may still be one array on many lines.
    fn named_lines(&self, first_byte: u8) -> Option<Splitter> {
        if first_byte != b'[' {
            return Some(self.lines());
        }
        let end = memchr::memchr(b'\n', self.text).or(self.ended.then_some(self.text.len()))?;
        let mut first = Validator::default();
        first.feed(&self.text[..end]);
        let continues = first.error.is_none() && first.verdict().is_err() && end < self.text.len();
        Some(if continues { self.array(0) } else { self.lines() })
    }

    /// A `.json` file that begins with an object is JSON Lines if another follows. Otherwise all of
    /// it must be seen, as any member may show that it is not a row.
    fn object(&self, field: Option<&str>) -> Option<Splitter> {
        let (mut first, mut document) = (Validator::default(), Document::new(field));
        first.feed_observed(self.text, &mut document);
        Some(match first.verdict() {
            Err(SyntaxError::Extra(_)) if first.line_ended && !first.spans_lines => self.lines(),
            Ok(()) | Err(SyntaxError::Unfinished) if !self.ended => return None,
            Ok(()) => match document.rows() {
                Ok(Rows::WholeObject) => Splitter::Whole(self.blank_lines + 1),
                Ok(Rows::Array { start, .. }) => self.array(start as usize),
                Err(_) => Splitter::Refused,
            },
            Err(_) => Splitter::Refused,
        })
    }
}
