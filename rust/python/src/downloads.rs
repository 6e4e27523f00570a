//! Hashes and counts objects as Python downloads them. Each download counts its rows on its own
//! thread, while one thread hashes them all, each in a SIMD lane.

use std::cell::RefCell;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use shardflow_core::{self as core, Failure, FileError, Stream, Tail};

use crate::options::{self, Options};
use crate::scan_result::{ResultBuilder, ScanResult};

#[pyclass(module = "shardflow_native")]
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
        let engine = options::engine()?;
        let lanes: Vec<_> =
            lanes.iter_mut().map(|(lane, bytes)| (&mut lane.0, &bytes[..])).collect();
        py.detach(|| engine.update(lanes));
        Ok(())
    }

    fn hexdigest(&self) -> PyResult<String> {
        Ok(options::engine()?.finish(&self.0).to_string())
    }
}

#[pyclass(module = "shardflow_native")]
pub struct RowCounter {
    name: PathBuf,
    inner: Option<core::Scanner>,
}

/// Fetches the end of an object by calling Python, and keeps any exception to raise it later.
struct PythonTail<'py> {
    size: u64,
    read_tail: Bound<'py, PyAny>,
    error: RefCell<Option<PyErr>>,
}

impl Tail for PythonTail<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        match self.read_tail.call1((count,)).and_then(|bytes| Ok(bytes.extract::<PyBackedBytes>()?))
        {
            Ok(bytes) if bytes.len() == count => Ok(core::try_copy(&bytes)?),
            other => {
                self.error.replace(other.err());
                Err(FileError::Changed.into())
            }
        }
    }
}

#[pymethods]
impl RowCounter {
    #[new]
    fn new(name: PathBuf, options: Options) -> PyResult<Self> {
        let read = options::read_options(options.rows, options.deep, &options.format)?;
        let blake3 = options.hash != "sha256";
        let inner = core::Scanner::without_sha256(&name, blake3, options::engine()?, &read);
        Ok(RowCounter { name, inner: Some(inner) })
    }

    fn update(&mut self, py: Python<'_>, bytes: &[u8]) -> PyResult<u64> {
        let inner = self.inner.as_mut().ok_or_else(finished)?;
        py.detach(|| inner.update(bytes));
        Ok(inner.decoder_memory())
    }

    fn finish(&mut self, size: u64, read_tail: Bound<'_, PyAny>) -> PyResult<ScanResult> {
        let py = read_tail.py();
        let tail = PythonTail { size, read_tail, error: RefCell::new(None) };
        let outcome = self.inner.take().ok_or_else(finished)?.finish_with(&tail);
        tail.error.take().map_or_else(|| ResultBuilder::new(py).build(&self.name, outcome), Err)
    }
}

fn finished() -> PyErr {
    PyValueError::new_err("this counter was finished")
}
