//! Finds the delimiter and the header from the first rows of a table.

use serde::{Deserialize, Serialize};

/// The layout is first inferred from this many bytes. If they hold too few rows, it is tried again
/// each time that the sample has grown fourfold.
pub const FIRST_SAMPLE_BYTES: usize = 64 << 10;

/// A sample of this size is used however few rows it holds.
pub const MAX_SAMPLE_BYTES: usize = 4 << 20;

const DELIMITERS: [u8; 4] = *b",\t;|";
/// The most rows that are examined. They are split once for each candidate delimiter.
const MAX_SAMPLE_ROWS: usize = 64;
/// The most rows above the header that can be recognised as a title.
const MAX_TITLE_ROWS: usize = 20;

/// How a table is laid out, as inferred from its first rows.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub delimiter: u8,
    /// The byte offset at which the table begins, after any title.
    pub start: usize,
    /// The table's first row.
    pub first_row: Vec<String>,
    pub note: Option<String>,
}

/// The layout that the file's suffix and the user's options suggest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Expected {
    pub delimiter: u8,
    pub header: bool,
}

struct Row {
    start: usize,
    cells: Vec<Vec<u8>>,
    /// Whether an empty line comes before it.
    after_gap: bool,
}

/// Infers the layout. Returns None if `sample` has too few rows and is not the `whole` file.
pub fn sniff(sample: &[u8], whole: bool, expected: Expected) -> Option<Layout> {
    let (start, delimiter, rows) = match declared_delimiter(sample) {
        Some((delimiter, start)) => (start, delimiter, split(sample, start, whole, delimiter)),
        None => {
            let (delimiter, rows) = best_split(sample, whole, expected.delimiter);
            (0, delimiter, rows)
        }
    };
    if !whole && rows.len() < 3 {
        return None;
    }

    let usual_delimiter = delimiter == expected.delimiter || start > 0;
    let titles = if expected.header { title_rows(&rows, usual_delimiter) } else { 0 };
    let note = match titles {
        0 if expected.header && looks_like_a_title(&rows) => Some(
            "the first row was taken as the header, but may be a title; if so, remove it".into(),
        ),
        0 => None,
        1 => Some("1 title row above the header was skipped".into()),
        count => Some(format!("{count} title rows above the header were skipped")),
    };
    let first = rows.get(titles);
    let cells = first.into_iter().flat_map(|row| &row.cells);
    Some(Layout {
        delimiter,
        start: first.map_or(start, |row| row.start),
        first_row: cells.map(|cell| String::from_utf8_lossy(cell).into()).collect(),
        note,
    })
}

/// Parses Excel's `sep=;` line. Returns the delimiter and the length of the line.
fn declared_delimiter(sample: &[u8]) -> Option<(u8, usize)> {
    let line = &sample[..memchr::memchr2(b'\r', b'\n', sample).unwrap_or(sample.len())];
    let unquoted = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let (key, delimiter) = unquoted.unwrap_or(line).split_at_checked(4)?;
    let declared = key.eq_ignore_ascii_case(b"sep=") && delimiter.len() == 1 && delimiter != b"\"";
    declared.then(|| (delimiter[0], line.len()))
}

/// Splits by the delimiter that gives the most rows the same width. The expected one wins a tie.
fn best_split(sample: &[u8], whole: bool, expected: u8) -> (u8, Vec<Row>) {
    let rows = split(sample, 0, whole, expected);
    let agreeing = |rows: &[Row]| match usual_width(rows) {
        (width, count) if width > 1 => count,
        _ => 0,
    };
    // If the header contains the expected delimiter, ragged rows alone do not justify another.
    let floor =
        if rows.first().is_some_and(|row| row.cells.len() > 1) { rows.len() / 2 } else { 0 };
    let mut best = (agreeing(&rows).max(floor), expected, rows);
    for delimiter in DELIMITERS {
        if delimiter != expected
            && best.0 < MAX_SAMPLE_ROWS
            && memchr::memchr(delimiter, sample).is_some()
        {
            let rows = split(sample, 0, whole, delimiter);
            let score = agreeing(&rows);
            if score > best.0 && (score > 1 || rows.len() == 1) {
                best = (score, delimiter, rows);
            }
        }
    }
    (best.1, best.2)
}

/// The most common width, and how many rows have it. The widest wins a tie.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let best = rows.iter().map(|row| (count(row.cells.len()), row.cells.len())).max();
    best.map_or((0, 0), |(count, width)| (width, count))
}

/// Splits the first complete rows into cells, by the same rules as `RecordCounter` counts them.
fn split(sample: &[u8], mut at: usize, whole: bool, delimiter: u8) -> Vec<Row> {
    let mut rows = Vec::new();
    while rows.len() < MAX_SAMPLE_ROWS {
        let breaks = sample[at..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let count =
            |ending: u8| sample[at..at + breaks].iter().filter(|byte| **byte == ending).count();
        let after_gap = count(b'\n') > 1 || count(b'\n') == 0 && count(b'\r') > 1;
        at += breaks;
        if at == sample.len() {
            break;
        }
        let start = at;
        let mut cells = vec![cell(sample, &mut at, delimiter)];
        while sample.get(at) == Some(&delimiter) {
            at += 1;
            cells.push(cell(sample, &mut at, delimiter));
        }
        if at < sample.len() || whole {
            rows.push(Row { start, cells, after_gap });
        }
    }
    rows
}

fn cell(sample: &[u8], at: &mut usize, delimiter: u8) -> Vec<u8> {
    let mut text = Vec::new();
    cell_parts(sample, at, delimiter, |part| text.extend_from_slice(part));
    text
}

/// Passes the unquoted text of the cell at `at` to `add` in parts, and advances `at` past it.
pub fn cell_parts(sample: &[u8], at: &mut usize, delimiter: u8, mut add: impl FnMut(&[u8])) {
    while sample.get(*at) == Some(&b'"') {
        let rest = &sample[*at + 1..];
        let length = memchr::memchr(b'"', rest).unwrap_or(rest.len());
        add(&rest[..length]);
        *at = sample.len().min(*at + length + 2);
        if sample.get(*at) == Some(&b'"') {
            add(b"\"");
        }
    }
    let rest = &sample[*at..];
    let length = memchr::memchr3(delimiter, b'\r', b'\n', rest).unwrap_or(rest.len());
    add(&rest[..length]);
    *at += length;
}

fn is_number(cell: &[u8]) -> bool {
    let numeric = |byte: &u8| byte.is_ascii_digit() || b" +-.,:/%".contains(byte);
    cell.iter().any(u8::is_ascii_digit) && cell.iter().all(numeric)
}

impl Row {
    /// The width without trailing empty cells. Spreadsheets pad a title to the table's width.
    fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    fn has_numbers(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }
}

/// Counts the title rows: short rows followed by a full row that looks like column names.
fn title_rows(rows: &[Row], usual_delimiter: bool) -> usize {
    // The table's width is judged by the later rows, in case titles outnumber the data.
    let (width, _) = usual_width(&rows[rows.len() / 2..]);
    let is_full = |row: &Row| row.cells.len() == width && row.filled_width() == width;
    let Some(count) = rows.iter().take(MAX_TITLE_ROWS + 1).position(is_full) else { return 0 };
    let (titles, header, data) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let all_named = header.cells[1..].iter().all(|cell| !cell.is_empty());
    if count == 0 || width < 2 || !all_named || is_number(&header.cells[0]) {
        return 0;
    }

    let set_apart = header.after_gap || titles[count - 1].filled_width() == 0;
    let names_above_numbers =
        !header.has_numbers() && !data.is_empty() && data.iter().all(Row::has_numbers);
    let single_cells = titles.iter().all(|title| title.filled_width() <= 1);
    let has_words = titles.iter().any(|title| title.cells[0].contains(&b' '));
    let is_title = if single_cells {
        // One word over rows such as `a|b` is more likely the header of a single column.
        let plain_names = !header.has_numbers() && !data.is_empty() && usual_delimiter;
        set_apart || has_words && !data.is_empty() || names_above_numbers || plain_names
    } else {
        // A header is often shorter than its rows, or ends in an unnamed column.
        titles[count - 1].filled_width() < width
            && (set_apart && !header.has_numbers() || names_above_numbers)
    };
    if is_title { count } else { 0 }
}

/// Whether the first row is unusually short, is the only one followed by an empty line, or is above
/// a row that looks like column names.
fn looks_like_a_title(rows: &[Row]) -> bool {
    let [first, second, rest @ ..] = rows else { return false };
    let short = first.cells.len() < usual_width(&rows[1..]).0
        || first.filled_width() < second.filled_width();
    let set_apart = second.after_gap && !rest.is_empty() && !rest.iter().any(|row| row.after_gap);
    let all_named = second.cells.iter().all(|cell| !cell.is_empty()) && !second.has_numbers();
    short || set_apart || all_named && rest.len() > 1 && rest.iter().all(Row::has_numbers)
}
