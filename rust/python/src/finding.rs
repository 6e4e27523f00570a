//! The walk and its filters, for `shardflow.index`.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use shardflow_core::{self as core, Filters, Root};

use crate::{arguments, wait};

type RootArguments = (PathBuf, Vec<String>, Vec<String>, Vec<String>);
type Reasons = Vec<(OsString, String)>;

#[pyfunction]
pub fn _walk(
    py: Python<'_>,
    roots: Vec<RootArguments>,
    threads: Option<i64>,
    io_depth: Option<i64>,
) -> PyResult<(Vec<OsString>, Reasons, Reasons)> {
    let root = |(folder, patterns, include, exclude)| Root {
        folder,
        patterns,
        filters: Filters { include, exclude },
    };
    let threads = arguments::count("threads", threads)?.unwrap_or_else(core::default_threads);
    let task = core::walk(
        roots.into_iter().map(root).collect(),
        threads,
        arguments::count("io_depth", io_depth)?,
    )?;
    let listing = wait(py, task, || Ok(()))?;
    Ok((
        listing.files.into_iter().map(Into::into).collect(),
        listing
            .skipped
            .into_iter()
            .map(|(path, skip)| (path.into(), skip.reason().into()))
            .collect(),
        listing.errors.into_iter().map(|(path, error)| (path.into(), error.to_string())).collect(),
    ))
}

#[pyfunction]
pub fn _admit(paths: Vec<PathBuf>, include: Vec<String>, exclude: Vec<String>) -> Vec<bool> {
    Filters { include, exclude }.admit(&paths)
}
