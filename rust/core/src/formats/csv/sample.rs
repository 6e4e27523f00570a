//! The first rows of a table, from which its layout is inferred.

use super::syntax::Syntax;

/// The most rows that are examined. They are split once for each syntax that is tried.
pub const MAX_SAMPLE_ROWS: usize = 64;

/// Words that stand for a missing number, and so are not taken for a column's name.
const MISSING_VALUES: [&str; 7] = ["", "-", "na", "n/a", "nan", "null", "none"];

/// A row that is not empty.
pub struct Row {
    /// Where the row lies in the sample, without its line break.
    pub span: std::ops::Range<usize>,
    pub cells: Vec<Vec<u8>>,
    /// Whether an empty row comes before it.
    pub after_gap: bool,
    /// Whether every cell is quoted validly, or not at all.
    pub is_valid: bool,
    /// Whether the syntax dropped a space after every delimiter that some text follows.
    pub is_padded: bool,
}

/// Splits the first complete rows from `at` on. `whole` says that the sample is all of the file.
pub fn split(sample: &[u8], mut at: usize, whole: bool, syntax: Syntax) -> Vec<Row> {
    let mut rows = Vec::new();
    while rows.len() < MAX_SAMPLE_ROWS {
        let gap = &sample[at..at + syntax.empty_rows(&sample[at..], true)];
        let breaks = |ending| memchr::memchr_iter(ending, gap).count();
        let after_gap = breaks(b'\n').max(breaks(b'\r')) > 1;
        at += gap.len();
        if at == sample.len() {
            break;
        }
        let (start, mut cells, mut is_valid, mut paddings) = (at, Vec::new(), true, [0; 2]);
        loop {
            let padding = if cells.is_empty() { 0 } else { syntax.padding(&sample[at..]) };
            at += padding;
            let mut cell = Vec::new();
            is_valid &= syntax.cell(sample, &mut at, |part| cell.extend_from_slice(part));
            paddings[usize::from(padding > 0)] +=
                usize::from(!cells.is_empty() && !cell.is_empty());
            cells.push(cell);
            if sample.get(at) != Some(&syntax.delimiter) {
                break;
            }
            at += 1;
        }
        if at < sample.len() || whole {
            let is_padded = paddings[0] == 0 && paddings[1] > 0;
            rows.push(Row { span: start..at, cells, after_gap, is_valid, is_padded });
        }
    }
    rows
}

/// The most common number of cells, and how many rows have it. The widest wins a tie.
pub fn usual_width(rows: &[Row]) -> (usize, usize) {
    let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let best = rows.iter().map(|row| (count(row.cells.len()), row.cells.len())).max();
    best.map_or((0, 0), |(count, width)| (width, count))
}

/// Whether a cell is a number, a date or a time.
pub fn is_number(cell: &[u8]) -> bool {
    let numeric = |byte: &u8| byte.is_ascii_digit() || b" +-.,:/%".contains(byte);
    cell.iter().any(u8::is_ascii_digit)
        && (cell.iter().all(numeric)
            || str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok()))
}

impl Row {
    /// The width without trailing empty cells. Spreadsheets pad a title to the table's width.
    pub fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn has_words(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim_ascii().contains(&b' '))
    }

    /// Whether every cell could be a column's name.
    pub fn is_names(&self) -> bool {
        let is_value = |cell: &Vec<u8>| {
            is_number(cell)
                || MISSING_VALUES.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
        };
        !self.cells[..self.filled_width()].iter().any(is_value)
    }

    /// Whether this row has text above a column that has a number in each of these rows.
    pub fn names_numbers(&self, below: &[Row]) -> bool {
        let is_numeric = |column: usize| {
            below.iter().all(|row| row.cells.get(column).is_some_and(|cell| is_number(cell)))
        };
        let mut names = self.cells.iter().enumerate().filter(|(_, cell)| !is_number(cell));
        !below.is_empty() && names.any(|(column, _)| is_numeric(column))
    }
}
