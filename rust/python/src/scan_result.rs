//! `ScanResult` and `ParquetFooter`, the results of the public functions.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};
use shardflow_core::{Column, Outcome, Problem};

use crate::convert::LocalPath;
use crate::errors::os_error;

/// What a scan found out about one file.
///
/// If the file could not be read, `error` is set and every other property but `path` is None.
#[pyclass(frozen, module = "shardflow_native")]
pub struct ScanResult {
    /// The path that was scanned.
    #[pyo3(get)]
    path: Py<PyString>,
    /// The size of the file as it is stored, in bytes.
    #[pyo3(get)]
    size_bytes: Option<u64>,
    /// The SHA-256 of the stored bytes in lower-case hex, or None if not asked for.
    #[pyo3(get)]
    sha256: Option<String>,
    /// The BLAKE3 of the stored bytes in lower-case hex, or None if not asked for.
    #[pyo3(get)]
    blake3: Option<String>,
    /// The number of rows, or None if they were not counted.
    ///
    /// They are not counted if the format has no rows, if the file is damaged or could be read in
    /// more than one way, or if `rows` was false.
    #[pyo3(get)]
    row_count: Option<u64>,
    /// The number of tokens in a file of tokens, or None for any other file.
    ///
    /// For a Megatron pair, the `.idx` file gets the counts of its `.bin` file.
    #[pyo3(get)]
    token_count: Option<u64>,
    /// The format inside any compression, such as `application/x-ndjson`.
    #[pyo3(get)]
    media_type: Option<Py<PyString>>,
    /// `gzip`, `zstd`, `xz`, `bzip2` or `lz4`, or None if the file is not compressed.
    #[pyo3(get)]
    compression: Option<Py<PyString>>,
    /// The name and type of each top-level column, or None if they are not known.
    #[pyo3(get)]
    schema: Option<Py<PyTuple>>,
    problem: Option<Problem>,
    /// A remark on the count, such as that a title row was skipped or why there is none.
    #[pyo3(get)]
    note: Option<String>,
    /// The reason why the file could not be read, or None.
    ///
    /// A file that changes during the scan also gets an error.
    #[pyo3(get)]
    error: Option<Py<PyBaseException>>,
    #[pyo3(get, name = "_version")]
    version: Option<String>,
}

#[pymethods]
impl ScanResult {
    /// What is wrong with the content, as a dict with `kind` and `detail`, or None.
    #[getter]
    fn problem<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let fields = |problem: &Problem| {
            [("kind", problem.kind.name()), ("detail", &problem.detail)].into_py_dict(py)
        };
        self.problem.as_ref().map(fields).transpose()
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let names = [
            "path",
            "size_bytes",
            "sha256",
            "row_count",
            "media_type",
            "compression",
            "problem",
            "error",
        ];
        repr_of(slf, &names)
    }
}

fn repr_of(object: &Bound<'_, PyAny>, names: &[&str]) -> PyResult<String> {
    let field = |name: &&str| Ok(format!("{name}={}", object.getattr(*name)?.repr()?));
    let fields = names.iter().map(field).collect::<PyResult<Vec<_>>>()?;
    Ok(format!("{}({})", object.get_type().name()?, fields.join(", ")))
}

/// Makes results that share one Python object for each distinct name and schema.
pub struct ResultBuilder<'py> {
    py: Python<'py>,
    names: HashMap<&'static str, Py<PyString>>,
    schemas: HashMap<Arc<[Column]>, Py<PyTuple>>,
}

impl<'py> ResultBuilder<'py> {
    pub fn new(py: Python<'py>) -> Self {
        ResultBuilder { py, names: HashMap::new(), schemas: HashMap::new() }
    }

    pub fn build(&mut self, path: &Path, outcome: Outcome) -> PyResult<ScanResult> {
        let blank = ScanResult {
            path: LocalPath(path).into_pyobject(self.py)?.unbind(),
            size_bytes: None,
            sha256: None,
            blake3: None,
            row_count: None,
            token_count: None,
            media_type: None,
            compression: None,
            schema: None,
            problem: None,
            note: None,
            error: None,
            version: None,
        };
        Ok(match outcome {
            Err(error) => {
                ScanResult { error: Some(os_error(path, &error).into_value(self.py)), ..blank }
            }
            Ok(report) => ScanResult {
                size_bytes: Some(report.size),
                sha256: report.sha256.map(|digest| digest.to_string()),
                blake3: report.blake3.map(|digest| digest.to_string()),
                row_count: report.summary.rows,
                token_count: report.summary.tokens,
                media_type: Some(self.shared_name(report.summary.media_type)),
                compression: report.summary.compression.map(|name| self.shared_name(name)),
                schema: report
                    .summary
                    .columns
                    .map(|columns| self.shared_schema(columns))
                    .transpose()?,
                problem: report.summary.problem,
                note: report.summary.note,
                version: report.version.map(Into::into),
                ..blank
            },
        })
    }

    fn shared_name(&mut self, name: &'static str) -> Py<PyString> {
        self.names
            .entry(name)
            .or_insert_with(|| PyString::new(self.py, name).unbind())
            .clone_ref(self.py)
    }

    fn shared_schema(&mut self, columns: Arc<[Column]>) -> PyResult<Py<PyTuple>> {
        if let Some(known) = self.schemas.get(&columns) {
            return Ok(known.clone_ref(self.py));
        }
        let pairs =
            PyTuple::new(self.py, columns.iter().map(|column| (&column.name, &column.kind)))?;
        self.schemas.insert(columns, pairs.clone().unbind());
        Ok(pairs.unbind())
    }
}

/// What the footer of a Parquet file says about it. `parquet_footer` returns one.
#[pyclass(frozen, get_all, module = "shardflow_native")]
pub struct ParquetFooter {
    /// The number of rows, added up over the row groups.
    num_rows: u64,
    /// The number of row groups.
    row_groups: u64,
    /// The names of the top-level columns.
    columns: Vec<String>,
}

#[pymethods]
impl ParquetFooter {
    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        repr_of(slf, &["num_rows", "row_groups", "columns"])
    }
}

impl From<shardflow_core::ParquetFooter> for ParquetFooter {
    fn from(footer: shardflow_core::ParquetFooter) -> Self {
        let columns = footer.columns.into_iter().map(|column| column.name).collect();
        ParquetFooter { num_rows: footer.rows, row_groups: footer.row_groups, columns }
    }
}
