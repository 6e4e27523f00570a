//! `ParquetPages`, which reads the flat columns of a Parquet shard from any Python file.

use std::io;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyList, PyString};
use shardflow_table::parquet::Bytes;
use shardflow_table::parquet::pages::{self, Text, Values};

use crate::convert::named_tuple;
use crate::errors::{buffer_failure, damage_error};

named_tuple!(ParquetColumn<'a> { name: &'a str, leaf: Option<usize> });
named_tuple!(RowGroupSize { rows: i64, uncompressed_bytes: i64 });
named_tuple!(ColumnBounds { min_and_max: Py<PyAny>, null_count: Option<u64> });

#[pyclass(frozen, module = "shardflow_native")]
pub struct ParquetPages(pages::Pages);

#[pymethods]
impl ParquetPages {
    #[new]
    fn new(end: &[u8], size: u64, read_at: Py<PyAny>) -> PyResult<ParquetPages> {
        shardflow_core::check_parquet(end, size).map_err(buffer_failure)?;
        let read_at = move |start: u64, length: usize| {
            let read = |py: Python| -> PyResult<PyBackedBytes> {
                Ok(read_at.bind(py).call1((start, length))?.extract()?)
            };
            Python::attach(read).map(Bytes::from_owner).map_err(io::Error::other)
        };
        pages::Pages::open(&end[..end.len() - 8], size, Arc::new(read_at))
            .map(ParquetPages)
            .map_err(damage_error)
    }

    fn columns(&self) -> Vec<ParquetColumn<'_>> {
        self.0.columns().into_iter().map(|(name, leaf)| ParquetColumn { name, leaf }).collect()
    }

    fn entry(&self, key: &str) -> Option<&str> {
        self.0.entry(key)
    }

    fn groups(&self, leaves: Vec<usize>) -> Vec<RowGroupSize> {
        let size = |(rows, uncompressed_bytes)| RowGroupSize { rows, uncompressed_bytes };
        self.0.groups(&leaves).into_iter().map(size).collect()
    }

    fn bounds(&self, py: Python<'_>, group: usize, leaf: usize) -> PyResult<Option<ColumnBounds>> {
        let Some((values, null_count)) = self.0.bounds(group, leaf) else { return Ok(None) };
        Ok(Some(ColumnBounds { min_and_max: to_python(py, values)?.unbind(), null_count }))
    }

    fn column(&self, group: usize, leaf: usize) -> PyResult<PageReader> {
        self.0.column(group, leaf).map(Mutex::new).map(PageReader).map_err(damage_error)
    }
}

#[pyclass(module = "shardflow_native")]
pub struct PageReader(Mutex<pages::Column>);

#[pymethods]
impl PageReader {
    fn read<'py>(&mut self, py: Python<'py>, count: usize) -> PyResult<Bound<'py, PyAny>> {
        // The mutex only makes the class `Sync`.
        to_python(py, self.0.get_mut().map_err(damage_error)?.read(count).map_err(damage_error)?)
    }
}

fn to_python(py: Python<'_>, values: Values) -> PyResult<Bound<'_, PyAny>> {
    match values {
        Values::Bools(values) => values.into_pyobject(py),
        Values::Integers(values) => values.into_pyobject(py),
        Values::Floats(values) => values.into_pyobject(py),
        Values::Texts(texts) => Ok(Bound::new(py, TextColumn(texts))?.into_any()),
    }
}

#[pyclass(frozen, module = "shardflow_native")]
pub struct TextColumn(Vec<Option<Text>>);

impl TextColumn {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.0.iter().map(|text| text.as_ref().map(Text::data))
    }
}

#[pymethods]
impl TextColumn {
    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let texts = self.iter().map(|text| text.map(|bytes| PyString::from_bytes(py, bytes)));
        let texts = texts.map(Option::transpose).collect::<PyResult<Vec<_>>>()?;
        Ok(PyList::new(py, texts)?.try_iter()?.into_any())
    }

    fn compress(&self, mask: &[u8]) -> TextColumn {
        let kept = self.0.iter().zip(mask).filter(|(_, keep)| **keep != 0);
        TextColumn(kept.map(|(text, _)| text.clone()).collect())
    }
}
