//! Reads a Parquet manifest into a table, on two threads.

use std::sync::Arc;
use std::{io, thread};

use bytes::Bytes;
use parquet::data_type::{ByteArrayType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::guard::catch_panic;
use super::write::{HEADER_KEY, STRING_FIELDS};
use crate::columns::{Field, FieldBuilder, Numbers, Texts};
use crate::json::{canonical, quoted};
use crate::load::{LoadError, MAX_FIELDS, MAX_RECORDS};
use crate::table::{Key, Table};

/// Bounds the decoded values that are held at once for a column.
const ROWS_PER_BATCH: usize = 2048;

/// The header's JSON, the table, and the fingerprint of its records as they were read.
type Manifest = (String, Table, [u8; 32]);

/// Parses a whole manifest. The caller must have checked that its schema is not nested too deeply.
pub fn read(bytes: Bytes) -> std::result::Result<Manifest, LoadError> {
    let read = catch_panic(|| File(SerializedFileReader::new(bytes)?).read());
    read.map_err(|error| match error {
        ParquetError::External(reason) if reason.is::<InvalidManifest>() => {
            LoadError::Invalid(reason.to_string())
        }
        ParquetError::External(error) if error.downcast_ref().is_some_and(is_system) => {
            LoadError::System(*error.downcast().expect("an I/O error"))
        }
        error => LoadError::Invalid(format!("the Parquet file is damaged ({error})")),
    })
}

/// Whether memory or threads ran out. No other system error is possible, as the file is in memory.
fn is_system(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory || error.raw_os_error().is_some()
}

/// Why a valid Parquet file is not an acceptable manifest.
#[derive(Debug)]
struct InvalidManifest(String);

impl std::fmt::Display for InvalidManifest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for InvalidManifest {}

fn invalid_manifest(reason: impl Into<String>) -> ParquetError {
    ParquetError::External(Box::new(InvalidManifest(reason.into())))
}

struct File(SerializedFileReader<Bytes>);

impl File {
    fn read(&self) -> Result<Manifest> {
        let metadata = self.0.metadata().file_metadata();
        let mut pairs = metadata.key_value_metadata().into_iter().flatten();
        let header = pairs.find(|pair| pair.key == HEADER_KEY).and_then(|pair| pair.value.clone());
        let header =
            header.ok_or_else(|| invalid_manifest("not a manifest: shardflow did not write it"))?;
        let names = metadata.schema().get_fields().iter().map(|column| column.name());
        if self.len() > MAX_RECORDS || names.len() > MAX_FIELDS + Key::BUILT_IN.len() {
            let limits = format!("{MAX_RECORDS} records with {MAX_FIELDS} different keys");
            return Err(invalid_manifest(format!("past the limit of {limits}")));
        }

        let ((sha256, blake3), (paths, sizes)) = run_in_parallel(
            || Ok((self.digests("sha256")?, self.digests("blake3")?)),
            || Ok((self.texts("path")?, self.numbers("size_bytes")?)),
        )?;
        let (rows, fields) = Default::default();
        let table = Table { paths, sizes, rows, sha256, blake3, fields };
        let is_whole =
            |row| table.paths.get(row).and(table.sizes[row]).and(table.digest(row)).is_some();
        if let Some(row) = (0..table.len()).find(|row| !is_whole(*row)) {
            return Err(invalid_manifest(format!(
                "record {} lacks its path, size or digest",
                row + 1
            )));
        }

        let fields = names.filter(|name| matches!(Key::named(name), Key::Field(_)));
        let fields = fields.map(|name| Ok((name.into(), self.field(name)?)));
        let (fingerprint, (fields, rows)) = run_in_parallel(
            || Ok(table.fingerprint()),
            || Ok((fields.collect::<Result<_>>()?, self.numbers("row_count")?)),
        )?;
        Ok((header, Table { rows, fields, ..table }, fingerprint))
    }

    fn len(&self) -> usize {
        let groups = self.0.metadata().row_groups().iter();
        groups.map(|group| group.num_rows() as usize).fold(0, usize::saturating_add)
    }

    fn numbers(&self, name: &str) -> Result<Arc<Numbers>> {
        let mut numbers = vec![None; self.len()];
        self.each::<Int64Type>(name, |row, number| {
            numbers[row] = Some(*number);
            Ok(())
        })?;
        Ok(numbers.into())
    }

    fn texts(&self, name: &str) -> Result<Arc<Texts>> {
        let mut texts = Texts::default();
        self.each::<ByteArrayType>(name, |row, text| {
            let bytes = text.data();
            texts.set(row, if bytes.is_ascii() { bytes } else { utf8(bytes)?.as_bytes() });
            Ok(())
        })?;
        Ok(texts.into())
    }

    fn digests(&self, name: &str) -> Result<Arc<Texts>> {
        let mut texts = self.texts(name)?;
        Arc::make_mut(&mut texts).make_lowercase();
        Ok(texts)
    }

    fn field(&self, name: &str) -> Result<Field> {
        let mut field = FieldBuilder::default();
        self.each::<ByteArrayType>(name, |row, text| {
            field.try_set(row, text.data(), || {
                let text = utf8(text.data())?;
                // Values that only Python can parse, such as NaN, are passed on unchanged.
                let json = || canonical(text).unwrap_or_else(|_| text.into());
                Ok(if STRING_FIELDS.contains(&name) { quoted(text) } else { json() })
            })
        })?;
        Ok(field.finish(self.len()))
    }

    /// Calls `take` for each row that is not null. A missing column counts as all null.
    fn each<T: DataType>(
        &self,
        name: &str,
        mut take: impl FnMut(usize, &T::T) -> Result<()>,
    ) -> Result<()> {
        let columns = self.0.metadata().file_metadata().schema_descr().columns();
        let Some(position) = columns.iter().position(|column| column.path().parts()[0] == name)
        else {
            return Ok(());
        };
        let wrong_type = || invalid_manifest(format!("the column {name} is of the wrong type"));
        if columns[position].path().parts().len() > 1 || columns[position].max_rep_level() > 0 {
            return Err(wrong_type());
        }
        let (mut row, mut levels, mut values) = (0, Vec::new(), Vec::new());
        for index in 0..self.0.num_row_groups() {
            let group = self.0.get_row_group(index)?;
            let end = row + group.metadata().num_rows() as usize;
            let mut column =
                T::get_column_reader(group.get_column_reader(position)?).ok_or_else(wrong_type)?;
            while row < end {
                levels.clear();
                values.clear();
                let wanted = ROWS_PER_BATCH.min(end - row);
                let (count, ..) =
                    column.read_records(wanted, Some(&mut levels), None, &mut values)?;
                if count == 0 {
                    return Err(ParquetError::General(format!("the column {name} ends early")));
                }
                let present =
                    (0..count).filter(|at| levels.get(*at).is_none_or(|level| *level > 0));
                present.zip(&values).try_for_each(|(at, value)| take(row + at, value))?;
                row += count;
            }
        }
        Ok(())
    }
}

/// Runs `first` on a new thread while `second` runs on this one.
fn run_in_parallel<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let first = thread::Builder::new().spawn_scoped(scope, || catch_panic(first))?;
        let second = second()?;
        Ok((first.join().expect("it catches its panics")?, second))
    })
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| ParquetError::General("text is not UTF-8".into()))
}
