//! `Table`: a manifest's records as columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyIndexError, PyKeyError, PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString};
use shardflow_core::Digest;
use shardflow_table::plan::{RecordRange, Strategy};
use shardflow_table::{self as table, Field, Key, Numbers, Texts};

/// A Python string's bytes: UTF-8, with any lone surrogates encoded like other letters.
pub fn encoded<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, [u8]>> {
    match text.to_str() {
        Ok(text) => Ok(text.as_bytes().into()),
        Err(_) => Ok(text
            .call_method1("encode", ("utf-8", "surrogatepass"))?
            .extract::<Vec<u8>>()?
            .into()),
    }
}

fn decoded<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(PyString::new(py, text).into_any()),
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}

type PyTexts<'py> = Vec<Option<Bound<'py, PyString>>>;

fn texts(items: PyTexts) -> PyResult<Arc<Texts>> {
    items
        .iter()
        .map(|item| item.as_ref().map(encoded).transpose())
        .collect::<PyResult<_>>()
        .map(Arc::new)
}

#[pyclass(frozen, name = "Table", module = "shardflow_native")]
pub struct Table(pub table::Table, OnceLock<Digest>);

impl From<table::Table> for Table {
    /// The second part remembers the fingerprint.
    fn from(table: table::Table) -> Table {
        Table(table, OnceLock::new())
    }
}

impl Table {
    pub fn with_fingerprint(table: table::Table, fingerprint: [u8; 32]) -> Table {
        Table(table, Digest(fingerprint).into())
    }

    fn field(&self, name: &str) -> Field {
        self.0.fields.get(name).cloned().unwrap_or_else(|| Field::absent(self.0.len()))
    }

    fn with_field(&self, name: String, field: Field) -> Table {
        let mut table = self.0.clone();
        table.fields.insert(name, field);
        // No field is part of the fingerprint.
        Table(table, self.1.clone())
    }
}

#[pymethods]
impl Table {
    #[new]
    fn new(
        paths: PyTexts,
        sizes: Numbers,
        rows: Numbers,
        sha256: PyTexts,
        blake3: PyTexts,
        fields: BTreeMap<String, Vec<PyBackedStr>>,
    ) -> PyResult<Table> {
        let lengths = [sizes.len(), rows.len(), sha256.len(), blake3.len()];
        if lengths.into_iter().chain(fields.values().map(Vec::len)).any(|n| n != paths.len()) {
            return Err(PyValueError::new_err("the columns differ in length"));
        }
        Ok(Table::from(table::Table {
            paths: texts(paths)?,
            sizes: sizes.into(),
            rows: rows.into(),
            sha256: texts(sha256)?,
            blake3: texts(blake3)?,
            fields: fields.into_iter().map(|(name, all)| (name, Field::from_iter(all))).collect(),
        }))
    }

    #[staticmethod]
    fn of_paths(paths: Vec<Bound<'_, PyString>>) -> PyResult<Table> {
        let paths = paths.iter().map(encoded).collect::<PyResult<Vec<_>>>()?;
        Ok(Table::from(table::Table::of_paths(paths.iter())))
    }

    #[staticmethod]
    fn concat(py: Python<'_>, tables: Vec<Bound<'_, Table>>) -> Table {
        let tables: Vec<_> = tables.iter().map(|table| table.get().0.clone()).collect();
        Table::from(py.detach(|| table::Table::concat(&tables)))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn column<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyList>> {
        let (table, key) = (&self.0, Key::named(name));
        let text = |row| match key {
            Key::Sha256 => table.sha256.get(row),
            Key::Blake3 => table.blake3.get(row),
            Key::ShardId => Some(table.shard_id(row)),
            _ => table.paths.get(row),
        };
        match key {
            Key::Size => PyList::new(py, table.sizes.iter()),
            Key::Rows => PyList::new(py, table.rows.iter()),
            Key::Field(name) => {
                let field = self.field(name);
                let mut made = foldhash::HashMap::default();
                let value = |code: &u32| {
                    let make = || PyString::new(py, &field.values[*code as usize]);
                    made.entry(*code).or_insert_with(make).clone()
                };
                PyList::new(py, field.codes.iter().map(value))
            }
            _ => {
                let texts =
                    (0..table.len()).map(|row| text(row).map(|t| decoded(py, t)).transpose());
                PyList::new(py, texts.collect::<PyResult<Vec<_>>>()?)
            }
        }
    }

    fn field_names(&self) -> Vec<&str> {
        self.0.fields.keys().map(String::as_str).collect()
    }

    fn groups<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, self.field(name).groups())
    }

    fn having(&self, name: &str) -> Vec<usize> {
        let Some(field) = self.0.fields.get(name) else { return Vec::new() };
        self.0.select(|row| !field.get(row).is_empty())
    }

    fn mapped(&self, name: String, change: &Bound<'_, PyAny>) -> PyResult<Table> {
        let Field { values, codes } = self.field(&name);
        let mut used = vec![false; values.len()];
        codes.iter().for_each(|code| used[*code as usize] = true);
        let changed = |(value, used)| {
            if used { change.call1((value,))?.extract() } else { Ok(String::new()) }
        };
        let values = values.iter().zip(used).map(changed).collect::<PyResult<Vec<String>>>()?;
        Ok(self.with_field(name, Field { values: values.into(), codes }))
    }

    fn adopting(&self, py: Python<'_>, name: String, other: &Table) -> Table {
        let field = py.detach(|| self.0.align_field(&other.0, &other.field(&name)));
        self.with_field(name, field)
    }

    fn without(&self, name: &str) -> Table {
        let mut table = self.0.clone();
        table.fields.remove(name);
        Table::from(table)
    }

    fn take(&self, py: Python<'_>, rows: Vec<usize>) -> PyResult<Table> {
        if rows.iter().any(|row| *row >= self.0.len()) {
            return Err(PyIndexError::new_err("no such row"));
        }
        Ok(Table::from(py.detach(|| self.0.take(&rows))))
    }

    fn sorted_unique(&self, py: Python<'_>) -> Table {
        Table::from(py.detach(|| self.0.sorted_unique()))
    }

    fn rebased(&self, old: &Bound<'_, PyString>, new: &Bound<'_, PyString>) -> PyResult<Table> {
        Ok(Table::from(self.0.rebased(&encoded(old)?, &encoded(new)?)))
    }

    fn common_folder<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        decoded(py, self.0.common_folder())
    }

    fn totals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let totals = py.detach(|| self.0.totals());
        let pairs = [
            ("size_bytes", totals.size_bytes),
            ("known_rows", totals.known_rows),
            ("without_size", totals.without_size as i128),
            ("without_rows", totals.without_rows as i128),
            ("without_sha256", totals.without_sha256 as i128),
            ("without_blake3", totals.without_blake3 as i128),
        ];
        pairs.into_py_dict(py)
    }

    fn empty(&self) -> Vec<usize> {
        self.0.empty_rows()
    }

    fn irregular(&self, py: Python<'_>) -> Vec<usize> {
        py.detach(|| self.0.invalid_rows())
    }

    fn unusual_paths(&self, py: Python<'_>) -> Vec<usize> {
        py.detach(|| self.0.unusual_paths())
    }

    fn identical(&self, py: Python<'_>) -> Vec<Vec<usize>> {
        py.detach(|| self.0.duplicate_rows())
    }

    fn fingerprint(&self, py: Python<'_>) -> String {
        py.detach(|| self.1.get_or_init(|| Digest(self.0.fingerprint()))).to_string()
    }

    fn listing_digest(&self, py: Python<'_>) -> String {
        Digest(py.detach(|| self.0.listing_digest())).to_string()
    }

    fn compare(&self, py: Python<'_>, other: &Table, names: Vec<String>) -> PyResult<Compared> {
        let keys: Vec<Key> = names.iter().map(|name| Key::named(name)).collect();
        if !keys.iter().all(|key| matches!(key, Key::Size | Key::Rows | Key::Sha256 | Key::Blake3))
        {
            return Err(PyKeyError::new_err(names));
        }
        let found = py.detach(|| self.0.compare(&other.0, &keys));
        Ok((found.only_left, found.only_right, found.differing))
    }

    fn among(&self, name: &str, texts: Vec<Bound<'_, PyString>>) -> PyResult<Vec<usize>> {
        let texts = texts.iter().map(encoded).collect::<PyResult<Vec<_>>>()?;
        let wanted: Vec<&[u8]> = texts.iter().map(AsRef::as_ref).collect();
        match Key::named(name) {
            Key::Path => Ok(self.0.find_rows(&wanted, |row| self.0.path(row))),
            Key::ShardId => Ok(self.0.find_rows(&wanted, |row| self.0.shard_id(row))),
            _ => Err(PyKeyError::new_err(name.to_owned())),
        }
    }

    fn uncounted(&self, name: &str) -> Vec<usize> {
        let numbers = if Key::named(name) == Key::Size { &self.0.sizes } else { &self.0.rows };
        self.0.select(|row| numbers[row].is_none_or(|number| number < 0))
    }

    fn with_numbers(&self, name: String, numbers: Vec<u64>) -> PyResult<Table> {
        if numbers.len() != self.0.len() {
            return Err(PyValueError::new_err("the columns differ in length"));
        }
        Ok(self.with_field(name, Field::of_numbers(&numbers)))
    }

    #[allow(clippy::too_many_arguments)]
    fn plan(
        &self,
        strategy: &str,
        chance: &Bound<'_, PyAny>,
        workers: NonZeroUsize,
        worker: Option<usize>,
        left_out: Vec<usize>,
        parts: Vec<(usize, u64, u64)>,
        rows: u64,
    ) -> PyResult<(Vec<Planned>, Vec<u128>, usize)> {
        let parts: Vec<_> = parts
            .into_iter()
            .map(|(record, start, end)| RecordRange { record, start, end })
            .collect();
        if left_out.iter().any(|row| *row >= self.0.len())
            || parts.iter().any(|part| part.record >= self.0.len() || part.start > part.end)
        {
            return Err(PyIndexError::new_err("no such row"));
        }
        let state;
        let strategy = match strategy {
            "shuffle" => {
                state = chance.extract()?;
                Strategy::Shuffle(&state)
            }
            "bytes" => Strategy::Bytes(chance.extract()?),
            "rows" => Strategy::Rows(chance.extract()?),
            "exact" => Strategy::Exact(chance.extract()?, rows),
            _ => return Err(PyKeyError::new_err(strategy.to_owned())),
        };
        let is_exact = matches!(strategy, Strategy::Exact(..));
        let planned = chance.py().detach(|| {
            let shares = self.0.plan(strategy, workers.get(), &left_out, &parts)?;
            let asked = shares.iter().zip(0..).filter(|(_, n)| worker.is_none_or(|w| w == *n));
            let columns = asked.map(|(share, _)| {
                let ranges = share.ranges.iter().filter(|_| is_exact);
                let (starts, ends) = ranges.map(|piece| (piece.start, piece.end)).unzip();
                let records = share.ranges.iter().map(|piece| piece.record).collect();
                (records, starts, ends, share.repeats)
            });
            let cut = if is_exact { self.0.count_split(&shares) } else { 0 };
            Some((columns.collect(), shares.iter().map(|share| share.load()).collect(), cut))
        });
        planned.ok_or_else(|| PyOverflowError::new_err("too many rows or bytes to balance"))
    }

    fn json<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
        depth: usize,
    ) -> Bound<'py, PyBytes> {
        let rows = start..stop.min(self.0.len());
        let mut text = Vec::with_capacity(384 * rows.len());
        py.detach(|| table::json::write(&self.0, rows, depth, &mut text));
        PyBytes::new(py, &text)
    }
}

type Compared = (Vec<usize>, Vec<usize>, Vec<(usize, usize)>);
type Planned = (Vec<usize>, Vec<u64>, Vec<u64>, usize);
