//! Cuts the text of a table into cells, by the rules that `RecordCounter` counts it with.

use serde::{Deserialize, Serialize};

use crate::options::Quoting;

/// How the cells of a table are written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Syntax {
    pub delimiter: u8,
    pub quoting: Quoting,
    /// Whether the spaces after a delimiter are padding, as in `a, b`.
    pub pads_after: bool,
    /// Whether those before one are, as in `a | b`.
    pub pads_before: bool,
}

/// Whether a byte can be part of a row that is still empty.
fn is_filler(byte: u8, delimiter: u8) -> bool {
    byte <= b' ' || byte == delimiter
}

impl Syntax {
    pub fn plain(delimiter: u8, quoting: Quoting) -> Syntax {
        Syntax { delimiter, quoting, pads_after: false, pads_before: false }
    }

    /// The length of the empty rows at the start of `text`. An empty row has nothing but white
    /// space and delimiters. Unless the text has `ended`, an unfinished one is left out.
    pub fn empty_rows(&self, text: &[u8], ended: bool) -> usize {
        match text.iter().position(|byte| !is_filler(*byte, self.delimiter)) {
            None if ended => text.len(),
            filled => {
                let filler = &text[..filled.unwrap_or(text.len())];
                memchr::memrchr2(b'\r', b'\n', filler).map_or(0, |last| last + 1)
            }
        }
    }

    /// The length of the padding at the start of a cell that follows a delimiter.
    pub fn padding(&self, text: &[u8]) -> usize {
        if self.pads_after { text.iter().take_while(|byte| **byte == b' ').count() } else { 0 }
    }

    /// Passes the text of the cell at `at` to `add` in parts, and advances `at` past it. Returns
    /// false if its quoting is invalid, because text follows the closing quote.
    pub fn cell(&self, text: &[u8], at: &mut usize, mut add: impl FnMut(&[u8])) -> bool {
        let is_quoted = self.quoting != Quoting::Text && text.get(*at) == Some(&b'"');
        if is_quoted {
            *at = self.quoted(text, *at + 1, &mut add);
        }
        let rest = &text[*at..];
        let mut rest =
            &rest[..memchr::memchr3(self.delimiter, b'\r', b'\n', rest).unwrap_or(rest.len())];
        let is_valid = !is_quoted || rest.is_empty();
        *at += rest.len();
        if self.pads_before && text.get(*at) == Some(&self.delimiter) {
            rest = &rest[..rest.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)];
        }
        // Spark leaves the escapes of an unquoted cell as they are, but never puts a quote in one.
        while let Quoting::Escaped(escape) = self.quoting
            && let Some(found) = memchr::memmem::find(rest, &[escape, b'"'])
        {
            add(&rest[..found]);
            add(b"\"");
            rest = &rest[found + 2..];
        }
        add(rest);
        is_valid
    }

    /// Reads from just after an opening quote. Returns the offset after the closing one.
    fn quoted(&self, text: &[u8], mut at: usize, add: &mut impl FnMut(&[u8])) -> usize {
        let escape = if let Quoting::Escaped(escape) = self.quoting { escape } else { b'"' };
        while let Some(length) = memchr::memchr2(b'"', escape, &text[at..]) {
            add(&text[at..at + length]);
            at += length + 1;
            match (text[at - 1], text.get(at)) {
                (found, Some(&next)) if next == b'"' || next == found => {
                    add(&[next]);
                    at += 1;
                }
                (b'"', _) => return at,
                (found, _) => add(&[found]),
            }
        }
        add(&text[at..]);
        text.len()
    }
}
