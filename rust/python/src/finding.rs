//! The walk and its filters.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use pyo3::prelude::*;
use shardflow_core::{self as core, FileError, Filters, Root};

use crate::paths::LocalPath;
use crate::results::os_error;
use crate::table::Table;
use crate::{arguments, wait};

type Patterns = Vec<OsString>;
type Folder = (PathBuf, Patterns, PathBuf, (Patterns, Patterns));
type Reasons = Vec<(LocalPath<PathBuf>, String)>;

/// Patterns become text by the same steps as the names that they are matched with.
fn as_text(patterns: Patterns) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.to_string_lossy().into()).collect()
}

fn as_filters((include, exclude): (Patterns, Patterns)) -> Filters {
    Filters { include: as_text(include), exclude: as_text(exclude) }
}

#[pyfunction]
pub fn walk_folders(
    py: Python<'_>,
    base: PathBuf,
    roots: Vec<Folder>,
    threads: Option<i64>,
    io_depth: Option<i64>,
) -> PyResult<(Table, Reasons, Reasons)> {
    let base = base.join("");
    let root = |(folder, patterns, lead, filters)| Root {
        folder: base.join(folder),
        patterns: as_text(patterns),
        filter_prefix: lead,
        filters: as_filters(filters),
    };
    let (threads, io_depth) = arguments::parallelism(threads, io_depth)?;
    let task = core::walk(roots.into_iter().map(root).collect(), threads, io_depth)?;
    let core::Listing { mut files, skipped, errors } =
        wait(py, task, || Ok(()))?.map_err(|(path, error)| os_error(&path, &error))?;

    let misnamed = files.extract_if(.., |path| path.to_str().is_none());
    let misnamed = misnamed.map(|path| (LocalPath(path), NOT_UTF8.into()));
    let errors = errors.into_iter().map(|(path, error)| (LocalPath(path), error.to_string()));
    let unreadable = errors.chain(misnamed).collect();
    let stored = files.iter().map(|path| {
        let bytes = path.as_os_str().as_bytes();
        bytes.strip_prefix(base.as_os_str().as_bytes()).unwrap_or(bytes)
    });
    Ok((
        Table::from(shardflow_table::Table::of_paths(stored)),
        skipped.into_iter().map(|(path, skip)| (LocalPath(path), skip.reason().into())).collect(),
        unreadable,
    ))
}

pub const NOT_UTF8: &str = "the name is not UTF-8; rename it";

#[pyfunction]
pub fn filter_paths(paths: Vec<PathBuf>, filters: (Patterns, Patterns)) -> Vec<bool> {
    as_filters(filters).admit(&paths)
}

#[pyfunction]
pub fn match_paths(patterns: Patterns, paths: Vec<PathBuf>) -> Vec<bool> {
    core::match_exactly(&as_text(patterns), &paths)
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
