//! Counts the rows of a Parquet file from its footer alone. A deep check also reads the pages' CRCs.
//!
//! The footer is parsed here because little of it is needed. The `parquet` crate builds every
//! column chunk's metadata, and recurses through a schema of any depth, so a damaged footer could
//! crash the process.

mod checksums;
mod schema;
mod thrift;

use std::collections::TryReserveError;

use serde::{Deserialize, Serialize};

use super::footer::{MagicCheck, Tail, footer, trailer};
use super::format::{Count, Counter, Format, FormatKind};
use super::types::Column;
use crate::error::{Failure, require_memory};
use crate::options::Depth;
use crate::problem::{Problem, ProblemKind};
use checksums::Chunk;
use schema::Element;
use thrift::{Reader, kind};

pub const NAME: &str = "Parquet";
const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// Bounds memory: a footer can declare an element in one byte, and each takes about a hundred.
const MAX_SCHEMA_ELEMENTS: usize = 2_000_000;

pub static FORMAT: Format = Format {
    name: NAME,
    suffixes: &["parquet", "parq", "pq"],
    media_type: "application/vnd.apache.parquet",
    kind: FormatKind::Binary {
        signature: |head| head.starts_with(MAGIC) || head.starts_with(ENCRYPTED_MAGIC),
        has_footer: true,
    },
    counter: |options| {
        Box::new(ParquetCounter {
            magic: MagicCheck::default(),
            is_deep: options.depth == Depth::Deep,
        })
    },
};

/// The note of a deep check that is not finished. The Python layer then decodes the file.
pub const UNCHECKED_PAGES: &str =
    "no CRC vouches for some Parquet pages, and they were not decoded";

/// What a Parquet footer says.
#[derive(Debug, Default)]
pub struct ParquetFooter {
    /// The sum over the row groups. The footer's own total is wrong in some real files.
    pub rows: u64,
    /// The number of row groups.
    pub row_groups: u64,
    /// The top-level columns.
    pub columns: Vec<Column>,
    /// The bytes of all column chunks.
    data_bytes: u64,
    /// Whether the chunks are in other files, as those of a `_metadata` summary are.
    external: bool,
    /// An upper bound on where the last chunk, index or Bloom filter ends.
    data_end: u64,
    /// The bytes between `data_end` and the footer.
    unexplained: u64,
    /// The column chunks, if they were asked for.
    chunks: Option<Vec<Chunk>>,
}

#[derive(Serialize, Deserialize)]
struct ParquetCounter {
    magic: MagicCheck,
    is_deep: bool,
}

impl Counter for ParquetCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.magic.update(bytes, NAME, &[MAGIC, ENCRYPTED_MAGIC])
    }

    fn finish(self: Box<Self>, tail: &dyn Tail) -> Result<Count, Failure> {
        Ok(match read_unencrypted_footer(tail, self.is_deep)? {
            None => Count::unknown("the Parquet footer is encrypted"),
            Some(footer) if footer.external => Count::unknown("a Parquet summary of other files"),
            Some(footer) => {
                let note = check_data(tail, &footer)?.map(Into::into);
                Count { columns: Some(footer.columns), note, ..Count::of(footer.rows) }
            }
        })
    }
}

/// Checks the bytes before the footer, as far as was asked. Returns a note if doubt remains.
fn check_data(file: &dyn Tail, footer: &ParquetFooter) -> Result<Option<&'static str>, Failure> {
    /// Allows for `data_end` being only an upper bound.
    const SEARCH_BYTES: u64 = 64 << 10;
    let is_explained = footer.unexplained == 0;
    if !is_explained {
        // If another file was put before this one, the two meet here.
        let start = footer.unexplained.saturating_sub(2 * MAGIC.len() as u64);
        let bytes = file.read_at(start, SEARCH_BYTES.min(file.size() - start) as usize)?;
        if bytes.is_some_and(|bytes| memchr::memmem::find(&bytes, b"PAR1PAR1").is_some()) {
            let cause = "several Parquet files are joined end to end, which no reader can follow";
            return Err(
                Problem::new(ProblemKind::Corrupt, cause, "keep them as separate files").into()
            );
        }
    }
    if let Some(chunks) = &footer.chunks {
        return Ok(
            (!(checksums::check_pages(file, chunks)? && is_explained)).then_some(UNCHECKED_PAGES)
        );
    }
    // The format lets a writer put anything there, so this cannot be called damage.
    let note = "the Parquet footer does not account for all of the file, as when a download starts \
        over; --deep checks it";
    Ok((!is_explained).then_some(note))
}

/// Parses the footer, and treats an encrypted one as a problem.
pub fn read_footer(tail: &dyn Tail) -> Result<ParquetFooter, Failure> {
    let remedy = "read it with its key";
    let encrypted =
        || Problem::new(ProblemKind::NotData, "the Parquet footer is encrypted", remedy);
    Ok(read_unencrypted_footer(tail, false)?.ok_or_else(encrypted)?)
}

/// Parses and checks the footer. Returns None if it is encrypted.
fn read_unencrypted_footer(
    tail: &dyn Tail,
    with_chunks: bool,
) -> Result<Option<ParquetFooter>, Failure> {
    let bytes = match trailer::<8>(tail)? {
        Some([a, b, c, d, magic @ ..]) if magic == MAGIC => {
            footer(tail, [a, b, c, d], MAGIC, NAME)?
        }
        Some(end) if end.ends_with(ENCRYPTED_MAGIC) => return Ok(None),
        _ => return Err(Problem::truncated("the Parquet footer is missing").into()),
    };
    let mut footer = parse(&bytes, with_chunks)?.ok_or_else(|| {
        Problem::corrupt(
            "the Parquet footer is damaged, or its schema is past our limits of size or depth",
        )
    })?;
    if !footer.external && footer.data_bytes > tail.size() - bytes.len() as u64 {
        return Err(
            Problem::truncated("the Parquet footer describes more data than the file has").into()
        );
    }
    let ends = 2 * MAGIC.len() as u64 + 4;
    footer.unexplained = (tail.size() - bytes.len() as u64 - ends).saturating_sub(footer.data_end);
    Ok(Some(footer))
}

/// Reads `FileMetaData`. None if it is damaged.
fn parse(bytes: &[u8], with_chunks: bool) -> Result<Option<ParquetFooter>, TryReserveError> {
    let mut footer =
        ParquetFooter { chunks: with_chunks.then(Vec::new), ..ParquetFooter::default() };
    if with_chunks {
        // A chunk that has pages takes at least six bytes of the footer.
        require_memory(bytes.len() / 6 * size_of::<Chunk>())?;
    }
    let mut elements = Vec::new();
    let mut has_row_groups = false;
    let mut reserved = Ok(());
    let read = Reader(bytes).fields(|reader, id, kind| {
        match (id, kind) {
            (2, kind::LIST) => reader.structs(|reader| {
                reserved = elements.try_reserve(1);
                reserved.as_ref().ok()?;
                elements.push(Element::read(reader)?);
                (elements.len() <= MAX_SCHEMA_ELEMENTS).then_some(())
            })?,
            (4, kind::LIST) => {
                has_row_groups = true;
                reader.structs(|reader| footer.add_row_group(reader))?;
            }
            _ => return Some(false),
        }
        Some(true)
    });
    reserved?;
    if read.is_none() || !has_row_groups {
        return Ok(None);
    }
    require_memory(elements.iter().map(Element::memory).sum())?;
    Ok(schema::columns(&elements).map(|columns| ParquetFooter { columns, ..footer }))
}

impl ParquetFooter {
    fn add_row_group(&mut self, reader: &mut Reader) -> Option<()> {
        let mut rows = None;
        reader.fields(|reader, id, kind| {
            match (id, kind) {
                (1, kind::LIST) => reader.structs(|reader| self.add_column_chunk(reader))?,
                (3, kind::I64) => rows = u64::try_from(reader.integer()?).ok(),
                _ => return Some(false),
            }
            Some(true)
        })?;
        self.rows = self.rows.checked_add(rows?)?;
        self.row_groups += 1;
        Some(())
    }

    fn add_column_chunk(&mut self, reader: &mut Reader) -> Option<()> {
        let unread = reader.0.len();
        // The numbers in `ColumnChunk` and in its `ColumnMetaData`, by their ids.
        let (mut chunk, mut meta) = ([0u64; 8], [0u64; 16]);
        let number = |reader: &mut Reader, slot: Option<&mut u64>, kind| match (slot, kind) {
            (Some(slot), kind::I32 | kind::I64) => {
                *slot = reader.integer()?.max(0) as u64;
                Some(true)
            }
            _ => Some(false),
        };
        reader.fields(|reader, id, kind| {
            match (id, kind) {
                (1, kind::BINARY) => self.external |= !reader.binary()?.is_empty(),
                (3, kind::STRUCT) => reader
                    .fields(|reader, id, kind| number(reader, meta.get_mut(id as usize), kind))?,
                _ => return number(reader, chunk.get_mut(id as usize), kind),
            }
            Some(true)
        })?;

        let [.., offset_index, offset_index_length, column_index, column_index_length] = chunk;
        let [
            ..,
            values,
            _,
            size,
            _,
            data_page,
            _,
            dictionary_page,
            _,
            _,
            bloom_filter,
            bloom_length,
        ] = meta;
        let first_page = if dictionary_page > 0 { dictionary_page } else { data_page };
        // Older writers repeat the chunk's metadata after it, and give no Bloom filter's length.
        let repeated = (unread - reader.0.len()) as u64;
        let ends = [
            (first_page + size).saturating_add(repeated),
            offset_index + offset_index_length,
            column_index + column_index_length,
            if bloom_filter > 0 && bloom_length == 0 {
                u64::MAX
            } else {
                bloom_filter + bloom_length
            },
        ];
        self.data_end = ends.into_iter().fold(self.data_end, u64::max);
        self.data_bytes = self.data_bytes.saturating_add(size);
        if let Some(chunks) = self.chunks.as_mut().filter(|_| values > 0) {
            chunks.push(Chunk { start: first_page, size, values });
        }
        Some(())
    }
}
