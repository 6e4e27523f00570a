//! Notes the places in a compressed file at which a new decoder can start.

/// A point with a window comes no sooner than this many times the window's stored size after the
/// point before. So the windows take at most 0.36% of the file's size.
const BYTES_PER_WINDOW_BYTE: u64 = 280;
/// Packing a window takes about as long as decoding ten kilobytes.
const MIN_WINDOW_SPACING: u64 = 1 << 20;

/// The start of a member, or of a block of DEFLATE.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Point {
    /// The offset in the file.
    pub stored: u64,
    /// The bytes of output before it.
    pub decoded: u64,
    /// How many bits of the first byte belong to the block before.
    pub used_bits: u8,
    /// The last 32 KiB of that output as a zstd frame, or nothing at the start of a member.
    pub window: Vec<u8>,
}

/// The points that one decoder has passed. Their offsets count from where it began.
#[derive(Default)]
pub struct Points {
    pub list: Vec<Point>,
    /// The decoder's input and output so far.
    pub consumed: u64,
    pub produced: u64,
    /// No window is wanted before this offset.
    next_window: u64,
}

impl Points {
    pub fn member(&mut self, stored: u64, decoded: u64) {
        self.push(Point { stored, decoded, ..Point::default() });
    }

    /// Offers the start of a block of DEFLATE, with the output before it.
    pub fn block(&mut self, point: Point, history: &[u8]) {
        let Some(last) = self.list.last().filter(|_| point.stored >= self.next_window) else {
            return;
        };
        let Ok(window) = zstd::bulk::compress(history, 1) else { return };
        let distance = BYTES_PER_WINDOW_BYTE * window.len() as u64;
        self.next_window = last.stored + distance;
        if point.stored >= self.next_window {
            self.push(Point { window, ..point });
            self.next_window = self.next_window.max(point.stored + distance);
        }
    }

    fn push(&mut self, point: Point) {
        self.next_window = point.stored + MIN_WINDOW_SPACING;
        self.list.push(point);
    }

    /// Adds those of the decoder that went on from where this one ended.
    pub fn append(&mut self, later: Points) {
        self.list.extend(later.list.into_iter().map(|point| Point {
            stored: self.consumed + point.stored,
            decoded: self.produced + point.decoded,
            ..point
        }));
        self.consumed += later.consumed;
        self.produced += later.produced;
    }
}
