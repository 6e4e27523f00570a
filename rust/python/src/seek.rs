//! What a reader of seek points needs: checksums, a decoder that starts anywhere, and a splitter.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use shardflow_core as core;

use crate::convert::try_bytes;
use crate::errors::read_error;
use crate::reader::record_list;
use crate::table::Table;

/// For less work than this, handing the GIL to another thread costs more than it gains.
const MIN_DETACHED_BYTES: usize = 1 << 20;

#[pyfunction]
pub fn page_checksums(py: Python<'_>, data: &[u8], page_bytes: NonZeroUsize) -> Vec<u8> {
    let compute = || core::page_checksums(data, page_bytes.get());
    if data.len() < MIN_DETACHED_BYTES { compute() } else { py.detach(compute) }
}

#[pyfunction]
pub fn seek_keys(table: &Table, digests: Vec<String>) -> Vec<[u8; 16]> {
    let name = |row| Path::new(OsStr::from_bytes(table.inner.path(row)));
    (0..table.inner.len())
        .zip(digests)
        .map(|(row, digest)| core::seek_key(&digest, name(row)))
        .collect()
}

#[pyclass(module = "shardflow_native")]
pub struct Unpacker(core::Unpacker);

#[pymethods]
impl Unpacker {
    #[new]
    fn new(codec: &str, window: &[u8], used_bits: u8) -> PyResult<Self> {
        let unpacker = core::Unpacker::new(codec, window, used_bits);
        unpacker.map(Unpacker).ok_or_else(|| PyValueError::new_err("not a valid point"))
    }

    fn feed(&mut self, data: &[u8]) {
        self.0.feed(data);
    }

    fn read<'py>(&mut self, py: Python<'py>, limit: usize) -> PyResult<Bound<'py, PyBytes>> {
        try_bytes(py, py.detach(|| self.0.read(limit)).map_err(|e| read_error(e.into()))?)
    }
}

#[pyclass(frozen, module = "shardflow_native")]
pub struct BlockSplitter(core::BlockSplitter);

#[pymethods]
impl BlockSplitter {
    #[new]
    fn new(framing: u32, settings: &str) -> PyResult<Self> {
        let splitter = core::BlockSplitter::new(framing, settings);
        splitter.map(BlockSplitter).ok_or_else(|| PyValueError::new_err("not a text format"))
    }

    #[getter]
    fn column_names(&self) -> Vec<Vec<u8>> {
        self.0.column_names()
    }

    fn split<'py>(
        &self,
        py: Python<'py>,
        text: &[u8],
        is_first: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        record_list(py, text, &self.0.split(text, is_first).map_err(read_error)?)
    }
}
