//! Checks the CRCs of a Parquet file's pages, which takes no decompression.

use crc_fast::{CrcAlgorithm, Digest};

use super::thrift::{Reader, kind};
use crate::error::Failure;
use crate::formats::footer::Tail;
use crate::problem::Problem;

/// Enough for a page's header, unless it holds long statistics.
const HEADER_READ_BYTES: u64 = 4 << 10;
/// Small enough to stay in the CPU's cache between being read and being summed.
const READ_BYTES: u64 = 256 << 10;

/// The pages of one column in one row group.
#[derive(Debug)]
pub struct Chunk {
    pub start: u64,
    pub size: u64,
    pub values: u64,
}

#[derive(Default)]
struct PageHeader {
    length: u64,
    page_size: u64,
    crc: Option<u32>,
    /// Zero in a dictionary page.
    values: u64,
}

/// Fails if a page's CRC is wrong. Returns whether the CRCs vouch for every page. They do not if a
/// page has none, or if the pages are not laid out as the footer says, which old writers got wrong.
pub fn check_pages(file: &dyn Tail, chunks: &[Chunk]) -> Result<bool, Failure> {
    let mut all_checked = true;
    for chunk in chunks {
        all_checked &= check_chunk(file, chunk)?;
    }
    Ok(all_checked)
}

fn check_chunk(file: &dyn Tail, chunk: &Chunk) -> Result<bool, Failure> {
    let (mut at, mut values) = (chunk.start, 0u64);
    let end = chunk.start.saturating_add(chunk.size).min(file.size());
    while at < end {
        let Some(bytes) = file.read_at(at, HEADER_READ_BYTES.min(end - at) as usize)? else {
            return Ok(false);
        };
        let Some(header @ PageHeader { crc: Some(stated), .. }) = read_header(&bytes) else {
            return Ok(false);
        };
        let (start, stop) = (at + header.length, at + header.length + header.page_size);
        if stop > end {
            return Ok(false);
        }
        let mut crc = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
        for offset in (start..stop).step_by(READ_BYTES as usize) {
            match file.read_at(offset, READ_BYTES.min(stop - offset) as usize)? {
                Some(bytes) => crc.update(&bytes),
                None => return Ok(false),
            }
        }
        if crc.finalize() != u64::from(stated) {
            let cause = format_args!("the Parquet page at byte {at} fails its CRC");
            return Err(Problem::corrupt(cause).into());
        }
        (at, values) = (stop, values.saturating_add(header.values));
    }
    Ok(values == chunk.values)
}

/// Reads a `PageHeader`. The numbers are those of `parquet.thrift`.
fn read_header(bytes: &[u8]) -> Option<PageHeader> {
    let (mut reader, mut header) = (Reader(bytes), PageHeader::default());
    let size = |reader: &mut Reader| u32::try_from(reader.integer()?).ok().map(u64::from);
    reader.fields(|reader, id, kind| {
        match (id, kind) {
            (3, kind::I32) => header.page_size = size(reader)?,
            (4, kind::I32) => header.crc = Some(reader.integer()? as u32),
            (5 | 8, kind::STRUCT) => reader.fields(|reader, id, kind| {
                let is_count = (id, kind) == (1, kind::I32);
                if is_count {
                    header.values = size(reader)?;
                }
                Some(is_count)
            })?,
            _ => return Some(false),
        }
        Some(true)
    })?;
    Some(PageHeader { length: (bytes.len() - reader.0.len()) as u64, ..header })
}
