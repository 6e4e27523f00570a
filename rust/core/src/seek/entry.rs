//! Encodes one shard's entry of the seek file.

use std::path::Path;

use crc_fast::crc32_iscsi;

use super::pages::Pages;
use crate::codecs::Point;
use crate::content::{NameClaim, Places};
use crate::formats::{Blocks, Framing, Mark};
use crate::options::FormatOptions;

/// A smaller file has no entry. It is read whole, and checked against its digest.
pub const MIN_SEEKABLE_BYTES: u64 = 64 << 10;
/// The least distance between two points that are kept, in a file of many small members.
const POINT_SPACING: u64 = 64 << 10;
/// A compressed file has at most one mark for this many stored bytes.
const STORED_BYTES_PER_MARK: u64 = 16 << 10;

/// An entry's tables, which a reader loads whole, and the windows that follow them.
pub struct Entry {
    pub tables: Vec<u8>,
    pub windows: Vec<u8>,
}

pub fn encode(size: u64, pages: Pages, places: Places) -> Entry {
    let mut last = None;
    let is_kept = |point: &Point| {
        let is_far = last.is_none_or(|last| point.stored >= last + POINT_SPACING);
        last = if is_far { Some(point.stored) } else { last };
        is_far
    };
    let points: Vec<Point> = places.points.into_iter().filter(is_kept).collect();
    let most_marks = if points.is_empty() { u64::MAX } else { size / STORED_BYTES_PER_MARK };
    let blocks = places.blocks.and_then(|blocks| {
        Some((blocks.framing as u32, steps(&thinned(&blocks, most_marks))?, blocks.settings))
    });
    let (framing, marks, settings) = blocks.unwrap_or_default();

    let mut tables = [size, places.decoded_size].map(u64::to_le_bytes).concat();
    let counts = [pages.page_bytes, framing as usize, marks.len(), points.len(), settings.len()];
    tables.extend(counts.into_iter().flat_map(|count| (count as u32).to_le_bytes()));
    tables.extend(pages.finish());
    tables.extend(marks.as_flattened().iter().flat_map(|step| step.to_le_bytes()));
    for Point { stored, decoded, used_bits, window } in &points {
        tables.extend([stored, decoded].into_iter().flat_map(|offset| offset.to_le_bytes()));
        let fields = [u32::from(*used_bits), window.len() as u32, crc32_iscsi(window)];
        tables.extend(fields.into_iter().flat_map(u32::to_le_bytes));
    }
    tables.extend(settings.as_bytes());
    Entry { tables, windows: points.into_iter().flat_map(|point| point.window).collect() }
}

/// Keeps about `most` of the marks, with the first and the last. Arrow's are its batches' numbers.
fn thinned(blocks: &Blocks, most: u64) -> Vec<Mark> {
    let (last, rest) = blocks.marks.split_last().expect("a mark at the end");
    let is_needed = blocks.framing == Framing::ArrowBatches;
    let step = if is_needed { 1 } else { (rest.len() as u64).div_ceil(most.max(1)).max(1) };
    rest.iter().step_by(step as usize).chain([last]).copied().collect()
}

/// The rows and the bytes from each mark's forerunner. None if a block is of 4 GiB or more.
fn steps(marks: &[Mark]) -> Option<Vec<[u32; 2]>> {
    let before = std::iter::once(&Mark { row: 0, offset: 0 }).chain(marks);
    let step = |(from, to): (&Mark, &Mark)| {
        Some([(to.row - from.row).try_into().ok()?, (to.offset - from.offset).try_into().ok()?])
    };
    before.zip(marks).map(step).collect()
}

/// The key of a file's entry. The format that its name claims is a part, as the marks depend on it.
pub fn seek_key(digest: &str, name: &Path) -> [u8; 16] {
    let claim = NameClaim::of(name, &FormatOptions::default());
    let text = format!("{digest} {}", claim.format.map_or("", |format| format.media_type));
    *blake3::hash(text.as_bytes()).as_bytes().first_chunk().expect("a digest of 32 bytes")
}
