//! Reads a shard's flat columns of text, numbers and booleans. Strings are not copied out of their
//! decompressed pages.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{ColumnOrder, Compression, ConvertedType, SortOrder, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
pub use parquet::errors::ParquetError;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use super::guard::catch_panic;

/// The bytes read at a time for a page header, which is enough for most.
const HEADER_READ_BYTES: usize = 8 << 10;

/// Reads from a file, given an offset and the most bytes to return.
pub type ReadAt = dyn Fn(u64, usize) -> io::Result<Bytes> + Send + Sync;

/// Some values of one column.
#[allow(missing_docs)]
pub enum Values {
    Bools(Vec<Option<bool>>),
    Integers(Vec<Option<i64>>),
    Floats(Vec<Option<f64>>),
    /// Valid UTF-8.
    Texts(Vec<Option<Text>>),
}

/// A string that shares the memory of its page.
pub type Text = ByteArray;

#[derive(Clone)]
struct Source {
    read_at: Arc<ReadAt>,
    size: u64,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Source {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor> {
        Ok(Cursor { source: self.clone(), next: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = (self.read_at)(start, length.min(self.size as usize))?;
        if bytes.len() == length { Ok(bytes) } else { Err(ParquetError::EOF("a page".into())) }
    }
}

struct Cursor {
    source: Source,
    next: u64,
    held: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            self.held = (self.source.read_at)(self.next, HEADER_READ_BYTES)?;
            self.next += self.held.len() as u64;
        }
        (&mut self.held).reader().read(buffer)
    }
}

/// An open Parquet file.
pub struct Pages {
    source: Arc<Source>,
    metadata: ParquetMetaData,
}

impl Pages {
    /// Parses the footer. The caller must have checked that its schema is not nested too deeply.
    pub fn open(footer: &[u8], size: u64, read_at: Arc<ReadAt>) -> Result<Pages> {
        let metadata = catch_panic(|| ParquetMetaDataReader::decode_metadata(footer))?;
        Ok(Pages { source: Arc::new(Source { read_at, size }), metadata })
    }

    /// Each top-level column's name and, if this module can read it, its index among the leaves.
    pub fn columns(&self) -> Vec<(&str, Option<usize>)> {
        let schema = self.metadata.file_metadata().schema_descr();
        let fields = schema.root_schema().get_fields();
        let mut columns: Vec<_> = fields.iter().map(|field| (field.name(), None)).collect();
        for (leaf, column) in schema.columns().iter().enumerate() {
            let is_supported_codec = self.metadata.row_groups().iter().all(|group| {
                use Compression::*;
                let chunk = group.columns().get(leaf).filter(|chunk| chunk.file_path().is_none());
                chunk.is_some_and(|c| matches!(c.compression(), UNCOMPRESSED | SNAPPY | ZSTD(_)))
            });
            if is_plain(column) && is_supported_codec && self.has_exact_byte_ranges(leaf) {
                columns[schema.get_column_root_idx(leaf)].1 = Some(leaf);
            }
        }
        columns
    }

    /// Whether the footer says just where a leaf's pages are, as the `parquet` crate assumes.
    ///
    /// pyarrow allows for two mistakes of old writers: a dictionary offset that is not before the
    /// data (usually 0), and sizes that omit the dictionary's header (parquet-mr before 1.2.9).
    fn has_exact_byte_ranges(&self, leaf: usize) -> bool {
        let writer = self.metadata.file_metadata().created_by().unwrap_or_default();
        let is_old_parquet_mr = writer.strip_prefix("parquet-mr").is_some_and(|rest| {
            let version = rest.strip_prefix(" version ").unwrap_or("0.");
            ["0.", "1.0.", "1.1.", "1.2."].iter().any(|old| version.starts_with(old))
        });
        let mut chunks = self.metadata.row_groups().iter().filter_map(|g| g.columns().get(leaf));
        !is_old_parquet_mr
            && chunks.all(|chunk| {
                let before_data = 1..=chunk.data_page_offset();
                chunk.dictionary_page_offset().is_none_or(|offset| before_data.contains(&offset))
            })
    }

    /// Looks up a key in the file's key-value metadata.
    pub fn entry(&self, key: &str) -> Option<&str> {
        let pairs = self.metadata.file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
    }

    /// Each row group's row count, and the uncompressed size of these leaves in it.
    pub fn groups(&self, leaves: &[usize]) -> Vec<(i64, i64)> {
        let sizes = self.metadata.row_groups().iter().map(|group| {
            let chunks = leaves.iter().filter_map(|leaf| group.columns().get(*leaf));
            (group.num_rows(), chunks.map(|c| c.uncompressed_size()).fold(0, i64::saturating_add))
        });
        sizes.collect()
    }

    /// A column chunk's minimum and maximum and its number of nulls, where they can be trusted.
    pub fn bounds(&self, group: usize, leaf: usize) -> Option<(Values, Option<u64>)> {
        fn ends<T, U>(
            low: Option<&T>,
            high: Option<&T>,
            own: fn(&T) -> Option<U>,
        ) -> Vec<Option<U>> {
            vec![low.and_then(own), high.and_then(own)]
        }
        let known = self.metadata.row_groups().get(group)?.columns().get(leaf)?.statistics()?;
        // Old writers compared text as signed bytes.
        let order = self.metadata.file_metadata().column_orders().and_then(|all| all.get(leaf));
        let text_is_ordered = !known.is_min_max_deprecated()
            && order == Some(&ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::UNSIGNED));
        let values = match known {
            Statistics::Boolean(s) => Values::Bools(ends(s.min_opt(), s.max_opt(), |v| Some(*v))),
            Statistics::Int32(s) => {
                Values::Integers(ends(s.min_opt(), s.max_opt(), |v| Some((*v).into())))
            }
            Statistics::Int64(s) => Values::Integers(ends(s.min_opt(), s.max_opt(), |v| Some(*v))),
            Statistics::Float(s) => {
                Values::Floats(ends(s.min_opt(), s.max_opt(), |v| Some((*v).into())))
            }
            Statistics::Double(s) => Values::Floats(ends(s.min_opt(), s.max_opt(), |v| Some(*v))),
            Statistics::ByteArray(s) if text_is_ordered => {
                Values::Texts(ends(s.min_opt(), s.max_opt(), |v| {
                    v.as_utf8().is_ok().then(|| v.clone())
                }))
            }
            _ => Values::Bools(vec![None; 2]),
        };
        Some((values, known.null_count_opt()))
    }

    /// Starts reading a column chunk. `leaf` must be an index that `columns` returned.
    pub fn column(&self, group: usize, leaf: usize) -> Result<Column> {
        catch_panic(|| {
            let group = self.metadata.row_group(group);
            let (chunk, rows) = (group.column(leaf), group.num_rows() as usize);
            let pages = SerializedPageReader::new(self.source.clone(), chunk, rows, None)?;
            let reader = get_column_reader(chunk.column_descr_ptr(), Box::new(pages));
            Ok(Column { reader, is_optional: chunk.column_descr().max_def_level() > 0 })
        })
    }
}

/// Whether the values mean what their physical type says.
fn is_plain(column: &ColumnDescriptor) -> bool {
    use ConvertedType::*;
    let is_bare = column.converted_type() == NONE && column.logical_type_ref().is_none();
    let fits = match column.physical_type() {
        Type::BYTE_ARRAY => column.converted_type() == UTF8,
        Type::INT32 => is_bare || column.converted_type() == INT_32,
        Type::INT64 => is_bare || column.converted_type() == INT_64,
        Type::BOOLEAN | Type::FLOAT | Type::DOUBLE => is_bare,
        _ => false,
    };
    fits && column.path().parts().len() == 1 && column.max_rep_level() == 0
}

/// One column of one row group.
pub struct Column {
    reader: ColumnReader,
    is_optional: bool,
}

impl Column {
    /// Reads exactly `count` values. It must not be called again after an error.
    pub fn read(&mut self, count: usize) -> Result<Values> {
        use ColumnReader::*;
        let optional = self.is_optional;
        let values = catch_panic(|| {
            Ok(match &mut self.reader {
                BoolColumnReader(reader) => Values::Bools(read(reader, count, optional)?),
                Int32ColumnReader(reader) => Values::Integers(read(reader, count, optional)?),
                Int64ColumnReader(reader) => Values::Integers(read(reader, count, optional)?),
                FloatColumnReader(reader) => Values::Floats(read(reader, count, optional)?),
                DoubleColumnReader(reader) => Values::Floats(read(reader, count, optional)?),
                ByteArrayColumnReader(reader) => Values::Texts(read(reader, count, optional)?),
                _ => return Err(ParquetError::NYI("this type".into())),
            })
        })?;
        let is_bad = |text: &Text| simdutf8::basic::from_utf8(text.data()).is_err();
        match values {
            Values::Texts(texts) if texts.iter().flatten().any(is_bad) => {
                Err(ParquetError::General("text is not UTF-8".into()))
            }
            valid => Ok(valid),
        }
    }
}

fn read<T: DataType, V: From<T::T>>(
    reader: &mut ColumnReaderImpl<T>,
    count: usize,
    is_optional: bool,
) -> Result<Vec<Option<V>>> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (rows, ..) = reader.read_records(count, Some(&mut levels), None, &mut values)?;
    if !is_optional {
        levels = vec![1; rows];
    }
    let present = levels.iter().filter(|level| **level == 1).count();
    if levels.len() != count || present != values.len() || levels.iter().any(|level| *level > 1) {
        return Err(ParquetError::EOF("a column".into()));
    }
    let mut values = values.into_iter().map(V::from);
    Ok(levels.iter().map(|level| if *level == 1 { values.next() } else { None }).collect())
}
