//! Finds a second copy of a table's header, as `cat` of two files leaves.

use serde::{Deserialize, Serialize};

/// Searches a stream for a line.
#[derive(Serialize, Deserialize)]
pub struct RepeatFinder {
    /// The header, and the first byte of its line break.
    line: Vec<u8>,
    /// The last bytes so far, in which a copy may have begun.
    recent: Vec<u8>,
    pub has_found: bool,
}

impl RepeatFinder {
    pub fn new(line: Vec<u8>) -> RepeatFinder {
        RepeatFinder { line, recent: Vec::new(), has_found: false }
    }

    /// Takes the next bytes of the table, starting with its header.
    pub fn update(&mut self, bytes: &[u8]) {
        let length = self.line.len();
        self.recent.extend_from_slice(&bytes[..bytes.len().min(length)]);
        self.has_found = self.has_found || self.is_in(&self.recent) || self.is_in(bytes);
        if bytes.len() > length {
            bytes[bytes.len() - length..].clone_into(&mut self.recent);
        }
        self.recent.drain(..self.recent.len().saturating_sub(length));
    }

    fn is_in(&self, text: &[u8]) -> bool {
        // The last is the end of a byte order mark.
        let begins_line = |at: usize| matches!(text[..at], [.., b'\r' | b'\n' | 0xbf]);
        memchr::memmem::find_iter(text, &self.line).any(begins_line)
    }
}
