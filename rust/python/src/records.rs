//! `RecordReader`: a shard's records, from any Python file.

use std::io::{self, Read};
use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use shardflow_core::{self as core, Batch, Failure, Problem, ReadError};

use crate::results::try_bytes;

pyo3::create_exception!(shardflow_native, DamageError, PyValueError);

struct PythonFile(Py<PyAny>);

impl Read for PythonFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |py: Python| -> PyResult<usize> {
            py.check_signals()?;
            let bytes = self.0.bind(py).call_method1("read", (buffer.len(),))?;
            Ok(bytes.cast::<PyBytes>()?.as_bytes().read(buffer)?)
        };
        // Wrapped so, the exception comes out as it went in.
        Python::attach(read).map_err(io::Error::other)
    }
}

impl core::Input for PythonFile {
    fn check_interrupt(&mut self) -> io::Result<()> {
        Python::attach(|py| py.check_signals()).map_err(io::Error::other)
    }
}

fn words(problem: &Problem) -> String {
    format!("{}: {}", problem.kind.name(), problem.detail)
}

fn raised(error: ReadError) -> PyErr {
    match error {
        ReadError::Failure(Failure::Problem(problem)) => DamageError::new_err(words(&problem)),
        ReadError::Failure(Failure::File(error)) => {
            PyOSError::new_err((error.errno(), error.to_string()))
        }
        ReadError::Io(error) => error.into(),
    }
}

#[pyclass(name = "RecordReader", module = "shardflow_native")]
pub struct Reader(core::Reader<PythonFile>);

/// Unlike `PyList::new`, this raises where there is no room.
fn list<'py, T>(
    py: Python<'py>,
    mut items: impl Iterator<Item = PyResult<Bound<'py, T>>>,
) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    items.try_for_each(|item| list.append(item?.into_any()))?;
    Ok(list)
}

type Taken<'py> = (Bound<'py, PyList>, Vec<u64>);

#[pymethods]
impl Reader {
    #[new]
    fn new(file: Py<PyAny>, name: PathBuf, suffix: &str, header: bool) -> PyResult<Self> {
        core::Reader::open(PythonFile(file), &name, suffix, header).map(Reader).map_err(raised)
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
        self.0.problem().map(words)
    }

    fn read<'py>(&mut self, py: Python<'py>, most: usize) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, py.detach(|| self.0.bytes(most)).map_err(raised)?))
    }

    fn take<'py>(&mut self, py: Python<'py>, most: usize) -> PyResult<Option<Taken<'py>>> {
        Ok(match py.detach(|| self.0.next(most)).map_err(raised)? {
            Batch::NeedsQuoting => None,
            Batch::End => Some((PyList::empty(py), Vec::new())),
            Batch::Records(_, found) if found.spans.is_empty() => {
                let rows = found
                    .rows
                    .iter()
                    .map(|cells| list(py, cells.iter().map(|cell| try_bytes(py, cell))));
                Some((list(py, rows)?, found.lines))
            }
            Batch::Records(text, found) => {
                let texts = found.spans.into_iter().map(|span| try_bytes(py, &text[span]));
                Some((list(py, texts)?, found.lines))
            }
        })
    }

    fn skip(&mut self, py: Python<'_>, most: usize) -> PyResult<Option<usize>> {
        let skipped = py.detach(|| self.0.skip(most)).map_err(raised)?;
        Ok((skipped > 0 || !self.0.needs_quoting()).then_some(skipped))
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<(Option<u64>, Option<String>)> {
        py.detach(|| self.0.finish()).map_err(raised)
    }

    fn learn_quoting(&mut self, py: Python<'_>, other: &mut Reader) -> PyResult<()> {
        let are_text = py.detach(|| other.0.quotes_are_text()).map_err(raised)?;
        self.0.set_quotes_are_text(are_text);
        Ok(())
    }
}

#[pyfunction]
pub fn format_from_suffix(name: PathBuf) -> (Option<&'static str>, Option<&'static str>) {
    core::format_from_suffix(&name)
}
