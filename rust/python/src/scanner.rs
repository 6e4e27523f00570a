//! `Scanner`, for bytes that do not come from a local file.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PySlice};

use crate::errors::os_error;
use crate::format_options::FormatOptions;
use crate::options;
use crate::scan_result::{ResultBuilder, ScanResult};

/// A buffer is scanned in pieces of this size, which bounds copies and the wait for Ctrl-C.
const PIECE_BYTES: usize = 1 << 20;

/// Hashes and counts bytes that arrive in pieces, such as a download.
///
/// Call `update` with each piece in order, and then `finish`. Use a scanner from one thread at a
/// time.
///
/// `name` is a file name, which is never opened. Its suffix helps to identify the format. The other
/// arguments are those of `scan`.
#[pyclass(module = "shardflow_native")]
pub struct Scanner {
    name: PathBuf,
    inner: Option<shardflow_core::Scanner>,
}

#[pymethods]
impl Scanner {
    #[new]
    #[pyo3(signature = (
        name, *, hash = "sha256", rows = true, deep = false, header = None,
        delimiter = None, skip_rows = None, escape = None, encoding = None, field = None, tokens = None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        name: PathBuf,
        hash: &str,
        rows: bool,
        deep: bool,
        header: Option<bool>,
        delimiter: Option<String>,
        skip_rows: Option<i64>,
        escape: Option<String>,
        encoding: Option<String>,
        field: Option<String>,
        tokens: Option<String>,
    ) -> PyResult<Self> {
        let (hashes, engine) = (options::hashes(hash)?, options::engine()?);
        let format =
            FormatOptions { header, delimiter, skip_rows, escape, encoding, field, tokens };
        let options = options::read_options(rows, deep, &format)?;
        Ok(Scanner {
            inner: Some(shardflow_core::Scanner::new(&name, hashes, engine, &options)),
            name,
        })
    }

    /// Scan the next piece of the stream.
    ///
    /// Args:
    ///     buffer: Any contiguous buffer. A `bytes` object is not copied.
    ///
    /// Raises:
    ///     ValueError: `finish` was already called, or an earlier call was interrupted.
    fn update(&mut self, buffer: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = buffer.py();
        let feed = |inner: &mut shardflow_core::Scanner, bytes: &[u8]| {
            bytes.chunks(PIECE_BYTES).try_for_each(|piece| {
                py.detach(|| inner.update(piece));
                py.check_signals()
            })
        };
        // If this is interrupted, `inner` is dropped: a digest of part of a buffer would be false.
        let mut inner;
        if let Ok(bytes) = buffer.cast::<PyBytes>() {
            inner = self.take()?;
            feed(&mut inner, bytes.as_bytes())?;
        } else {
            // Other buffers can be written to while the GIL is released, so they are copied.
            let view = PyMemoryView::from(buffer)?;
            let length: usize = view.getattr("nbytes")?.extract()?;
            let flat =
                if length == 0 { view.into_any() } else { view.call_method1("cast", ("B",))? };
            inner = self.take()?;
            for start in (0..length).step_by(PIECE_BYTES) {
                let part = flat.get_item(PySlice::new(
                    py,
                    start as isize,
                    (start + PIECE_BYTES) as isize,
                    1,
                ))?;
                feed(&mut inner, part.call_method0("tobytes")?.cast::<PyBytes>()?.as_bytes())?;
            }
        }
        self.inner = Some(inner);
        Ok(())
    }

    /// End the stream, and return what `scan` would for a file with these bytes.
    ///
    /// Raises:
    ///     ValueError: `finish` was already called, or an earlier call was interrupted.
    ///     OSError: There was too little memory to count the rows. Its `errno` is `ENOMEM`.
    fn finish(&mut self, py: Python<'_>) -> PyResult<ScanResult> {
        let inner = self.take()?;
        let report = py.detach(|| inner.finish()).map_err(|error| os_error(&self.name, &error))?;
        ResultBuilder::new(py).build(&self.name, Ok(report))
    }
}

impl Scanner {
    fn take(&mut self) -> PyResult<shardflow_core::Scanner> {
        self.inner
            .take()
            .ok_or_else(|| PyValueError::new_err("this Scanner was finished or interrupted"))
    }
}
