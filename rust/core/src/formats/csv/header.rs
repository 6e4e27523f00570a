//! Decides which of a table's first rows is its header, or that only the user can say.

use super::sample::{Row, is_number, usual_width};

/// The most rows above the header that can be recognised as a title.
const MAX_TITLE_ROWS: usize = 20;

pub const MAY_BE_A_TITLE: &str = "the first row may be the header, or a title above it; pass \
    header=True (--header) if it is the header, or else skip_rows=1 (--skip-rows 1)";
pub const MAY_BE_DATA: &str = "the first row has numbers, as the rows below it do; pass \
    header=False (--no-header) if it is data, or else header=True (--header)";

/// What lies above the first row that is as wide as the table.
#[derive(PartialEq)]
pub enum Titles {
    Sure(usize),
    /// A title, or the header of a single column whose text has delimiters in it.
    Doubtful,
    None,
}

/// Looks for short rows above a full row of names. `is_expected` says whether the delimiter is the
/// one that the suffix or the user gave, and so can hardly be part of a single column's text.
pub fn find_titles(rows: &[Row], is_expected: bool) -> Titles {
    // The table's width is judged by the later rows, in case titles outnumber the data.
    let later = &rows[rows.len() / 2..];
    let (width, _) = usual_width(later);
    let filled = later.iter().map(Row::filled_width).max().unwrap_or(0).min(width);
    let is_full = |row: &Row| row.cells.len() == width && row.filled_width() >= filled;
    let count = rows.iter().take(MAX_TITLE_ROWS + 1).position(is_full).unwrap_or(0);
    if count == 0 || filled < 2 || is_number(&rows[count].cells[0]) {
        return Titles::None;
    }
    let (titles, header, data) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let is_table = data.iter().all(|row| row.cells.len() == width);
    if header.cells[1..filled].iter().any(Vec::is_empty) || !(is_expected || is_table) {
        return Titles::None;
    }

    let above_numbers = header.is_names() && header.names_numbers(data);
    let has_words = titles.iter().any(Row::has_words);
    if titles.iter().any(|title| title.filled_width() > 1) {
        // A header is often shorter than its rows, or ends in an unnamed column.
        let is_title = above_numbers || header.after_gap && header.is_names();
        return if is_title { Titles::Sure(count) } else { Titles::None };
    }
    if header.after_gap || above_numbers || is_expected && has_words && !data.is_empty() {
        Titles::Sure(count)
    } else if is_expected || has_words {
        Titles::Doubtful
    } else {
        Titles::None
    }
}

/// Whether the first row, although it is as wide as the table, may be a title or a comment.
pub fn may_be_title(rows: &[Row]) -> bool {
    let [first, second, rest @ ..] = rows else { return false };
    let is_comment = |row: &Row| row.cells[0].starts_with(b"#");
    let is_set_apart = second.after_gap && !rest.iter().any(|row| row.after_gap);
    let is_unlike_the_rest = is_comment(first)
        || first.filled_width() < second.filled_width()
        || first.is_padded && !second.is_padded
        || first.has_words() && is_set_apart && !rest.is_empty()
        || rest.len() > 1 && second.names_numbers(rest);
    is_comment(first) && is_comment(second) || second.is_names() && is_unlike_the_rest
}

/// Whether the first row may be data, because it has numbers and names no column of numbers.
pub fn may_be_data(rows: &[Row]) -> bool {
    let Some((first, data)) = rows.split_first() else { return false };
    let numbers: Vec<_> = first.cells.iter().filter(|cell| is_number(cell)).collect();
    // Columns are often named for consecutive years.
    let year = |cell: &[u8]| {
        str::from_utf8(cell).ok()?.parse::<u16>().ok().filter(|n| (1800..2200).contains(n))
    };
    let follows = |pair: &[&Vec<u8>]| year(pair[0]).is_some_and(|n| year(pair[1]) == Some(n + 1));
    let is_years = numbers.len() > 1 && numbers.windows(2).all(follows);
    !(numbers.is_empty() || is_years || first.names_numbers(data))
}
