//! `shardflow_native._native`: converts arguments, releases the GIL, calls the core, converts back.
//! The user's documentation is in `_native.pyi`.

mod arguments;
mod documents;
mod finding;
mod lanes;
mod pages;
mod paths;
mod reading;
mod records;
mod results;
mod stream;
mod table;
mod writing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use shardflow_core::{self as core, Failure, Kernel, Progress, ScanOptions, Scanned, Task};

use results::{Converter, ParquetFooter, ScanResult, os_error};

/// How often the calling thread looks for Ctrl-C and reports progress.
const POLL: Duration = Duration::from_millis(50);

fn wait<T: Send + 'static>(
    py: Python<'_>,
    mut task: Task<T>,
    mut tick: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    loop {
        let result = py.detach(|| task.wait(POLL));
        if let Err(error) = py.check_signals().and_then(|()| tick()) {
            py.detach(|| drop(task));
            return Err(error);
        }
        if let Some(result) = result {
            return Ok(result);
        }
    }
}

fn run_scan(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<Scanned> {
    let counters = Arc::new(Progress::default());
    let task = core::scan(paths, options, counters.clone())?;
    wait(py, task, || progress.map_or(Ok(()), |f| f.call1(counters.get()).map(drop)))
}

#[pyfunction]
#[pyo3(signature = (
    paths, *, hash = "sha256", rows = true, threads = None, io = "auto", progress = None,
    io_depth = None, deep = false, header = true,
))]
#[allow(clippy::too_many_arguments)]
fn scan(
    paths: &Bound<'_, PyAny>,
    hash: &str,
    rows: bool,
    threads: Option<i64>,
    io: &str,
    progress: Option<&Bound<'_, PyAny>>,
    io_depth: Option<i64>,
    deep: bool,
    header: bool,
) -> PyResult<Vec<ScanResult>> {
    let py = paths.py();
    if paths.is_instance_of::<PyString>() || paths.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("paths must be a list of paths, not one path"));
    }
    let paths =
        paths.try_iter()?.map(|path| path?.extract()).collect::<PyResult<Vec<PathBuf>>>()?;
    let read = arguments::read_options(rows, deep, header)?;
    let options = arguments::scan_options(hash, read, io, threads, io_depth)?;
    let outcomes = run_scan(py, paths.clone(), options, progress)?.outcomes;
    let mut converter = Converter::new(py);
    paths.iter().zip(outcomes).map(|(path, outcome)| converter.result(path, outcome)).collect()
}

fn digest_of(py: Python<'_>, path: PathBuf, hash: &str) -> PyResult<String> {
    let read = arguments::read_options(false, false, true)?;
    let options = arguments::scan_options(hash, read, "auto", None, None)?;
    let outcome = run_scan(py, vec![path.clone()], options, None)?.outcomes.remove(0);
    let report = outcome.map_err(|error| os_error(&path, &error))?;
    Ok(report.sha256.or(report.blake3).expect("a digest").to_string())
}

#[pyfunction]
fn sha256_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    digest_of(py, path, "sha256")
}

#[pyfunction]
fn blake3_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    digest_of(py, path, "blake3")
}

#[pyfunction]
fn count_newlines(py: Python<'_>, path: PathBuf) -> PyResult<u64> {
    let file = path.clone();
    let task = Task::spawn(move |cancel| core::count_newlines(&file, cancel))?;
    wait(py, task, || Ok(()))?.map_err(|error| os_error(&path, &error))
}

#[pyfunction]
fn parquet_footer(py: Python<'_>, path: PathBuf) -> PyResult<ParquetFooter> {
    match py.detach(|| core::parquet_footer(&path)) {
        Ok(footer) => Ok(footer.into()),
        Err(Failure::File(error)) => Err(os_error(&path, &error)),
        Err(Failure::Problem(problem)) => {
            Err(PyValueError::new_err(format!("{}: {}", path.display(), problem.detail)))
        }
    }
}

#[pyfunction]
fn expose_mapped_writes(py: Python<'_>, path: PathBuf) -> PyResult<bool> {
    py.detach(|| core::expose_mapped_writes(&path)).map_err(|error| os_error(&path, &error))
}

#[pyfunction]
fn kernels() -> Vec<&'static str> {
    Kernel::available().iter().map(Kernel::name).collect()
}

#[pyfunction]
fn kernel_speeds() -> PyResult<Vec<(&'static str, usize, f64)>> {
    let engine = arguments::engine()?;
    Ok(engine
        .speeds()
        .iter()
        .map(|gear| (gear.kernel, gear.lanes, gear.rate(gear.lanes)))
        .collect())
}

#[pyfunction]
fn default_threads() -> usize {
    core::default_threads()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::documents::{
        compress, decompress, encode_parquet_manifest, parse_json_manifest, parse_parquet_manifest,
        prefer_huge_pages,
    };
    #[pymodule_export]
    use super::finding::{are_files, filter_paths, match_paths, walk_folders};
    #[pymodule_export]
    use super::lanes::{Counter, Sha256};
    #[pymodule_export]
    use super::pages::{PageReader, Pages, Texts};
    #[pymodule_export]
    use super::reading::{scan_table, stat_table};
    #[pymodule_export]
    use super::records::{DamageError, Reader, format_from_suffix};
    #[pymodule_export]
    use super::stream::Scanner;
    #[pymodule_export]
    use super::table::Table;
    #[pymodule_export]
    use super::writing::{Packer, encode_json_lines};
    #[pymodule_export]
    use super::{
        ParquetFooter, ScanResult, blake3_file, count_newlines, default_threads,
        expose_mapped_writes, kernel_speeds, kernels, parquet_footer, scan, sha256_file,
    };

    #[pymodule_export]
    const NOT_UTF8: &str = super::finding::NOT_UTF8;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const BUILD: &str = shardflow_core::BUILD;
    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);
}
