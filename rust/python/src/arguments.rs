//! Checks Python's arguments and turns them into the core's options.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardflow_core::{Depth, Engine, IoMode, Kernel, ReadOptions};

const MOST_THREADS: i64 = 1024;

fn invalid<T>(message: String) -> PyResult<T> {
    Err(PyValueError::new_err(message))
}

pub fn engine(hash: &str) -> PyResult<Engine> {
    if hash != "sha256" {
        return invalid(format!("hash must be 'sha256', not {hash:?}"));
    }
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

pub fn io_mode(name: &str) -> PyResult<IoMode> {
    match name {
        "auto" => Ok(IoMode::Auto),
        "mmap" => Ok(IoMode::Mmap),
        "read" => Ok(IoMode::Read),
        _ => invalid(format!("io must be 'auto', 'mmap' or 'read', not {name:?}")),
    }
}

pub fn count(name: &str, value: Option<i64>) -> PyResult<Option<usize>> {
    match value {
        None => Ok(None),
        Some(count @ 1..=MOST_THREADS) => Ok(Some(count as usize)),
        Some(count) => invalid(format!("{name} must be from 1 to {MOST_THREADS}, not {count}")),
    }
}
