//! Infers how a table is laid out from its first rows, or says which option must settle that.

use serde::{Deserialize, Serialize};

use super::header::{self, Titles};
use super::sample::{MAX_SAMPLE_ROWS, Row, split, usual_width};
use super::syntax::Syntax;
use crate::options::{Quoting, TableOptions};

/// The layout is first inferred from this many bytes. If they hold too few rows, it is tried again
/// each time that the sample has grown fourfold.
pub const FIRST_SAMPLE_BYTES: usize = 64 << 10;

/// A sample of this size is used however few rows it holds.
pub const MAX_SAMPLE_BYTES: usize = 4 << 20;

const DELIMITERS: [u8; 4] = *b",\t;|";

pub const BAD_QUOTING: &str = "text follows a closing quote; pass escape=\"\\\\\" (--escape '\\') \
    if quotes are written as \\\", the true delimiter (--delimiter) if it is another, or \
    escape=\"\" (--escape '') if they are plain text";

/// How a table is laid out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub syntax: Syntax,
    /// Whether quotes are taken as text if the quoting proves invalid. Much tab-separated text is
    /// written with no thought of quotes.
    pub quotes_may_be_text: bool,
    /// The byte offset at which the table begins, after any title.
    pub start: usize,
    /// None if the table has no header, or no rows at all.
    pub header: Option<Header>,
    /// The number of columns. A delimiter that ends every line does not add one.
    pub columns: usize,
    /// The fewest and the most cells that a row may have.
    pub least_cells: usize,
    pub most_cells: usize,
    pub note: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub cells: Vec<Vec<u8>>,
    /// Its text with the first byte of its line break, if a second such line would be a mistake.
    pub line: Option<Vec<u8>>,
}

/// What the file's suffix and the user say of a table.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Expected {
    pub named_delimiter: u8,
    pub options: TableOptions,
}

/// A layout, or the reason why the table could be read in more than one way.
pub type Inferred = Result<Layout, String>;

/// Returns None if `sample` has too few rows and is not the `whole` file.
pub fn infer(sample: &[u8], whole: bool, expected: Expected) -> Option<Inferred> {
    let mut start = skip_lines(sample, expected.options.skip_rows.unwrap_or(0));
    let declared = declared_delimiter(&sample[start..]);
    start += declared.map_or(0, |(_, length)| length);
    let table = Sample { bytes: sample, start, whole, options: expected.options };
    let given = expected.options.delimiter.or(declared.map(|(delimiter, _)| delimiter));
    let usual = given.unwrap_or(expected.named_delimiter);
    let (delimiter, rows) =
        if given.is_some() { (usual, table.rows(usual)) } else { table.best_split(usual) };
    if !whole && rows.len() < 3 {
        return None;
    }
    Some(table.layout(delimiter, rows, usual))
}

/// The offset after the first `count` lines.
fn skip_lines(sample: &[u8], count: usize) -> usize {
    let breaks = memchr::memchr2_iter(b'\r', b'\n', sample);
    let mut ends = breaks.filter(|at| !sample[*at..].starts_with(b"\r\n"));
    count.checked_sub(1).map_or(0, |last| ends.nth(last).map_or(sample.len(), |at| at + 1))
}

/// Parses Excel's `sep=;` line. Returns the delimiter and the length of the line.
fn declared_delimiter(sample: &[u8]) -> Option<(u8, usize)> {
    let line = &sample[..memchr::memchr2(b'\r', b'\n', sample).unwrap_or(sample.len())];
    let unquoted = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let (key, delimiter) = unquoted.unwrap_or(line).split_at_checked(4)?;
    let declared = key.eq_ignore_ascii_case(b"sep=") && delimiter.len() == 1 && delimiter != b"\"";
    declared.then(|| (delimiter[0], line.len()))
}

/// The start of a file, whose table begins at or after `start`.
struct Sample<'a> {
    bytes: &'a [u8],
    start: usize,
    whole: bool,
    options: TableOptions,
}

impl Sample<'_> {
    fn split(&self, syntax: Syntax) -> Vec<Row> {
        split(self.bytes, self.start, self.whole, syntax)
    }

    fn syntax(&self, delimiter: u8) -> Syntax {
        Syntax::plain(delimiter, self.options.quoting.unwrap_or(Quoting::Doubled))
    }

    fn rows(&self, delimiter: u8) -> Vec<Row> {
        self.split(self.syntax(delimiter))
    }

    /// Splits by the delimiter that gives the most rows the same width. The usual one wins a tie.
    fn best_split(&self, usual: u8) -> (u8, Vec<Row>) {
        let rows = self.rows(usual);
        let agreeing = |rows: &[Row]| match usual_width(rows) {
            (width, count) if width > 1 && rows.iter().any(|row| row.filled_width() > 1) => count,
            _ => 0,
        };
        // If the header contains the usual delimiter, ragged rows alone do not justify another.
        let floor =
            if rows.first().is_some_and(|row| row.cells.len() > 1) { rows.len() / 2 } else { 0 };
        let mut best = (agreeing(&rows).max(floor), usual, rows);
        for delimiter in DELIMITERS {
            if delimiter != usual && best.0 < MAX_SAMPLE_ROWS && self.has(&[delimiter]) {
                let rows = self.rows(delimiter);
                let is_in_first = rows.first().is_some_and(|row| row.filled_width() > 1);
                let score = agreeing(&rows);
                if score > best.0
                    && (score > 1
                        || is_in_first && self.options.header != Some(false)
                        || rows.len() == 1)
                {
                    best = (score, delimiter, rows);
                }
            }
        }
        (best.1, best.2)
    }

    fn has(&self, text: &[u8]) -> bool {
        memchr::memmem::find(&self.bytes[self.start..], text).is_some()
    }

    /// Skips any title, and settles the syntax. `rows` are those that `delimiter` alone gives.
    fn layout(&self, delimiter: u8, mut rows: Vec<Row>, usual: u8) -> Inferred {
        let TableOptions { header, skip_rows, quoting, .. } = self.options;
        let mut syntax = self.syntax(delimiter);
        let quotes_may_be_text = quoting.is_none() && (usual == b'\t' || delimiter == b'\t');
        let mut trial = syntax;
        if quotes_may_be_text && !self.has(b"\\\"") && rows.iter().any(|row| !row.is_valid) {
            trial.quoting = Quoting::Text;
            rows = self.split(trial);
        }
        let may_be_padded = delimiter != b' ' && self.has(&[delimiter, b' ']);
        let padded = if may_be_padded {
            self.split(Syntax { pads_after: true, ..trial })
        } else {
            Vec::new()
        };
        let is_mostly_padded = 2 * padded.iter().filter(|row| row.is_padded).count() > padded.len();

        let may_have_titles = header != Some(false) && skip_rows.is_none();
        let judged = if is_mostly_padded { &padded } else { &rows };
        let titles = if may_have_titles {
            header::find_titles(judged, delimiter == usual)
        } else {
            Titles::None
        };
        if titles == Titles::Doubtful && header.is_none() {
            return Err(header::MAY_BE_A_TITLE.into());
        }
        let skipped = if let Titles::Sure(count) = titles { count } else { 0 };
        let first = judged.get(skipped);
        if delimiter != usual && first.is_some_and(|row| row.cells.len() == 1) {
            // The header has none of these delimiters, so they are part of its one column's text.
            return self.layout(usual, self.rows(usual), usual);
        }

        let start = first.map_or(self.bytes.len(), |row| row.span.start);
        let from_header =
            |rows: Vec<Row>| Vec::from_iter(rows.into_iter().filter(|row| row.span.start >= start));
        let (padded, rows) = (from_header(padded), from_header(rows));
        syntax.pads_after = padded.first().is_some_and(|row| row.is_padded)
            && (header != Some(false) || is_mostly_padded);
        let mut rows = if syntax.pads_after { padded } else { rows };
        let is_padded_before =
            |row: &Row| row.cells[..row.cells.len() - 1].iter().all(|cell| cell.ends_with(b" "));
        if syntax.pads_after && is_padded_before(&rows[0]) {
            syntax.pads_before = true;
            rows = from_header(self.split(Syntax { quoting: trial.quoting, ..syntax }));
        }

        if rows.iter().any(|row| !row.is_valid) {
            return Err(BAD_QUOTING.into());
        }
        if header.is_none() && may_have_titles && skipped == 0 && header::may_be_title(&rows) {
            return Err(header::MAY_BE_A_TITLE.into());
        }
        if header.is_none() && header::may_be_data(&rows) {
            return Err(header::MAY_BE_DATA.into());
        }
        let note = match skipped {
            0 => None,
            1 => Some("1 title row above the header was skipped".into()),
            count => Some(format!("{count} title rows above the header were skipped")),
        };
        let (columns, most_cells) = self.widths(&rows)?;
        // With the delimiter given, a short row is taken to have left out its last cells.
        let least_cells = if self.options.delimiter.is_some() { 1 } else { columns };
        let header =
            rows.into_iter().next().filter(|_| header != Some(false)).map(|row| self.header(row));
        Ok(Layout {
            syntax,
            quotes_may_be_text,
            start,
            header,
            columns,
            least_cells,
            most_cells,
            note,
        })
    }

    /// The number of columns, and the most cells that a row may have.
    fn widths(&self, rows: &[Row]) -> Result<(usize, usize), String> {
        let filled = rows.iter().map(Row::filled_width).max().unwrap_or(0);
        let Some((first, data)) = rows.split_first().filter(|_| self.options.header != Some(false))
        else {
            let width = match self.options.delimiter {
                Some(_) => rows.iter().map(|row| row.cells.len()).max().unwrap_or(0),
                None => usual_width(rows).0,
            };
            return Ok((filled.clamp(1, width.max(1)), width));
        };
        let (named, (usual, count)) = (first.cells.len(), usual_width(data));
        if usual > named && filled > named && count == data.len() && count > 1 {
            return Err(format!(
                "the first row has {named} of the {usual} cells that the rows below it have; pass \
                skip_rows=1 (--skip-rows 1) if it is a title, and also header=False (--no-header) if \
                it is a header that leaves a column unnamed, as R writes it"
            ));
        }
        let ends_in_delimiters = filled <= named && count == data.len();
        Ok((filled.clamp(1, named), if ends_in_delimiters { usual.max(named) } else { named }))
    }

    fn header(&self, row: Row) -> Header {
        // In a single column, a value may well be the same as the column's name.
        let may_repeat = row.cells.len() == 1 && self.options.header.is_some();
        let line = self.bytes.get(row.span.start..=row.span.end).filter(|_| !may_repeat);
        Header { cells: row.cells, line: line.map(Vec::from) }
    }
}
