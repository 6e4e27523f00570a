//! Downloads one range on the caller's thread, for the readers of rows and documents.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::MutexExt;
use pyo3::types::PyBytes;
use shardflow_core::{self as core, Failure, FileError, ObjectInfo, Tail};

use crate::errors::{caller_error, download_error};
use crate::options::{self, Options};
use crate::scan_result::{ResultBuilder, ScanResult};
use crate::store::Store;

#[derive(FromPyObject)]
pub struct Entry {
    url: String,
    size: Option<u64>,
    version: Option<String>,
}

impl From<Entry> for ObjectInfo {
    fn from(Entry { url, size, version }: Entry) -> Self {
        ObjectInfo { url, size, version }
    }
}

#[pyclass(frozen, module = "shardflow_native")]
pub struct Connections(Arc<Store>);

#[pymethods]
impl Connections {
    #[new]
    fn new(backend: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Connections(Arc::new(Store::new(backend, Arc::default())?)))
    }

    fn probe(
        &self,
        py: Python<'_>,
        url: String,
        name: PathBuf,
    ) -> PyResult<(Option<u64>, Option<String>, bool)> {
        let (object, has_ranges) =
            py.detach(|| self.0.probe(url)).map_err(|e| download_error(&name, &e))?;
        Ok((object.size, object.version, has_ranges))
    }
}

#[pyclass(frozen, module = "shardflow_native")]
pub struct Download {
    inner: Mutex<core::Download>,
    name: PathBuf,
}

impl Download {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, core::Download> {
        self.inner.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn fill(
        &self,
        py: Python<'_>,
        download: &mut core::Download,
        buffer: &mut [u8],
    ) -> PyResult<usize> {
        py.detach(|| download.fill(buffer)).map_err(|error| download_error(&self.name, &error))
    }
}

#[pymethods]
impl Download {
    #[new]
    fn new(
        connections: &Connections,
        entry: Entry,
        name: PathBuf,
        start: u64,
        stop: Option<u64>,
    ) -> Self {
        let inner = core::Download::new(connections.0.clone(), entry.into(), start, stop);
        Download { inner: Mutex::new(inner), name }
    }

    #[getter]
    fn size(&self, py: Python<'_>) -> Option<u64> {
        self.lock(py).object().size
    }

    #[getter]
    fn version(&self, py: Python<'_>) -> Option<String> {
        self.lock(py).object().version.clone()
    }

    #[getter]
    fn position(&self, py: Python<'_>) -> u64 {
        self.lock(py).position()
    }

    fn read<'py>(&self, py: Python<'py>, limit: u64) -> PyResult<Bound<'py, PyBytes>> {
        let download = &mut *self.lock(py);
        self.fill(py, download, &mut [])?;
        let (length, mut count) = (download.remaining().unwrap_or(limit).min(limit) as usize, 0);
        let bytes = PyBytes::new_with(py, length, |buffer| {
            self.fill(py, download, buffer).map(|n| count = n)
        })?;
        Ok(if count == length { bytes } else { PyBytes::new(py, &bytes.as_bytes()[..count]) })
    }

    fn again(&self, py: Python<'_>) -> Download {
        Download { inner: Mutex::new(self.lock(py).again()), name: self.name.clone() }
    }

    fn require_same(&self, py: Python<'_>, other: &Download) -> PyResult<()> {
        self.lock(py)
            .require_same(&other.lock(py))
            .map_err(|error| download_error(&self.name, &error))
    }

    fn close(&self, py: Python<'_>) {
        self.lock(py).close();
    }
}

/// The end of a file, which a Python function reads.
struct PythonTail<'py> {
    size: u64,
    read: Bound<'py, PyAny>,
}

impl Tail for PythonTail<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        Ok(self.read_at(self.size - count as u64, count)?.unwrap_or_default())
    }

    fn read_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>, Failure> {
        let bytes = self
            .read
            .call1((offset, count))
            .and_then(|bytes| Ok(bytes.extract::<PyBackedBytes>()?));
        match bytes.map_err(caller_error)? {
            bytes if bytes.len() == count => Ok(Some(core::try_copy(&bytes)?)),
            _ => Err(FileError::Changed.into()),
        }
    }
}

#[pyfunction]
pub fn scan_footer(
    name: PathBuf,
    options: Options,
    head: &[u8],
    size: u64,
    read: Bound<'_, PyAny>,
) -> PyResult<ScanResult> {
    if head.len() as u64 > size {
        return Err(PyValueError::new_err("the head is longer than the file"));
    }
    let mut scanner =
        core::Scanner::counting_only(&name, options::engine()?, &options.to_core()?.read);
    scanner.update(head);
    ResultBuilder::new(read.py()).build(&name, scanner.finish_with(&PythonTail { size, read }))
}
