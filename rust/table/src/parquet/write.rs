//! Writes a table as a Parquet manifest.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use crate::columns::Field;
use crate::table::{Key, Table};

/// The key of the file's metadata that holds the manifest's header, as JSON.
pub const HEADER_KEY: &str = "shardflow.manifest";

/// The fields whose values are always strings, and are stored unquoted. Others hold JSON text.
pub const STRING_FIELDS: [&str; 3] = ["media_type", "compression", "schema_id"];

/// Bounds the values that are buffered for one column while writing.
const ROWS_PER_GROUP: usize = 1 << 17;

/// Returns the whole file. The same table and header always give the same bytes.
pub fn write(table: &Table, header: String) -> std::result::Result<Vec<u8>, String> {
    let invalid = |row: &usize| str::from_utf8(table.path(*row)).is_err();
    if let Some(row) = table.unusual_paths().into_iter().find(invalid) {
        let path = String::from_utf8_lossy(table.path(row));
        return Err(format!("Parquet cannot hold a path that is not UTF-8: {path}"));
    }
    write_checked(table, header).map_err(|error| error.to_string())
}

fn write_checked(table: &Table, header: String) -> Result<Vec<u8>> {
    // The usual columns are there even if they are all null, so that one query fits every manifest.
    let mut names = [&Key::BUILT_IN[..], &STRING_FIELDS, &["problem", "metadata"]].concat();
    let usual = names.clone();
    names.extend(table.fields.keys().map(String::as_str).filter(|name| !usual.contains(name)));

    let mut properties = WriterProperties::builder()
        .set_created_by("shardflow".into())
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![KeyValue::new(HEADER_KEY.into(), header)]));
    for name in Key::BUILT_IN {
        properties = properties.set_column_dictionary_enabled(name.into(), false);
        properties = properties.set_column_encoding(name.into(), Encoding::PLAIN);
    }
    // Snappy gains nothing on digests.
    for name in ["sha256", "blake3", "shard_id"] {
        properties = properties.set_column_compression(name.into(), Compression::UNCOMPRESSED);
    }
    let columns = names.iter().map(|name| column_type(name)).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("manifest").with_fields(columns).build()?;
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())?;

    let stored =
        |(name, field): (&String, &Field)| stored_values(name, field).map(|v| (name.clone(), v));
    let values: foldhash::HashMap<_, _> = table.fields.iter().map(stored).collect::<Result<_>>()?;
    for start in (0..table.len()).step_by(ROWS_PER_GROUP) {
        let rows = start..table.len().min(start + ROWS_PER_GROUP);
        let mut group = file.next_row_group()?;
        for name in &names {
            let column = group.next_column()?.expect("a column for each name");
            let rows = rows.clone();
            match Key::named(name) {
                Key::Size => fill::<Int64Type>(column, rows.map(|row| table.sizes[row])),
                Key::Rows => fill::<Int64Type>(column, rows.map(|row| table.rows[row])),
                Key::Path => fill_texts(column, rows, |row| table.paths.get(row)),
                Key::Sha256 => fill_texts(column, rows, |row| table.sha256.get(row)),
                Key::Blake3 => fill_texts(column, rows, |row| table.blake3.get(row)),
                Key::ShardId => fill_texts(column, rows, |row| Some(table.shard_id(row))),
                Key::Field(name) => {
                    let found = table.fields.get(name).zip(values.get(name));
                    let value = |row| {
                        found.and_then(|(f, v): (&Field, &Vec<_>)| {
                            Option::clone(&v[f.codes[row] as usize])
                        })
                    };
                    fill::<ByteArrayType>(column, rows.map(|row: usize| value(row)))
                }
            }?;
        }
        group.close()?;
    }
    file.into_inner()
}

fn column_type(name: &str) -> Result<Arc<Type>> {
    let column = match Key::named(name) {
        Key::Size | Key::Rows => Type::primitive_type_builder(name, Physical::INT64),
        _ => Type::primitive_type_builder(name, Physical::BYTE_ARRAY)
            .with_logical_type(Some(LogicalType::String)),
    };
    column.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

/// Converts each of a field's distinct values to the form that Parquet stores.
fn stored_values(name: &str, field: &Field) -> Result<Vec<Option<ByteArray>>> {
    let stored = |json: &String| {
        if json.is_empty() || !STRING_FIELDS.contains(&name) {
            return Ok((!json.is_empty()).then(|| json.as_str().into()));
        }
        let not_text = |_| ParquetError::General(format!("{name} is not text: {json}"));
        Ok(Some(serde_json::from_str::<String>(json).map_err(not_text)?.into_bytes().into()))
    };
    field.values.iter().map(stored).collect()
}

fn fill_texts<'a>(
    column: SerializedColumnWriter,
    rows: Range<usize>,
    get: impl Fn(usize) -> Option<&'a [u8]>,
) -> Result<()> {
    // The values share one allocation.
    let mut rest = Bytes::from(rows.clone().filter_map(&get).collect::<Vec<_>>().concat());
    fill::<ByteArrayType>(column, rows.map(|row| Some(rest.split_to(get(row)?.len()).into())))
}

fn fill<T: DataType>(
    mut column: SerializedColumnWriter,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut present, mut levels) = (Vec::new(), Vec::new());
    for value in values {
        levels.push(i16::from(value.is_some()));
        present.extend(value);
    }
    column.typed::<T>().write_batch(&present, Some(&levels), None)?;
    column.close()
}
