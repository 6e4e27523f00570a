//! Splits text and JSON Lines into lines.

use super::Records;
use crate::formats::json::first_visible;
use crate::simd::count_plain_line_starts;

/// If this many bytes contain CR but no LF, the whole file is assumed to end its lines with CR.
const SEARCHED_FOR_LF: usize = 16 << 20;

pub struct Lines {
    ending: u8,
    keeps_blank: bool,
    /// The number of lines so far, including blank ones.
    passed: u64,
}

impl Lines {
    pub fn of_json(passed: u64) -> Lines {
        Lines { ending: b'\n', keeps_blank: false, passed }
    }

    /// Returns None if `start` is too short to show which byte ends a line.
    pub fn of_text(start: &[u8], whole: bool) -> Option<Lines> {
        let has = |byte| memchr::memchr(byte, start).is_some();
        let judged = whole || start.len() >= SEARCHED_FOR_LF && has(b'\r');
        let ending = if has(b'\n') { b'\n' } else { judged.then_some(b'\r')? };
        Some(Lines { ending, keeps_blank: true, passed: 0 })
    }

    /// Skips all complete lines by counting them. Returns their total length and their number, or
    /// None if there are more than `most` or if one may be a blank line that is not a record.
    pub fn pass(&mut self, text: &[u8], most: usize) -> Option<(usize, usize)> {
        let whole = &text[..=memchr::memrchr(self.ending, text)?];
        let count = if self.keeps_blank {
            memchr::memchr_iter(self.ending, whole).count()
        } else {
            count_plain_line_starts(whole).filter(|_| whole[0] > b' ')? as usize + 1
        };
        (count <= most).then(|| {
            self.passed += count as u64;
            (whole.len(), count)
        })
    }

    /// Adds complete lines to `found`, up to `most`. Returns the number of bytes consumed.
    pub fn split(&mut self, text: &[u8], ended: bool, most: usize, found: &mut Records) -> usize {
        let unended = ended && text.last().is_some_and(|last| *last != self.ending);
        let mut start = 0;
        for end in memchr::memchr_iter(self.ending, text).chain(unended.then_some(text.len())) {
            self.passed += 1;
            let line = &text[start..end];
            if self.keeps_blank || first_visible(line).is_some() {
                found.spans.push(start..end - usize::from(line.ends_with(b"\r")));
                found.lines.push(self.passed);
            }
            start = text.len().min(end + 1);
            if found.lines.len() == most {
                break;
            }
        }
        start
    }
}
