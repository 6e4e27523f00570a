//! Checks Python's arguments and turns them into the core's options.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardflow_core::{Depth, Engine, Hashes, IoMode, Kernel, ReadOptions, ScanOptions};

const MOST_THREADS: i64 = 1024;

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

pub fn engine() -> PyResult<Engine> {
    let Some(name) = std::env::var_os("SHARDFLOW_KERNEL").filter(|name| !name.is_empty()) else {
        return Ok(Engine::auto().clone());
    };
    match name.to_str().and_then(Kernel::named) {
        Some(kernel) => Ok(Engine::only(kernel)),
        None => invalid(format!(
            "SHARDFLOW_KERNEL is {name:?}, but this CPU can run only {}",
            crate::kernels().join(", ")
        )),
    }
}

pub fn read_options(rows: bool, deep: bool, header: bool) -> PyResult<ReadOptions> {
    let depth = match (rows, deep) {
        (false, false) => Depth::Surface,
        (true, false) => Depth::Rows,
        (true, true) => Depth::Deep,
        (false, true) => return invalid("a deep check needs rows to be read".into()),
    };
    Ok(ReadOptions { depth, header })
}

fn io_mode(name: &str) -> PyResult<IoMode> {
    match name {
        "auto" => Ok(IoMode::Auto),
        "mmap" => Ok(IoMode::Mmap),
        "read" => Ok(IoMode::Read),
        _ => invalid(format!("io must be 'auto', 'mmap' or 'read', not {name:?}")),
    }
}

pub fn scan_options(
    hash: &str,
    read: ReadOptions,
    io: &str,
    threads: Option<i64>,
    io_depth: Option<i64>,
) -> PyResult<ScanOptions> {
    let (hashes, engine, io) = (hashes(hash)?, engine()?, io_mode(io)?);
    let (threads, io_depth) = parallelism(threads, io_depth)?;
    Ok(ScanOptions {
        hashes,
        engine,
        read,
        io,
        threads,
        io_depth,
        cache: None,
        listed: false,
        excluded: None,
    })
}

pub fn parallelism(
    threads: Option<i64>,
    io_depth: Option<i64>,
) -> PyResult<(usize, Option<usize>)> {
    let threads = count("threads", threads)?.unwrap_or_else(shardflow_core::default_threads);
    Ok((threads, count("io_depth", io_depth)?))
}

fn count(name: &str, value: Option<i64>) -> PyResult<Option<usize>> {
    match value {
        None => Ok(None),
        Some(count @ 1..=MOST_THREADS) => Ok(Some(count as usize)),
        Some(count) => invalid(format!("{name} must be from 1 to {MOST_THREADS}, not {count}")),
    }
}
