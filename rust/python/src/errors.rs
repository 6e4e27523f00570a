//! Translates the errors of the Rust crates into Python exceptions. No other module does.

use std::path::Path;
use std::sync::Arc;

use pyo3::exceptions::{PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use shardflow_core::{Failure, FileError, Problem, ReadError};
use shardflow_table::{LoadError, json};

use crate::convert::LocalPath;

pyo3::create_exception!(shardflow_native, DamageError, PyValueError);

/// A file could not be read. Python picks the subclass, such as `FileNotFoundError`, by `errno`.
pub fn os_error(path: &Path, error: &FileError) -> PyErr {
    if let FileError::Caller(raised) = error
        && let Some(raised) = raised.downcast_ref::<PyErr>()
    {
        return Python::attach(|py| raised.clone_ref(py));
    }
    PyOSError::new_err((error.errno(), error.to_string(), LocalPath(path.to_owned())))
}

/// As `os_error`, but a changed object has ESTALE, which tells a reader that it may begin again.
pub fn download_error(name: &Path, error: &FileError) -> PyErr {
    match error {
        FileError::Changed => {
            PyOSError::new_err((libc::ESTALE, error.to_string(), LocalPath(name.to_owned())))
        }
        _ => os_error(name, error),
    }
}

/// Carries a Python exception through the core. `os_error` gives it back.
pub fn caller_error(error: PyErr) -> FileError {
    let is_stale =
        |py: Python<'_>| -> PyResult<bool> { error.value(py).getattr("errno")?.eq(libc::ESTALE) };
    match Python::try_attach(is_stale) {
        Some(Ok(true)) => FileError::Changed,
        _ => FileError::Caller(Arc::new(error)),
    }
}

/// A file could not be read (`OSError`), or is damaged (`ValueError`).
pub fn file_failure(path: &Path, failure: Failure) -> PyErr {
    match failure {
        Failure::File(error) => os_error(path, &error),
        Failure::Problem(problem) => {
            PyValueError::new_err(format!("{}: {}", path.display(), problem.detail))
        }
    }
}

/// Bytes in memory failed a check. They need no I/O, so the system can only have lacked memory.
pub fn buffer_failure(failure: Failure) -> PyErr {
    match failure {
        Failure::File(_) => PyMemoryError::new_err(()),
        Failure::Problem(problem) => damage_error(problem.detail),
    }
}

/// A shard's records could not be read. An exception from the Python file is raised unchanged.
pub fn read_error(error: ReadError) -> PyErr {
    match error {
        ReadError::Failure(Failure::Problem(problem)) => damage_error(problem_message(&problem)),
        ReadError::Failure(Failure::File(error)) => {
            PyOSError::new_err((error.errno(), error.to_string()))
        }
        ReadError::Ambiguous(why) => damage_error(why),
        ReadError::Io(error) => error.into(),
    }
}

/// A manifest could not be decompressed or decoded.
pub fn load_error(error: LoadError) -> PyErr {
    match error {
        LoadError::Invalid(fault) => PyValueError::new_err(fault),
        LoadError::System(error) => PyMemoryError::new_err(error.to_string()),
    }
}

/// A table could not be encoded as a manifest file.
pub fn encode_error(fault: String) -> PyErr {
    PyValueError::new_err(fault)
}

/// A JSON manifest could not be parsed. The second argument says that no parser would accept it.
pub fn json_error(error: json::ReadError) -> PyErr {
    PyValueError::new_err((error.message, error.is_final))
}

/// A shard's content is damaged.
pub fn damage_error(message: impl ToString) -> PyErr {
    DamageError::new_err(message.to_string())
}

/// Words a problem for a user, as `kind: detail`.
pub fn problem_message(problem: &Problem) -> String {
    format!("{}: {}", problem.kind.name(), problem.detail)
}
