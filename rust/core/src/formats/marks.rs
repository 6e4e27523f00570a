//! Notes where some of a shard's rows begin, so that a reader can start there.

/// How the bytes between two marks are cut into rows. The numbers are part of the seek file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Framing {
    JsonLines = 1,
    Text = 2,
    JsonArray = 3,
    Table = 4,
    Tar = 5,
    TfRecord = 6,
    Warc = 7,
    ArrowBatches = 8,
}

/// This many rows come before this offset of the decompressed shard, and the next begins there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub row: u64,
    pub offset: u64,
}

/// The marks of a shard, and how to read from them.
#[derive(Debug, PartialEq, Eq)]
pub struct Blocks {
    pub framing: Framing,
    pub marks: Vec<Mark>,
    /// What else the framing needs to know, as JSON. It may be empty.
    pub settings: String,
}

/// Keeps the first place that it is offered after each multiple of a spacing. By default it is off.
pub struct Marker {
    spacing: u64,
    /// No place before this offset is wanted.
    pub next: u64,
    marks: Vec<Mark>,
    /// The bytes that `count_lines` has been given.
    position: u64,
}

impl Default for Marker {
    fn default() -> Marker {
        Marker { spacing: 0, next: u64::MAX, marks: Vec::new(), position: 0 }
    }
}

impl Marker {
    /// The first place that is offered must be that of row 0.
    pub fn new(spacing: u64) -> Marker {
        Marker { spacing, next: 0, ..Marker::default() }
    }

    /// For a format whose rows begin at its first byte.
    pub fn from_start(spacing: u64) -> Marker {
        let mut marker = Marker::new(spacing);
        marker.offer(0, 0);
        marker
    }

    #[inline]
    pub fn offer(&mut self, row: u64, offset: u64) {
        if offset >= self.next && self.marks.last().is_none_or(|last| last.row < row) {
            self.push(row, offset);
        }
    }

    /// Keeps a place wherever it is, unless the marker is off.
    pub fn push(&mut self, row: u64, offset: u64) {
        if let Some(passed) = offset.checked_div(self.spacing) {
            self.marks.push(Mark { row, offset });
            self.next = (passed + 1) * self.spacing;
        }
    }

    pub fn restart(&mut self) {
        if self.spacing > 0 {
            *self = Marker::new(self.spacing);
        }
    }

    /// Passes the bytes to `count`, which returns the rows so far, and marks the starts of lines.
    pub fn count_lines(&mut self, mut bytes: &[u8], mut count: impl FnMut(&[u8]) -> u64) {
        while let Ok(early) = usize::try_from(self.next.saturating_sub(self.position + 1))
            && let Some(at) = bytes.get(early..).and_then(|rest| memchr::memchr(b'\n', rest))
        {
            let lines;
            (lines, bytes) = bytes.split_at(early + at + 1);
            self.position += lines.len() as u64;
            self.offer(count(lines), self.position);
        }
        self.position += bytes.len() as u64;
        count(bytes);
    }

    /// Returns None if there is no mark.
    pub fn finish(&mut self, framing: Framing) -> Option<Blocks> {
        let marks = std::mem::take(&mut self.marks);
        (!marks.is_empty()).then_some(Blocks { framing, marks, settings: String::new() })
    }
}
