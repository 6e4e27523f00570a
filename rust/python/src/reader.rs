//! `RecordReader`, which decompresses a shard from any Python file and splits it into records.

use std::io::{self, Read};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use shardflow_core::{self as core, Batch, Feature, Records};

use crate::convert::{named_tuple, try_bytes, try_list};
use crate::errors::{problem_message, read_error};
use crate::format_options::FormatOptions;

struct PythonFile(Py<PyAny>);

impl Read for PythonFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |py: Python| -> PyResult<usize> {
            py.check_signals()?;
            let bytes = self.0.bind(py).call_method1("read", (buffer.len(),))?;
            Ok(bytes.cast::<PyBytes>()?.as_bytes().read(buffer)?)
        };
        // PyO3 finds the exception inside the `io::Error` again, and raises it unchanged.
        Python::attach(read).map_err(io::Error::other)
    }
}

impl core::Input for PythonFile {
    fn check_interrupt(&mut self) -> io::Result<()> {
        Python::attach(|py| py.check_signals()).map_err(io::Error::other)
    }
}

#[pyclass(module = "shardflow_native")]
pub struct RecordReader(core::Reader<PythonFile>);

named_tuple!(RecordTexts { records: Py<PyList>, lines: Vec<u64> });
named_tuple!(RowCount { rows: u64, note: Option<String> });
named_tuple!(SuffixFormat { media_type: Option<&'static str>, compression: Option<&'static str> });

#[pymethods]
impl RecordReader {
    #[new]
    fn new(file: Py<PyAny>, name: PathBuf, suffix: &str, options: FormatOptions) -> PyResult<Self> {
        core::Reader::open(PythonFile(file), &name, suffix, options.to_core()?)
            .map(RecordReader)
            .map_err(read_error)
    }

    #[getter]
    fn media_type(&self) -> Option<&'static str> {
        self.0.media_type()
    }

    #[getter]
    fn compression(&self) -> Option<&'static str> {
        self.0.compression()
    }

    #[getter]
    fn column_names(&self) -> &[Vec<u8>] {
        self.0.column_names()
    }

    #[getter]
    fn problem(&self) -> Option<String> {
        self.0.problem().map(problem_message)
    }

    fn read<'py>(&mut self, py: Python<'py>, limit: usize) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, py.detach(|| self.0.bytes(limit)).map_err(read_error)?))
    }

    fn take(&mut self, py: Python<'_>, limit: usize) -> PyResult<Option<RecordTexts>> {
        let (records, lines) = match py.detach(|| self.0.next(limit)).map_err(read_error)? {
            Batch::NeedsQuoting => return Ok(None),
            Batch::End => (PyList::empty(py), Vec::new()),
            Batch::Records(text, found) => (record_list(py, text, &found)?, found.lines),
        };
        Ok(Some(RecordTexts { records: records.unbind(), lines }))
    }

    fn skip(&mut self, py: Python<'_>, limit: usize) -> PyResult<Option<usize>> {
        let skipped = py.detach(|| self.0.skip(limit)).map_err(read_error)?;
        Ok((skipped > 0 || !self.0.needs_quoting()).then_some(skipped))
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<RowCount> {
        let (rows, note) = py.detach(|| self.0.finish()).map_err(read_error)?;
        Ok(RowCount { rows, note })
    }

    fn learn_quoting(&mut self, py: Python<'_>, other: &mut RecordReader) -> PyResult<()> {
        let are_text = py.detach(|| other.0.quotes_are_text()).map_err(read_error)?;
        self.0.set_quotes_are_text(are_text);
        Ok(())
    }
}

/// Each record's text or, for a table, each row's cells or what is wrong with it.
pub fn record_list<'py>(
    py: Python<'py>,
    text: &[u8],
    found: &Records,
) -> PyResult<Bound<'py, PyList>> {
    if !found.spans.is_empty() {
        return try_list(py, found.spans.iter().map(|span| try_bytes(py, &text[span.clone()])));
    }
    let rows = found.rows.iter().map(|row| match row {
        Ok(cells) => Ok(try_list(py, cells.iter().map(|cell| try_bytes(py, cell)))?.into_any()),
        Err(fault) => Ok(PyString::new(py, fault).into_any()),
    });
    try_list(py, rows)
}

#[pyfunction]
pub fn parse_example<'py>(py: Python<'py>, record: &[u8]) -> PyResult<Option<Bound<'py, PyDict>>> {
    let Some(features) = core::parse_example(record) else { return Ok(None) };
    let row = PyDict::new(py);
    for (name, feature) in features {
        row.set_item(name, feature_values(py, feature)?)?;
    }
    Ok(Some(row))
}

fn feature_values<'py>(py: Python<'py>, feature: Feature) -> PyResult<Bound<'py, PyList>> {
    match feature {
        Feature::Bytes(all) => try_list(py, all.into_iter().map(|bytes| try_bytes(py, bytes))),
        Feature::Floats(all) => PyList::new(py, all),
        Feature::Integers(all) => PyList::new(py, all),
        Feature::Steps(all) => try_list(py, all.into_iter().map(|step| feature_values(py, step))),
        Feature::Unset => Ok(PyList::empty(py)),
    }
}

#[pyfunction]
pub fn format_from_suffix(name: PathBuf) -> SuffixFormat {
    let (media_type, compression) = core::format_from_suffix(&name);
    SuffixFormat { media_type, compression }
}
