//! Counts the lines of plain text. LF ends a line, and so does CR in a file that has no LF at all.

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use crate::error::Failure;

pub static FORMAT: Format = Format {
    name: "text",
    suffixes: &["txt", "text"],
    media_type: "text/plain",
    kind: FormatKind::Text { structured: false },
    counter: |_| Box::<TextCounter>::default(),
};

#[derive(Default, Serialize, Deserialize)]
struct TextCounter {
    line_feeds: u64,
    carriage_returns: u64,
    last: Option<u8>,
}

impl Counter for TextCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.line_feeds += memchr::memchr_iter(b'\n', bytes).count() as u64;
        if self.line_feeds == 0 {
            self.carriage_returns += memchr::memchr_iter(b'\r', bytes).count() as u64;
        }
        self.last = bytes.last().copied().or(self.last);
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let (ended, ending) = if self.line_feeds > 0 {
            (self.line_feeds, b'\n')
        } else {
            (self.carriage_returns, b'\r')
        };
        Ok(Count::of(ended + u64::from(self.last.is_some_and(|last| last != ending))))
    }
}
