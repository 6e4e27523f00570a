//! Paths as Python spells them, which depends on the locale.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

/// Converts as `os.fsdecode` does. PyO3 would take a name for UTF-8 even where Python does not, and
/// the result could then not be opened.
pub struct LocalPath<P>(pub P);

impl<'py, P: AsRef<Path>> IntoPyObject<'py> for LocalPath<P> {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let name = self.0.as_ref().as_os_str();
        if name.is_ascii() {
            return Ok(name.into_pyobject(py)?);
        }
        let os = py.import(pyo3::intern!(py, "os"))?;
        let bytes = PyBytes::new(py, name.as_bytes());
        Ok(os.call_method1(pyo3::intern!(py, "fsdecode"), (bytes,))?.cast_into()?)
    }
}
