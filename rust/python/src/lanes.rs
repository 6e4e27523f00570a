//! For streams that arrive side by side: each is counted on its own thread, and one thread hashes
//! them together.

use std::cell::RefCell;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use shardflow_core::{self as core, Failure, FileError, Stream, Tail};

use crate::arguments;
use crate::results::{Converter, ScanResult};

#[pyclass(name = "Sha256", module = "shardflow_native")]
#[derive(Default)]
pub struct Sha256(Stream);

#[pymethods]
impl Sha256 {
    #[new]
    fn new() -> Self {
        Sha256::default()
    }

    #[staticmethod]
    fn update_all(
        py: Python<'_>,
        mut lanes: Vec<(PyRefMut<'_, Sha256>, PyBackedBytes)>,
    ) -> PyResult<()> {
        let engine = arguments::engine()?;
        let lanes: Vec<_> =
            lanes.iter_mut().map(|(lane, bytes)| (&mut lane.0, &bytes[..])).collect();
        py.detach(|| engine.update(lanes));
        Ok(())
    }

    fn hexdigest(&self) -> PyResult<String> {
        Ok(arguments::engine()?.finish(&self.0).to_string())
    }
}

#[pyclass(name = "RowCounter", module = "shardflow_native")]
pub struct Counter {
    name: PathBuf,
    inner: Option<core::Scanner>,
}

struct FetchedTail<'py> {
    size: u64,
    last: Bound<'py, PyAny>,
    error: RefCell<Option<PyErr>>,
}

impl Tail for FetchedTail<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        match self.last.call1((count,)).and_then(|bytes| Ok(bytes.extract::<PyBackedBytes>()?)) {
            Ok(bytes) if bytes.len() == count => Ok(core::try_copy(&bytes)?),
            other => {
                self.error.replace(other.err());
                Err(FileError::Changed.into())
            }
        }
    }
}

#[pymethods]
impl Counter {
    #[new]
    fn new(name: PathBuf, blake3: bool, rows: bool, deep: bool, header: bool) -> PyResult<Self> {
        let options = arguments::read_options(rows, deep, header)?;
        let inner = core::Scanner::without_sha256(&name, blake3, arguments::engine()?, options);
        Ok(Counter { name, inner: Some(inner) })
    }

    fn update(&mut self, py: Python<'_>, bytes: &[u8]) -> PyResult<u64> {
        let inner = self.inner.as_mut().ok_or_else(finished)?;
        py.detach(|| inner.update(bytes));
        Ok(inner.decoder_memory())
    }

    fn finish(&mut self, size: u64, last: Bound<'_, PyAny>) -> PyResult<ScanResult> {
        let py = last.py();
        let tail = FetchedTail { size, last, error: RefCell::new(None) };
        let outcome = self.inner.take().ok_or_else(finished)?.finish_with(&tail);
        tail.error.take().map_or_else(|| Converter::new(py).result(&self.name, outcome), Err)
    }
}

fn finished() -> PyErr {
    PyValueError::new_err("this counter was finished")
}
