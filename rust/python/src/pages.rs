//! `ParquetPages`: the flat columns of a Parquet shard, from any Python file.

use std::io;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyList, PyString};
use shardflow_core::Failure;
use shardflow_table::parquet::Bytes;
use shardflow_table::parquet::pages::{self, Text, Values};

use crate::records::DamageError;

fn damaged(error: impl ToString) -> PyErr {
    DamageError::new_err(error.to_string())
}

#[pyclass(frozen, name = "ParquetPages", module = "shardflow_native")]
pub struct Pages(pages::Pages);

#[pymethods]
impl Pages {
    #[new]
    fn new(end: &[u8], size: u64, read_at: Py<PyAny>) -> PyResult<Pages> {
        shardflow_core::check_parquet(end, size).map_err(|failure| match failure {
            Failure::Problem(problem) => damaged(problem.detail),
            Failure::File(_) => PyMemoryError::new_err(()),
        })?;
        let read_at = move |start: u64, length: usize| {
            let read = |py: Python| -> PyResult<PyBackedBytes> {
                Ok(read_at.bind(py).call1((start, length))?.extract()?)
            };
            Python::attach(read).map(Bytes::from_owner).map_err(io::Error::other)
        };
        pages::Pages::open(&end[..end.len() - 8], size, Arc::new(read_at))
            .map(Pages)
            .map_err(damaged)
    }

    fn columns(&self) -> Vec<(&str, Option<usize>)> {
        self.0.columns()
    }

    fn entry(&self, key: &str) -> Option<&str> {
        self.0.entry(key)
    }

    fn groups(&self, leaves: Vec<usize>) -> Vec<(i64, i64)> {
        self.0.groups(&leaves)
    }

    fn bounds<'py>(
        &self,
        py: Python<'py>,
        group: usize,
        leaf: usize,
    ) -> PyResult<Option<(Bound<'py, PyAny>, Option<u64>)>> {
        let found = self.0.bounds(group, leaf);
        found.map(|(ends, nulls)| Ok((converted(py, ends)?, nulls))).transpose()
    }

    fn column(&self, group: usize, leaf: usize) -> PyResult<PageReader> {
        self.0.column(group, leaf).map(Mutex::new).map(PageReader).map_err(damaged)
    }
}

#[pyclass(name = "PageReader", module = "shardflow_native")]
pub struct PageReader(Mutex<pages::Column>);

#[pymethods]
impl PageReader {
    fn read<'py>(&mut self, py: Python<'py>, count: usize) -> PyResult<Bound<'py, PyAny>> {
        // The mutex only makes the class `Sync`.
        converted(py, self.0.get_mut().map_err(damaged)?.read(count).map_err(damaged)?)
    }
}

fn converted(py: Python<'_>, values: Values) -> PyResult<Bound<'_, PyAny>> {
    match values {
        Values::Bools(values) => values.into_pyobject(py),
        Values::Integers(values) => values.into_pyobject(py),
        Values::Floats(values) => values.into_pyobject(py),
        Values::Texts(texts) => Ok(Bound::new(py, Texts(texts))?.into_any()),
    }
}

#[pyclass(frozen, name = "TextColumn", module = "shardflow_native")]
pub struct Texts(Vec<Option<Text>>);

impl Texts {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.0.iter().map(|text| text.as_ref().map(Text::data))
    }
}

#[pymethods]
impl Texts {
    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let texts = self.iter().map(|text| text.map(|bytes| PyString::from_bytes(py, bytes)));
        let texts = texts.map(Option::transpose).collect::<PyResult<Vec<_>>>()?;
        Ok(PyList::new(py, texts)?.try_iter()?.into_any())
    }

    fn compress(&self, mask: &[u8]) -> Texts {
        let kept = self.0.iter().zip(mask).filter(|(_, keep)| **keep != 0);
        Texts(kept.map(|(text, _)| text.clone()).collect())
    }
}
