//! The walk and its filters, for `shardflow.index`.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use shardflow_core::{self as core, Filters, Root};

use crate::paths::LocalPath;
use crate::{arguments, wait};

type Patterns = Vec<OsString>;
type Reasons = Vec<(LocalPath<PathBuf>, String)>;

/// Patterns become text by the same steps as the names that they are matched with.
fn as_text(patterns: Patterns) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.to_string_lossy().into()).collect()
}

fn filters(include: Patterns, exclude: Patterns) -> Filters {
    Filters { include: as_text(include), exclude: as_text(exclude) }
}

#[pyfunction]
pub fn _walk(
    py: Python<'_>,
    roots: Vec<(PathBuf, Patterns, Patterns, Patterns)>,
    threads: Option<i64>,
    io_depth: Option<i64>,
) -> PyResult<(Vec<LocalPath<PathBuf>>, Reasons, Reasons)> {
    let root = |(folder, patterns, include, exclude)| Root {
        folder,
        patterns: as_text(patterns),
        filters: filters(include, exclude),
    };
    let roots = roots.into_iter().map(root).collect();
    let threads = arguments::count("threads", threads)?.unwrap_or_else(core::default_threads);
    let task = core::walk(roots, threads, arguments::count("io_depth", io_depth)?)?;
    let core::Listing { files, skipped, errors } = wait(py, task, || Ok(()))?;
    Ok((
        files.into_iter().map(LocalPath).collect(),
        skipped.into_iter().map(|(path, skip)| (LocalPath(path), skip.reason().into())).collect(),
        errors.into_iter().map(|(path, error)| (LocalPath(path), error.to_string())).collect(),
    ))
}

#[pyfunction]
pub fn _admit(paths: Vec<PathBuf>, include: Patterns, exclude: Patterns) -> Vec<bool> {
    filters(include, exclude).admit(&paths)
}
