//! Splits text and JSON Lines into lines.

use super::batch::{BYTE_ORDER_MARK, Records};
use crate::formats::json::first_non_space;
use crate::simd::count_plain_line_starts;

/// If this many bytes contain CR but no LF, the whole file is assumed to end its lines with CR.
const LF_SEARCH_BYTES: usize = 16 << 20;

pub struct LineSplitter {
    ending: u8,
    keeps_blank: bool,
    /// The number of lines so far, including blank ones.
    line_count: u64,
}

impl LineSplitter {
    pub fn for_json(line_count: u64) -> LineSplitter {
        LineSplitter { ending: b'\n', keeps_blank: false, line_count }
    }

    pub fn for_lf_text() -> LineSplitter {
        LineSplitter { ending: b'\n', keeps_blank: true, line_count: 0 }
    }

    /// Returns None if `start` is too short to show which byte ends a line.
    pub fn for_text(start: &[u8], whole: bool) -> Option<LineSplitter> {
        let has = |byte| memchr::memchr(byte, start).is_some();
        let judged = whole || start.len() >= LF_SEARCH_BYTES && has(b'\r');
        let ending = if has(b'\n') { b'\n' } else { judged.then_some(b'\r')? };
        Some(LineSplitter { ending, ..LineSplitter::for_lf_text() })
    }

    /// Skips all complete lines by counting them. Returns their total length and their number, or
    /// None if there are more than `limit` or if one may be a blank line that is not a record.
    pub fn skip(&mut self, text: &[u8], limit: usize) -> Option<(usize, usize)> {
        let whole = &text[..=memchr::memrchr(self.ending, text)?];
        let count = if self.keeps_blank {
            memchr::memchr_iter(self.ending, whole).count()
        } else {
            count_plain_line_starts(whole).filter(|_| whole[0] > b' ')? as usize + 1
        };
        (count <= limit).then(|| {
            self.line_count += count as u64;
            (whole.len(), count)
        })
    }

    /// Adds complete lines to `found`, up to `limit`. Returns the number of bytes consumed.
    pub fn split(&mut self, text: &[u8], ended: bool, limit: usize, found: &mut Records) -> usize {
        let unterminated = ended && text.last().is_some_and(|last| *last != self.ending);
        let mut start = 0;
        for end in memchr::memchr_iter(self.ending, text).chain(unterminated.then_some(text.len()))
        {
            self.line_count += 1;
            let line = &text[start..end];
            if self.keeps_blank || first_non_space(line).is_some() {
                let mark =
                    if line.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
                found.spans.push(start + mark..end - usize::from(line.ends_with(b"\r")));
                found.lines.push(self.line_count);
            }
            start = text.len().min(end + 1);
            if found.lines.len() == limit {
                break;
            }
        }
        start
    }
}
