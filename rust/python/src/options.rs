//! Checks Python's arguments and turns them into the core's options.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardflow_core::{Depth, Engine, Hashes, IoMode, Kernel, ReadOptions, ScanOptions, Spool};

use crate::errors::os_error;
use crate::format_options::FormatOptions;

/// Far above any useful number of threads, so it only catches mistakes.
const MAX_THREADS: i64 = 1024;

/// The options of a scan as Python gives them, not yet checked.
#[derive(FromPyObject)]
pub struct Options {
    pub hash: String,
    pub rows: bool,
    pub deep: bool,
    pub format: FormatOptions,
    pub threads: Option<i64>,
    pub io: String,
    pub io_depth: Option<i64>,
    pub spool: Option<PathBuf>,
}

impl Options {
    pub fn to_core(&self) -> PyResult<ScanOptions> {
        let open = |path: &PathBuf| Spool::open(path).map_err(|e| os_error(path, &e.into()));
        Ok(ScanOptions {
            read: read_options(self.rows, self.deep, &self.format)?,
            hashes: hashes(&self.hash)?,
            engine: engine()?,
            io: io_mode(&self.io)?,
            threads: self.threads()?,
            io_depth: self.io_depth()?,
            cache: None,
            listed: false,
            excluded: None,
            observer: None,
            spool: self.spool.as_ref().map(open).transpose()?.map(Arc::new),
        })
    }

    /// Call it after a scan with the result of `to_core`.
    pub fn check_spool(&self, spool: Option<&Spool>) -> PyResult<()> {
        let Some((spool, path)) = spool.zip(self.spool.as_ref()) else { return Ok(()) };
        spool.check().map_err(|error| os_error(path, &error.into()))
    }

    pub fn threads(&self) -> PyResult<usize> {
        Ok(thread_count("threads", self.threads)?.unwrap_or_else(shardflow_core::default_threads))
    }

    pub fn io_depth(&self) -> PyResult<Option<usize>> {
        thread_count("io_depth", self.io_depth)
    }
}

fn invalid<T>(message: String) -> PyResult<T> {
    Err(PyValueError::new_err(message))
}

pub fn hashes(name: &str) -> PyResult<Hashes> {
    match name {
        "sha256" => Ok(Hashes::Sha256),
        "blake3" => Ok(Hashes::Blake3),
        "both" => Ok(Hashes::Both),
        _ => invalid(format!("hash must be 'sha256', 'blake3' or 'both', not {name:?}")),
    }
}

pub fn kernel_names() -> Vec<&'static str> {
    Kernel::available().iter().map(Kernel::name).collect()
}

/// The SHA-256 engine that `SHARDFLOW_KERNEL` asks for, or else the fastest.
pub fn engine() -> PyResult<Engine> {
    let Some(name) = std::env::var_os("SHARDFLOW_KERNEL").filter(|name| !name.is_empty()) else {
        return Ok(Engine::auto().clone());
    };
    match name.to_str().and_then(Kernel::named) {
        Some(kernel) => Ok(Engine::only(kernel)),
        None => invalid(format!(
            "SHARDFLOW_KERNEL is {name:?}, but this CPU can run only {}",
            kernel_names().join(", ")
        )),
    }
}

pub fn read_options(rows: bool, deep: bool, format: &FormatOptions) -> PyResult<ReadOptions> {
    let depth = match (rows, deep) {
        (false, false) => Depth::Surface,
        (true, false) => Depth::Rows,
        (true, true) => Depth::Deep,
        (false, true) => return invalid("a deep check needs rows to be read".into()),
    };
    Ok(ReadOptions { depth, format: format.to_core()? })
}

fn io_mode(name: &str) -> PyResult<IoMode> {
    match name {
        "auto" => Ok(IoMode::Auto),
        "direct" => Ok(IoMode::Direct),
        "mmap" => Ok(IoMode::Mmap),
        "read" => Ok(IoMode::Read),
        _ => invalid(format!("io must be 'auto', 'direct', 'mmap' or 'read', not {name:?}")),
    }
}

fn thread_count(name: &str, value: Option<i64>) -> PyResult<Option<usize>> {
    match value {
        None => Ok(None),
        Some(count @ 1..=MAX_THREADS) => Ok(Some(count as usize)),
        Some(count) => invalid(format!("{name} must be from 1 to {MAX_THREADS}, not {count}")),
    }
}
