//! Scans the files that a `Table` names and returns another `Table`, so that no Python object is
//! made for any one file.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pyo3::prelude::*;
use shardflow_core::{self as core, Column, FileError, Outcome, Report, ScanOptions};
use shardflow_table::json::quoted;
use shardflow_table::{self as table, TableBuilder};

use crate::options::Options;
use crate::result_cache::CacheSettings;
use crate::table::Table;
use crate::task::{run_scan, wait};

#[derive(FromPyObject)]
pub struct FileSet {
    table: Py<Table>,
    base: PathBuf,
    just_listed: bool,
    excluded: Option<FileId>,
}

/// The fields of an `os.stat_result` that identify a file under any of its names.
#[derive(FromPyObject)]
struct FileId {
    st_dev: u64,
    st_ino: u64,
}

#[pyclass(frozen, get_all, module = "shardflow_native")]
pub struct TableScan {
    table: Py<Table>,
    reused: usize,
    cache_error: Option<String>,
}

#[pymethods]
impl TableScan {
    #[new]
    fn new(table: Py<Table>, reused: usize, cache_error: Option<String>) -> Self {
        TableScan { table, reused, cache_error }
    }
}

/// Joins each stored path to `base`. Python stores a byte that is not UTF-8 as a lone surrogate,
/// U+DC80 to U+DCFF, whose three bytes begin with 0xED. Each becomes the original byte again.
fn local_paths(table: &table::Table, base: &Path) -> Vec<PathBuf> {
    let base = base.join("");
    let local = |mut stored: &[u8]| {
        let base = if stored.starts_with(b"/") { b"" } else { base.as_os_str().as_bytes() };
        let mut bytes = Vec::with_capacity(base.len() + stored.len());
        bytes.extend_from_slice(base);
        while let Some(at) = memchr::memchr(0xed, stored) {
            let (byte, rest) = match &stored[at..] {
                [_, high @ (0xb2 | 0xb3), low, rest @ ..] => (high << 6 | low & 0x3f, rest),
                _ => (0xed, &stored[at + 1..]),
            };
            bytes.extend(stored[..at].iter().chain([&byte]));
            stored = rest;
        }
        bytes.extend_from_slice(stored);
        PathBuf::from(OsString::from_vec(bytes))
    };
    (0..table.len()).map(|row| local(table.path(row))).collect()
}

#[pyfunction]
pub fn scan_table(
    py: Python<'_>,
    files: FileSet,
    options: Options,
    progress: Option<&Bound<'_, PyAny>>,
    cache: Option<CacheSettings>,
) -> PyResult<TableScan> {
    let scan = ScanOptions {
        cache: cache.map(Into::into),
        excluded: files.excluded.map(|file| (file.st_dev, file.st_ino)),
        listed: files.just_listed,
        ..options.to_core()?
    };
    let (base, files) = (&files.base, &files.table.get().inner);
    let spool = scan.spool.clone();
    let scanned = run_scan(py, py.detach(|| local_paths(files, base)), scan, progress)?;
    options.check_spool(spool.as_deref())?;
    Ok(TableScan {
        table: Py::new(py, py.detach(|| tabulate(files, scanned.outcomes)))?,
        reused: scanned.reused,
        cache_error: scanned.cache_error.map(|error| FileError::from(error).to_string()),
    })
}

#[pyfunction]
pub fn stat_table(
    py: Python<'_>,
    files: FileSet,
    options: Options,
    try_open: bool,
) -> PyResult<Table> {
    let (base, files) = (&files.base, &files.table.get().inner);
    let task =
        core::sizes(local_paths(files, base), try_open, options.threads()?, options.io_depth()?)?;
    let sizes = wait(py, task, || Ok(()))?;
    let mut table = TableBuilder { rows: vec![None; sizes.len()], ..TableBuilder::default() };
    for (row, size) in sizes.iter().enumerate() {
        table.sizes.push(size.as_ref().ok().map(|size| *size as i64));
        if let Err(error) = size {
            set_error(&mut table, row, error);
        }
    }
    Ok(Table::from(table::Table { paths: files.paths.clone(), ..table.finish() }))
}

/// Makes a row of each outcome. Fields hold JSON text.
fn tabulate(files: &table::Table, outcomes: Vec<Outcome>) -> Table {
    let mut table = TableBuilder::default();
    let mut schemas: foldhash::HashMap<Arc<[Column]>, usize> = Default::default();
    let mut last_schema = None;
    for (row, outcome) in outcomes.into_iter().enumerate() {
        table.sizes.push(outcome.as_ref().ok().map(|report| report.size as i64));
        table
            .rows
            .push(outcome.as_ref().ok().and_then(|report| report.summary.rows?.try_into().ok()));
        let Report { sha256, blake3, summary, .. } = match outcome {
            Ok(report) => report,
            Err(error) => {
                set_error(&mut table, row, &error);
                continue;
            }
        };
        for (column, digest) in [(&mut table.sha256, sha256), (&mut table.blake3, blake3)] {
            if let Some(digest) = digest {
                column.set(row, &digest.hex());
            }
        }
        let texts = [
            ("media_type", Some(summary.media_type)),
            ("compression", summary.compression),
            ("note", summary.note.as_deref()),
        ];
        for (name, text) in texts.into_iter().filter_map(|(name, text)| Some((name, text?))) {
            table.field(name).set(row, text.as_bytes(), || quoted(text));
        }
        if let Some(tokens) = summary.tokens {
            table.field("token_count").set(row, &tokens.to_le_bytes(), || tokens.to_string());
        }
        if let Some(problem) = summary.problem {
            let (detail, kind) = (quoted(&problem.detail), quoted(problem.kind.name()));
            let json = format!("{{\n  \"detail\": {detail},\n  \"kind\": {kind}\n}}");
            table.field("problem").set(row, json.as_bytes(), || json.clone());
        }
        if let Some(columns) = summary.columns {
            // Neighbouring files often share one schema, which then need not be hashed again.
            let number = match &last_schema {
                Some((last, number)) if Arc::ptr_eq(last, &columns) => *number,
                _ => {
                    let next = schemas.len();
                    *schemas.entry(columns.clone()).or_insert(next)
                }
            };
            table.field("schema_id").set(row, &number.to_le_bytes(), || schema_json(&columns));
            last_schema = Some((columns, number));
        }
    }
    Table::from(table::Table { paths: files.paths.clone(), ..table.finish() })
}

fn schema_json(columns: &[Column]) -> String {
    let pair = |column: &Column| format!("[{}, {}]", quoted(&column.name), quoted(&column.kind));
    format!("[{}]", columns.iter().map(pair).collect::<Vec<_>>().join(", "))
}

fn set_error(table: &mut TableBuilder, row: usize, error: &FileError) {
    let json = format!("[{}, {}]", error.errno(), quoted(&error.to_string()));
    table.field("error").set(row, json.as_bytes(), || json.clone());
}
