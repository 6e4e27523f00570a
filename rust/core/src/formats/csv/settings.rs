//! A table's layout as the seek file stores it, for a reader that does not see the first rows.

use serde::{Deserialize, Serialize};

use super::layout::{Header, Layout};
use super::syntax::Syntax;
use crate::options::Quoting;

/// The names of the fields are part of the seek file.
#[derive(Serialize, Deserialize)]
struct Settings {
    delimiter: u8,
    /// False if quotes are ordinary characters.
    quotes: bool,
    escape: Option<u8>,
    pads_after: bool,
    pads_before: bool,
    header: Option<Vec<String>>,
    columns: usize,
    least_cells: usize,
    most_cells: usize,
}

/// Returns None if the header is not UTF-8.
pub fn encode(layout: &Layout, quotes_are_text: bool) -> Option<String> {
    let Syntax { delimiter, quoting, pads_after, pads_before } = layout.syntax;
    let names = |header: &Header| header.cells.iter().cloned().map(String::from_utf8).collect();
    let header: Option<Result<_, _>> = layout.header.as_ref().map(names);
    let settings = Settings {
        delimiter,
        quotes: quoting != Quoting::Text && !quotes_are_text,
        escape: if let Quoting::Escaped(escape) = quoting { Some(escape) } else { None },
        pads_after,
        pads_before,
        header: header.transpose().ok()?,
        columns: layout.columns,
        least_cells: layout.least_cells,
        most_cells: layout.most_cells,
    };
    serde_json::to_string(&settings).ok()
}

pub fn decode(text: &str) -> Option<Layout> {
    let settings: Settings = serde_json::from_str(text).ok()?;
    let Settings { delimiter, quotes, escape, pads_after, pads_before, header, .. } = settings;
    let quoting =
        if quotes { escape.map_or(Quoting::Doubled, Quoting::Escaped) } else { Quoting::Text };
    let cells = header.map(|names| names.into_iter().map(String::into_bytes).collect());
    Some(Layout {
        syntax: Syntax { delimiter, quoting, pads_after, pads_before },
        quotes_may_be_text: false,
        start: 0,
        header: cells.map(|cells| Header { cells, line: None }),
        columns: settings.columns,
        least_cells: settings.least_cells,
        most_cells: settings.most_cells,
        note: None,
    })
}
