//! Counts the lines of plain text. LF ends a line, and so does CR in a file that has no LF at all.

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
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
    #[serde(skip)]
    marker: Marker,
}

impl Counter for TextCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.marker.count_lines(bytes, |part| {
            self.line_feeds += memchr::memchr_iter(b'\n', part).count() as u64;
            self.line_feeds
        });
        if self.line_feeds == 0 {
            self.carriage_returns += memchr::memchr_iter(b'\r', bytes).count() as u64;
        }
        self.last = bytes.last().copied().or(self.last);
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        self.marker = Marker::from_start(spacing);
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let (ended, ending) = if self.line_feeds > 0 {
            (self.line_feeds, b'\n')
        } else {
            (self.carriage_returns, b'\r')
        };
        let rows = ended + u64::from(self.last.is_some_and(|last| last != ending));
        let blocks = self.marker.finish(Framing::Text).filter(|_| ending == b'\n');
        Ok(Count { blocks, ..Count::of(rows) })
    }
}
