//! The two ways to count JSON Lines: a fast count that parses only the last line, and a deep check
//! that parses every line.

use serde::{Deserialize, Serialize};

use super::keys::KeyTypes;
use crate::json::{SyntaxError, Validator};
use crate::simd::count_plain_line_starts;

/// The current line is buffered in case it is the last. A longer line than this is parsed as it
/// arrives instead, which bounds the memory.
const MAX_BUFFERED_LINE: usize = 4 << 20;

/// The index of the first byte that is not white space.
pub fn first_non_space(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))
}

/// Counts the lines that are not blank, and parses only the last.
#[derive(Default, Serialize, Deserialize)]
pub struct LineCounter {
    pub rows: u64,
    /// Whether the unfinished line has been counted, that is, is not blank.
    pub in_record: bool,
    /// The unfinished line, until it grows past `MAX_BUFFERED_LINE`.
    buffered: Vec<u8>,
    /// The parser of an unfinished line that was too long to buffer.
    long_line: Option<Box<Validator>>,
}

impl LineCounter {
    pub fn update(&mut self, bytes: &[u8]) {
        self.count(bytes);
        let last_newline = memchr::memrchr(b'\n', bytes);
        if last_newline.is_some() {
            self.buffered.clear();
            self.long_line = None;
        }
        // The caller checks the first record, which may be a whole document on one line.
        if self.rows > 1 && self.in_record {
            self.buffer(&bytes[last_newline.map_or(0, |at| at + 1)..]);
        }
    }

    /// Parses the unfinished line, which must not be the first record.
    pub fn check_last(&mut self) -> Result<(), SyntaxError> {
        let validator = self.long_line.get_or_insert_default();
        validator.feed(&self.buffered);
        validator.verdict()
    }

    fn count(&mut self, mut bytes: &[u8]) {
        let mut try_fast = true;
        loop {
            if !self.in_record {
                let Some(start) = first_non_space(bytes) else { return };
                (self.rows, self.in_record, bytes) = (self.rows + 1, true, &bytes[start..]);
            }
            if std::mem::take(&mut try_fast)
                && let Some(starts) = count_plain_line_starts(bytes)
            {
                (self.rows, self.in_record) = (self.rows + starts, bytes.last() != Some(&b'\n'));
                return;
            }
            let Some(end) = memchr::memchr(b'\n', bytes) else { return };
            (self.in_record, bytes) = (false, &bytes[end + 1..]);
        }
    }

    fn buffer(&mut self, mut bytes: &[u8]) {
        if self.buffered.is_empty() && self.long_line.is_none() {
            bytes = &bytes[first_non_space(bytes).unwrap_or(bytes.len())..];
        }
        if self.long_line.is_none() && self.buffered.len() + bytes.len() <= MAX_BUFFERED_LINE {
            return self.buffered.extend_from_slice(bytes);
        }
        let validator = self.long_line.get_or_insert_default();
        validator.feed(&std::mem::take(&mut self.buffered));
        validator.feed(bytes);
    }
}

/// Parses every line that ends in LF, and collects the keys of all.
#[derive(Default, Serialize, Deserialize)]
pub struct LineValidator {
    lines: u64,
    current: Validator,
    pub keys: KeyTypes,
    /// Whether the unfinished line is not blank.
    in_record: bool,
    /// The number of the first invalid line, counted from 1, and its error.
    pub bad_line: Option<(u64, SyntaxError)>,
}

impl LineValidator {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while self.bad_line.is_none() {
            let end = memchr::memchr(b'\n', bytes);
            let part = &bytes[..end.unwrap_or(bytes.len())];
            self.current.feed_observed(part, &mut self.keys);
            self.in_record = self.in_record || first_non_space(part).is_some();
            let Some(end) = end else { return };
            self.lines += 1;
            let error = self.current.verdict().err().filter(|_| self.in_record);
            self.bad_line = error.map(|error| (self.lines, error));
            (self.current, self.in_record) = Default::default();
            bytes = &bytes[end + 1..];
        }
    }
}
