//! What a reader of seek points needs: checksums, a decoder that starts anywhere, and a splitter.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::slice::PySliceIndices;
use pyo3::types::{PyBytes, PySlice};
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

    fn split<'py>(&self, text: Bound<'py, PyBytes>, is_first: bool) -> PyResult<Bound<'py, PyAny>> {
        let (py, found) = (text.py(), self.0.split(text.as_bytes(), is_first).map_err(read_error)?);
        if found.spans.is_empty() {
            return Ok(record_list(py, &[], &found)?.into_any());
        }
        Ok(Bound::new(py, Spans { text: text.unbind(), spans: found.spans })?.into_any())
    }
}

/// Records that stay in their block until they are used. In a mixed stream, copies that were made
/// beforehand would have left the CPU's cache by then.
#[pyclass(frozen, module = "shardflow_native")]
pub struct Spans {
    pub text: Py<PyBytes>,
    pub spans: Vec<Range<usize>>,
}

#[pymethods]
impl Spans {
    fn __len__(&self) -> usize {
        self.spans.len()
    }

    fn __getitem__(&self, part: &Bound<'_, PySlice>) -> PyResult<Spans> {
        let PySliceIndices { start, step, slicelength, .. } =
            part.indices(self.spans.len() as isize)?;
        let spans =
            (0..slicelength as isize).map(|n| self.spans[(start + n * step) as usize].clone());
        Ok(Spans { text: self.text.clone_ref(part.py()), spans: spans.collect() })
    }

    fn __iter__(&self, py: Python<'_>) -> SpanIterator {
        SpanIterator { text: self.text.clone_ref(py), spans: self.spans.clone().into_iter() }
    }

    fn take(&self, py: Python<'_>, indices: &[u8]) -> PyResult<Spans> {
        let span = |index: &[u8; 8]| self.spans.get(u64::from_ne_bytes(*index) as usize).cloned();
        let spans: Option<Vec<_>> = indices.as_chunks().0.iter().map(span).collect();
        let spans = spans.ok_or_else(|| PyIndexError::new_err("no such record"))?;
        Ok(Spans { text: self.text.clone_ref(py), spans })
    }
}

#[pyclass(module = "shardflow_native")]
pub struct SpanIterator {
    text: Py<PyBytes>,
    spans: std::vec::IntoIter<Range<usize>>,
}

#[pymethods]
impl SpanIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        self.spans.next().map(|span| try_bytes(py, &self.text.as_bytes(py)[span])).transpose()
    }
}
