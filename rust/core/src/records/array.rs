//! Splits a JSON array into its elements. It only finds the commas, because the counter validates
//! the syntax.

use super::batch::{CHUNK_BYTES, Records};
use crate::formats::json::first_non_space;

pub struct ArraySplitter {
    /// The bytes before the array, until they have been skipped.
    offset: usize,
    opened: bool,
    closed: bool,
    newlines: u64,
}

impl ArraySplitter {
    /// Starts a splitter, given the array's offset in the text and the lines before that text.
    pub fn at(offset: usize, newlines: u64) -> ArraySplitter {
        ArraySplitter { offset, opened: false, closed: false, newlines }
    }

    /// Starts a splitter for text that begins with one of the elements.
    pub fn at_element() -> ArraySplitter {
        ArraySplitter { opened: true, ..ArraySplitter::at(0, 0) }
    }

    /// Adds complete elements to `found`, up to `limit`. Returns the number of bytes consumed.
    pub fn split(&mut self, text: &[u8], limit: usize, found: &mut Records) -> usize {
        let mut used = std::mem::take(&mut self.offset);
        self.count_line_breaks(&text[..used]);
        while !self.closed && found.lines.len() < limit {
            let start = first_non_space(&text[used..]).map_or(text.len(), |gap| used + gap);
            self.count_line_breaks(&text[used..start]);
            used = start;
            if start == text.len() {
                break;
            }
            let end = if self.opened { end_of_value(text, start) } else { Some(start) };
            let Some(end) = end else { break };
            if end > start {
                found.spans.push(start..end);
                found.lines.push(self.newlines + 1);
            }
            self.count_line_breaks(&text[start..=end]);
            (self.opened, self.closed, used) = (true, matches!(text[end], b']' | b'}'), end + 1);
        }
        if self.closed { text.len() } else { used }
    }

    fn count_line_breaks(&mut self, text: &[u8]) {
        self.newlines += memchr::memchr_iter(b'\n', text).count() as u64;
    }
}

/// Finds the comma or bracket after the value at `at`, if it has arrived. A long run of white space
/// also ends the value, so that it need not be buffered.
fn end_of_value(text: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match text.get(at)? {
            b',' | b']' | b'}' if depth == 0 => return Some(at),
            b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => {
                let gap = first_non_space(&text[at..]).unwrap_or(text.len() - at);
                if gap >= CHUNK_BYTES {
                    return Some(at);
                }
                at += gap - 1;
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}
