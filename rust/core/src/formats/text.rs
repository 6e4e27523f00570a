//! Counts the lines of plain text. LF ends a line, and so does CR in a file that has no LF at all.

use serde::{Deserialize, Serialize};

use super::{Count, Counter, Failure, Format, Shape, Tail};

pub static FORMAT: Format = Format {
    name: "text",
    suffixes: &["txt", "text"],
    media_type: "text/plain",
    shape: Shape::Text { structured: false },
    counter: |_| Box::<Lines>::default(),
};

#[derive(Default, Serialize, Deserialize)]
struct Lines {
    feeds: u64,
    returns: u64,
    last: Option<u8>,
}

impl Counter for Lines {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.feeds += memchr::memchr_iter(b'\n', bytes).count() as u64;
        if self.feeds == 0 {
            self.returns += memchr::memchr_iter(b'\r', bytes).count() as u64;
        }
        self.last = bytes.last().copied().or(self.last);
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let (ended, ending) =
            if self.feeds > 0 { (self.feeds, b'\n') } else { (self.returns, b'\r') };
        Ok(Count::of(ended + u64::from(self.last.is_some_and(|last| last != ending))))
    }
}
