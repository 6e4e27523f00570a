//! Walks folders, and matches paths against patterns.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use pyo3::prelude::*;
use shardflow_core::{self as core, Bookkeeping, FileError, Filters, Root};

use crate::convert::LocalPath;
use crate::errors::os_error;
use crate::options::Options;
use crate::table::Table;
use crate::task::wait;

pub const NOT_UTF8: &str = "the name is not UTF-8; rename it";

#[derive(FromPyObject)]
pub struct FilterPatterns {
    include: Vec<OsString>,
    exclude: Vec<OsString>,
}

#[derive(FromPyObject)]
pub struct BookkeepingPatterns {
    names: Vec<OsString>,
    wanted: Vec<OsString>,
}

#[derive(FromPyObject)]
pub struct WalkRoot {
    folder: PathBuf,
    patterns: Vec<OsString>,
    filter_prefix: PathBuf,
    filters: FilterPatterns,
    bookkeeping: BookkeepingPatterns,
}

#[pyclass(frozen, get_all, module = "shardflow_native")]
pub struct FolderWalk {
    files: Py<Table>,
    left_out: Py<PyAny>,
    skipped: Py<PyAny>,
    unreadable: Py<PyAny>,
}

/// Patterns become text by the same steps as the names that they are matched with.
fn to_text(patterns: Vec<OsString>) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.to_string_lossy().into()).collect()
}

impl From<FilterPatterns> for Filters {
    fn from(patterns: FilterPatterns) -> Filters {
        Filters { include: to_text(patterns.include), exclude: to_text(patterns.exclude) }
    }
}

impl From<BookkeepingPatterns> for Bookkeeping {
    fn from(patterns: BookkeepingPatterns) -> Bookkeeping {
        Bookkeeping { names: to_text(patterns.names), wanted: to_text(patterns.wanted) }
    }
}

#[pyfunction]
pub fn walk_folders(
    py: Python<'_>,
    base: PathBuf,
    roots: Vec<WalkRoot>,
    options: Options,
) -> PyResult<FolderWalk> {
    let base = base.join("");
    let roots = roots.into_iter().map(|root| Root {
        folder: base.join(root.folder),
        patterns: to_text(root.patterns),
        filter_prefix: root.filter_prefix,
        filters: root.filters.into(),
        bookkeeping: root.bookkeeping.into(),
    });
    let task = core::walk(roots.collect(), options.threads()?, options.io_depth()?)?;
    let core::Listing { mut files, left_out, skipped, errors } =
        wait(py, task, || Ok(()))?.map_err(|(path, error)| os_error(&path, &error))?;

    let not_utf8 = files.extract_if(.., |path| path.to_str().is_none());
    let not_utf8 = not_utf8.map(|path| (LocalPath(path), NOT_UTF8.into()));
    let errors = errors.into_iter().map(|(path, error)| (LocalPath(path), error.to_string()));
    let unreadable: Vec<_> = errors.chain(not_utf8).collect();
    let skipped: Vec<_> =
        skipped.into_iter().map(|(path, skip)| (LocalPath(path), skip.reason())).collect();
    let stored = files.iter().map(|path| {
        let bytes = path.as_os_str().as_bytes();
        bytes.strip_prefix(base.as_os_str().as_bytes()).unwrap_or(bytes)
    });
    Ok(FolderWalk {
        files: Py::new(py, Table::from(shardflow_table::Table::of_paths(stored)))?,
        left_out: Vec::from_iter(left_out.into_iter().map(LocalPath)).into_pyobject(py)?.unbind(),
        skipped: skipped.into_pyobject(py)?.unbind(),
        unreadable: unreadable.into_pyobject(py)?.unbind(),
    })
}

#[pyfunction]
pub fn filter_paths(paths: Vec<PathBuf>, filters: FilterPatterns) -> Vec<bool> {
    Filters::from(filters).admit(&paths)
}

#[pyfunction]
pub fn find_bookkeeping(paths: Vec<PathBuf>, patterns: BookkeepingPatterns) -> Vec<bool> {
    Bookkeeping::from(patterns).covers(&paths)
}

#[pyfunction]
pub fn match_paths(patterns: Vec<OsString>, paths: Vec<PathBuf>) -> Vec<bool> {
    core::match_exactly(&to_text(patterns), &paths)
}

#[pyfunction]
pub fn are_files(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Vec<bool>> {
    let sizes =
        wait(py, core::sizes(paths.clone(), false, core::default_threads(), None)?, || Ok(()))?;
    let is_file = |(path, size): (&PathBuf, Result<u64, FileError>)| match size {
        Err(error) if error.is_shortage() => Err(os_error(path, &error)),
        size => Ok(size.is_ok()),
    };
    paths.iter().zip(sizes).map(is_file).collect()
}
