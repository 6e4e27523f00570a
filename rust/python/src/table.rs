//! `Table`: a manifest's records as columns.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyIndexError, PyKeyError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString};
use shardflow_core::{Digest, NameSet};
use shardflow_table::{self as table, Field, Key, Numbers, Texts, Totals};

use crate::convert::{decode_text, encode_text, named_tuple};

type PyTexts<'py> = Vec<Option<Bound<'py, PyString>>>;

fn texts(items: PyTexts) -> PyResult<Arc<Texts>> {
    items
        .iter()
        .map(|item| item.as_ref().map(encode_text).transpose())
        .collect::<PyResult<_>>()
        .map(Arc::new)
}

fn totals_dict<'py>(py: Python<'py>, totals: &Totals) -> PyResult<Bound<'py, PyDict>> {
    let pairs = [
        (intern!(py, "shards"), totals.shards as i128),
        (intern!(py, "size_bytes"), totals.size_bytes),
        (intern!(py, "known_rows"), totals.known_rows),
        (intern!(py, "known_tokens"), totals.known_tokens),
        (intern!(py, "with_tokens"), totals.with_tokens as i128),
        (intern!(py, "without_size"), totals.without_size as i128),
        (intern!(py, "without_rows"), totals.without_rows as i128),
        (intern!(py, "without_sha256"), totals.without_sha256 as i128),
        (intern!(py, "without_blake3"), totals.without_blake3 as i128),
    ];
    pairs.into_py_dict(py)
}

named_tuple!(FieldGroup<'a> { text: &'a str, row_count: usize, first_row: usize });
named_tuple!(TableDiff { only_left: Vec<usize>, only_right: Vec<usize>, differing: Vec<(usize, usize)> });

#[pyclass(frozen, module = "shardflow_native")]
pub struct Table {
    pub inner: table::Table,
    /// Computed at its first use.
    fingerprint: OnceLock<Digest>,
}

impl From<table::Table> for Table {
    fn from(inner: table::Table) -> Table {
        Table { inner, fingerprint: OnceLock::new() }
    }
}

impl Table {
    pub fn with_fingerprint(inner: table::Table, fingerprint: [u8; 32]) -> Table {
        Table { inner, fingerprint: Digest(fingerprint).into() }
    }

    fn field(&self, name: &str) -> Field {
        self.inner.fields.get(name).cloned().unwrap_or_else(|| Field::absent(self.inner.len()))
    }

    fn with_field(&self, name: String, field: Field) -> Table {
        let mut table = self.inner.clone();
        table.fields.insert(name, field);
        // No field is part of the fingerprint.
        Table { inner: table, fingerprint: self.fingerprint.clone() }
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
        let paths = paths.iter().map(encode_text).collect::<PyResult<Vec<_>>>()?;
        Ok(Table::from(table::Table::of_paths(paths.iter())))
    }

    #[staticmethod]
    fn concat(py: Python<'_>, tables: Vec<Bound<'_, Table>>) -> Table {
        let tables: Vec<_> = tables.iter().map(|table| table.get().inner.clone()).collect();
        Table::from(py.detach(|| table::Table::concat(&tables)))
    }

    fn __len__(&self) -> usize {
        self.inner.len()
    }

    fn column<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyList>> {
        let (table, key) = (&self.inner, Key::named(name));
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
                let mut strings = foldhash::HashMap::default();
                let value = |code: &u32| {
                    let make = || PyString::new(py, &field.values[*code as usize]);
                    strings.entry(*code).or_insert_with(make).clone()
                };
                PyList::new(py, field.codes.iter().map(value))
            }
            _ => {
                let texts =
                    (0..table.len()).map(|row| text(row).map(|t| decode_text(py, t)).transpose());
                PyList::new(py, texts.collect::<PyResult<Vec<_>>>()?)
            }
        }
    }

    fn field_names(&self) -> Vec<&str> {
        self.inner.fields.keys().map(String::as_str).collect()
    }

    fn groups<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyList>> {
        let field = self.field(name);
        let group = |(text, row_count, first_row)| FieldGroup { text, row_count, first_row };
        PyList::new(py, field.groups().into_iter().map(group))
    }

    fn rows_with_field(&self, name: &str) -> Vec<usize> {
        let Some(field) = self.inner.fields.get(name) else { return Vec::new() };
        self.inner.select(|row| !field.get(row).is_empty())
    }

    fn map_field(&self, name: String, change: &Bound<'_, PyAny>) -> PyResult<Table> {
        let Field { values, codes } = self.field(&name);
        let mut used = vec![false; values.len()];
        codes.iter().for_each(|code| used[*code as usize] = true);
        let changed = |(value, used)| {
            if used { change.call1((value,))?.extract() } else { Ok(String::new()) }
        };
        let values = values.iter().zip(used).map(changed).collect::<PyResult<Vec<String>>>()?;
        Ok(self.with_field(name, Field { values: values.into(), codes }))
    }

    fn with_field_from(&self, py: Python<'_>, name: String, other: &Table) -> Table {
        let field = py.detach(|| self.inner.align_field(&other.inner, &other.field(&name)));
        self.with_field(name, field)
    }

    fn drop_field(&self, name: &str) -> Table {
        let mut table = self.inner.clone();
        table.fields.remove(name);
        Table::from(table)
    }

    fn take(&self, py: Python<'_>, rows: Vec<usize>) -> PyResult<Table> {
        if rows.iter().any(|row| *row >= self.inner.len()) {
            return Err(PyIndexError::new_err("no such row"));
        }
        Ok(Table::from(py.detach(|| self.inner.take(&rows))))
    }

    fn sorted_unique(&self, py: Python<'_>) -> Table {
        Table::from(py.detach(|| self.inner.sorted_unique()))
    }

    fn rebased(&self, old: &Bound<'_, PyString>, new: &Bound<'_, PyString>) -> PyResult<Table> {
        Ok(Table::from(self.inner.rebased(&encode_text(old)?, &encode_text(new)?)))
    }

    fn common_folder<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        decode_text(py, self.inner.common_folder())
    }

    fn totals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        totals_dict(py, &py.detach(|| self.inner.totals()))
    }

    fn folder_totals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let folders = PyDict::new(py);
        for (folder, totals) in py.detach(|| self.inner.folder_totals()) {
            folders.set_item(decode_text(py, folder)?, totals_dict(py, &totals)?)?;
        }
        Ok(folders)
    }

    fn companion_rows(&self) -> Vec<usize> {
        self.inner.companion_rows()
    }

    fn rows_containing(&self, text: &str) -> Vec<usize> {
        self.inner.rows_containing(text.as_bytes())
    }

    fn rows_named(&self, py: Python<'_>, mut patterns: Vec<String>) -> Vec<usize> {
        let table = &self.inner;
        let name = |row| table.path(row).rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        py.detach(|| {
            // Listing the paths' bytes costs as much as a few searches, and rules most patterns out.
            if patterns.len() > 8 {
                let occurs = table.path_alphabet();
                patterns.retain(|p| longest_literal(p).bytes().all(|b| occurs[usize::from(b)]));
            }
            // Most patterns match nothing, which one search of all the paths shows far sooner.
            patterns.retain(|pattern| table.may_contain(longest_literal(pattern).as_bytes()));
            if patterns.is_empty() {
                return Vec::new();
            }
            let names = NameSet::new(&patterns);
            table.select(|row| str::from_utf8(name(row)).is_ok_and(|name| names.contains(name)))
        })
    }

    fn empty_rows(&self) -> Vec<usize> {
        self.inner.empty_rows()
    }

    fn suspect_rows(&self, py: Python<'_>) -> Vec<usize> {
        py.detach(|| self.inner.invalid_rows())
    }

    fn rows_with_unsafe_paths(&self, py: Python<'_>) -> Vec<usize> {
        py.detach(|| self.inner.unusual_paths())
    }

    fn duplicate_rows(&self, py: Python<'_>) -> Vec<Vec<usize>> {
        py.detach(|| self.inner.duplicate_rows())
    }

    fn fingerprint(&self, py: Python<'_>) -> String {
        py.detach(|| self.fingerprint.get_or_init(|| Digest(self.inner.fingerprint()))).to_string()
    }

    fn listing_digest(&self, py: Python<'_>) -> String {
        Digest(py.detach(|| self.inner.listing_digest())).to_string()
    }

    fn compare(&self, py: Python<'_>, other: &Table, names: Vec<String>) -> PyResult<TableDiff> {
        let keys: Vec<Key> = names.iter().map(|name| Key::named(name)).collect();
        if !keys.iter().all(|key| matches!(key, Key::Size | Key::Rows | Key::Sha256 | Key::Blake3))
        {
            return Err(PyKeyError::new_err(names));
        }
        let found = py.detach(|| self.inner.compare(&other.inner, &keys));
        Ok(TableDiff {
            only_left: found.only_left,
            only_right: found.only_right,
            differing: found.differing,
        })
    }

    fn find_rows(&self, name: &str, texts: Vec<Bound<'_, PyString>>) -> PyResult<Vec<usize>> {
        let texts = texts.iter().map(encode_text).collect::<PyResult<Vec<_>>>()?;
        let wanted: Vec<&[u8]> = texts.iter().map(AsRef::as_ref).collect();
        match Key::named(name) {
            Key::Path => Ok(self.inner.find_rows(&wanted, |row| self.inner.path(row))),
            Key::ShardId => Ok(self.inner.find_rows(&wanted, |row| self.inner.shard_id(row))),
            _ => Err(PyKeyError::new_err(name.to_owned())),
        }
    }

    fn rows_with_unknown(&self, name: &str) -> Vec<usize> {
        let numbers =
            if Key::named(name) == Key::Size { &self.inner.sizes } else { &self.inner.rows };
        self.inner.select(|row| numbers[row].is_none_or(|number| number < 0))
    }

    fn with_numbers(&self, name: String, numbers: Vec<u64>) -> PyResult<Table> {
        if numbers.len() != self.inner.len() {
            return Err(PyValueError::new_err("the columns differ in length"));
        }
        Ok(self.with_field(name, Field::of_numbers(&numbers)))
    }

    fn json<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
        depth: usize,
    ) -> Bound<'py, PyBytes> {
        let rows = start..stop.min(self.inner.len());
        // Room for a usual record, so that the buffer seldom has to grow.
        let mut text = Vec::with_capacity(384 * rows.len());
        py.detach(|| table::json::write(&self.inner, rows, depth, &mut text));
        PyBytes::new(py, &text)
    }
}

/// The longest text that every name which matches the pattern has in it.
fn longest_literal(pattern: &str) -> &str {
    let before_sets = pattern.split('[').next().unwrap_or_default();
    let after_sets = pattern.rsplit(']').next().unwrap_or_default();
    let parts = before_sets.split(['*', '?']).chain(after_sets.split(['*', '?']));
    parts.max_by_key(|part| part.len()).unwrap_or_default()
}
