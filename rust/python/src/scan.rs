//! The functions that take paths of local files, and those that describe this machine.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use sha2::{Digest as _, Sha256};
use shardflow_core::{self as core, ReadMethod, Task};

use crate::convert::named_tuple;
use crate::errors::{file_failure, os_error};
use crate::format_options::FormatOptions;
use crate::options::{self, Options};
use crate::scan_result::{ParquetFooter, ResultBuilder, ScanResult};
use crate::task::{run_scan, wait};

/// Hash each file and count its rows, reading it only once.
///
/// Pass many files in one call. SHA-256 is fastest when each core hashes several files at once.
///
/// Args:
///     paths: The local files to scan. Folders, patterns and URLs are not expanded.
///     hash: Which digests to compute: `"sha256"`, `"blake3"` or `"both"`.
///     rows: If false, only hash the files, without decompressing them or counting rows.
///     threads: How many threads hash and decompress at once. The default is the number of cores
///         that this process may use.
///     io: How local files are read. `"auto"` uses what the page cache already holds and bypasses
///         it for the rest. `"direct"` always bypasses it. `"mmap"` and `"read"` always go through
///         it.
///     progress: A function that is called with the bytes read so far and the total bytes. It runs
///         on the calling thread, about twenty times a second and once at the end. If it raises,
///         the scan stops.
///     io_depth: How many reads or requests may wait at once. The default depends on the kind of
///         storage.
///     deep: Also look inside the rows. This parses every line of JSON Lines and records its keys,
///         checks the CRCs of Parquet pages and the digests of WARC blocks, and checks the number
///         of cells in each row of CSV and TSV.
///     header: Whether CSV and TSV files have a header row. By default they are taken to have one,
///         but a file whose first row looks like data or like a title gets no row count.
///     delimiter: The character between the cells of CSV and TSV files. By default it is detected.
///     skip_rows: How many lines to skip above the table in CSV and TSV files. By default, only
///         lines that are clearly a title are skipped.
///     escape: The character that escapes a quote in CSV and TSV files, such as a backslash. With
///         `""`, quotes are ordinary text. By default, a quote is escaped by doubling it.
///     encoding: The encoding of text files that have no byte order mark. The default is UTF-8.
///     field: For a `.json` file that holds one object, the key of the array of rows. With `"."`,
///         the object itself is the only row.
///     tokens: The integer type of the tokens in `.bin`, `.npy`, `.ds` and `.tok` files that have
///         no header.
///
/// Returns:
///     One `ScanResult` for each path, in the same order. A file that cannot be read does not stop
///     the scan. Its result has an `error` instead.
#[pyfunction]
#[pyo3(signature = (
    paths, *, hash = "sha256", rows = true, threads = None, io = "auto", progress = None,
    io_depth = None, deep = false, header = None, delimiter = None, skip_rows = None,
    escape = None, encoding = None, field = None, tokens = None,
))]
#[allow(clippy::too_many_arguments)]
pub fn scan(
    paths: &Bound<'_, PyAny>,
    hash: &str,
    rows: bool,
    threads: Option<i64>,
    io: &str,
    progress: Option<&Bound<'_, PyAny>>,
    io_depth: Option<i64>,
    deep: bool,
    header: Option<bool>,
    delimiter: Option<String>,
    skip_rows: Option<i64>,
    escape: Option<String>,
    encoding: Option<String>,
    field: Option<String>,
    tokens: Option<String>,
) -> PyResult<Vec<ScanResult>> {
    let py = paths.py();
    if paths.is_instance_of::<PyString>() || paths.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("paths must be a list of paths, not one path"));
    }
    let paths =
        paths.try_iter()?.map(|path| path?.extract()).collect::<PyResult<Vec<PathBuf>>>()?;
    let (hash, io) = (hash.into(), io.into());
    let format = FormatOptions { header, delimiter, skip_rows, escape, encoding, field, tokens };
    let options =
        Options { hash, rows, deep, format, threads, io, io_depth, spool: None }.to_core()?;
    let outcomes = run_scan(py, paths.clone(), options, progress)?.outcomes;
    let mut builder = ResultBuilder::new(py);
    paths.iter().zip(outcomes).map(|(path, outcome)| builder.build(path, outcome)).collect()
}

fn hash_file(py: Python<'_>, path: PathBuf, hash: &str) -> PyResult<String> {
    let (hash, io) = (hash.into(), "auto".into());
    let options = Options {
        hash,
        rows: false,
        deep: false,
        format: FormatOptions::default(),
        threads: None,
        io,
        io_depth: None,
        spool: None,
    }
    .to_core()?;
    let outcome = run_scan(py, vec![path.clone()], options, None)?.outcomes.remove(0);
    let report = outcome.map_err(|error| os_error(&path, &error))?;
    Ok(report.sha256.or(report.blake3).expect("a digest").to_string())
}

/// Return the SHA-256 of a file in lower-case hex. For many files, `scan` is faster.
///
/// Raises:
///     OSError: The file cannot be read.
#[pyfunction]
pub fn sha256_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    hash_file(py, path, "sha256")
}

#[pyfunction]
pub fn sha256_hex(data: &[u8]) -> String {
    core::Digest(Sha256::digest(data).into()).to_string()
}

/// Return the BLAKE3 of a file in lower-case hex. A large file is hashed on every core.
///
/// Raises:
///     OSError: The file cannot be read.
#[pyfunction]
pub fn blake3_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    hash_file(py, path, "blake3")
}

/// Return the number of line feed bytes in a file, as `wc -l` does.
///
/// Raises:
///     OSError: The file cannot be read.
#[pyfunction]
pub fn count_newlines(py: Python<'_>, path: PathBuf) -> PyResult<u64> {
    let file = path.clone();
    let task = Task::spawn(move |cancel| core::count_newlines(&file, cancel))?;
    wait(py, task, || Ok(()))?.map_err(|error| os_error(&path, &error))
}

/// Return the row count and the columns of a Parquet file, reading only its footer.
///
/// Raises:
///     ValueError: The footer is missing, damaged or encrypted.
///     OSError: The file cannot be read.
#[pyfunction]
pub fn parquet_footer(py: Python<'_>, path: PathBuf) -> PyResult<ParquetFooter> {
    let footer = py.detach(|| core::parquet_footer(&path));
    footer.map(ParquetFooter::from).map_err(|failure| file_failure(&path, failure))
}

#[pyfunction]
pub fn expose_mapped_writes(py: Python<'_>, path: PathBuf) -> PyResult<bool> {
    py.detach(|| core::expose_mapped_writes(&path)).map_err(|error| os_error(&path, &error))
}

#[pyfunction]
pub fn read_method(py: Python<'_>, path: PathBuf) -> PyResult<&'static str> {
    Ok(match py.detach(|| core::read_method(&path)).map_err(|error| os_error(&path, &error))? {
        ReadMethod::Cached => "cached",
        ReadMethod::Direct => "direct",
        ReadMethod::Evicting => "evicting",
        ReadMethod::Mapped => "mapped",
        ReadMethod::Remote => "remote",
    })
}

/// Return the names of the SHA-256 implementations, or kernels, that this CPU can run.
///
/// A scan chooses among them by itself. To force one, set the environment variable
/// `SHARDFLOW_KERNEL` to its name.
#[pyfunction]
pub fn kernels() -> Vec<&'static str> {
    options::kernel_names()
}

named_tuple!(KernelRate { kernel: &'static str, lanes: usize, gb_per_second: f64 });

#[pyfunction]
pub fn kernel_speeds() -> PyResult<Vec<KernelRate>> {
    let engine = options::engine()?;
    Ok(engine
        .speeds()
        .iter()
        .map(|speed| KernelRate {
            kernel: speed.kernel,
            lanes: speed.lanes,
            gb_per_second: speed.rate(speed.lanes),
        })
        .collect())
}

#[pyfunction]
pub fn default_threads() -> usize {
    core::default_threads()
}
