//! The scans' cache, for results that Python has got elsewhere.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardflow_core::{
    self as core, CacheOptions, Column, Digest, FileError, Problem, ProblemKind, Report, Summary,
    Versioned,
};

use crate::options::Options;
use crate::scan_result::{ResultBuilder, ScanResult};

#[derive(FromPyObject)]
pub struct CacheSettings {
    folder: PathBuf,
    scope: PathBuf,
    job: String,
    reuse: bool,
}

impl From<CacheSettings> for CacheOptions {
    fn from(CacheSettings { folder, scope, job, reuse }: CacheSettings) -> Self {
        CacheOptions { folder, scope, job, reuse }
    }
}

#[derive(FromPyObject)]
struct FileResult {
    size_bytes: u64,
    row_count: Option<u64>,
    token_count: Option<u64>,
    sha256: Option<String>,
    blake3: Option<String>,
    media_type: String,
    compression: Option<String>,
    schema_id: Option<Vec<(String, String)>>,
    problem: Option<HashMap<String, String>>,
    note: Option<String>,
}

impl FileResult {
    /// Returns None if no scan could have given this result.
    fn into_report(self) -> Option<Report> {
        let digest = |text: Option<String>| match text {
            None => Some(None),
            Some(text) => Some(Some(Digest(
                data_encoding::HEXLOWER.decode(text.as_bytes()).ok()?.try_into().ok()?,
            ))),
        };
        let problem = match self.problem {
            None => None,
            Some(mut fields) => Some(Problem {
                kind: ProblemKind::named(fields.get("kind")?)?,
                detail: fields.remove("detail")?,
            }),
        };
        let column = |(name, kind)| Column { name, kind };
        let summary = Summary {
            rows: self.row_count,
            tokens: self.token_count,
            columns: self.schema_id.map(|columns| columns.into_iter().map(column).collect()),
            problem,
            note: self.note,
            ..Summary::named(&self.media_type, self.compression.as_deref())?
        };
        let (sha256, blake3) = (digest(self.sha256)?, digest(self.blake3)?);
        Some(Report { size: self.size_bytes, sha256, blake3, summary, version: None })
    }
}

#[pyclass(frozen, module = "shardflow_native")]
pub struct ResultCache(Mutex<Option<core::ResultCache>>);

impl ResultCache {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<core::ResultCache>) -> Option<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
            .ok_or_else(|| PyValueError::new_err("this cache was closed"))
    }
}

#[pymethods]
impl ResultCache {
    #[new]
    fn new(settings: CacheSettings, options: Options) -> PyResult<Self> {
        let options = options.to_core()?;
        Ok(ResultCache(Mutex::new(Some(core::ResultCache::open(
            &settings.into(),
            &options.read,
            options.hashes,
        )))))
    }

    fn look_up(&self, py: Python<'_>, wanted: Vec<Versioned>) -> PyResult<Vec<Option<ScanResult>>> {
        let reports = self.with(py, |cache| Some(cache.as_mut()?.look_up(&wanted)))?;
        let mut builder = ResultBuilder::new(py);
        let result = |((name, ..), report): (&Versioned, Option<Report>)| {
            report.map(|report| builder.build(name, Ok(report))).transpose()
        };
        wanted.iter().zip(reports).map(result).collect()
    }

    fn record(&self, py: Python<'_>, results: Vec<(Versioned, FileResult)>) -> PyResult<()> {
        let reports =
            results.into_iter().filter_map(|(key, result)| Some((key, result.into_report()?)));
        let reports: Vec<_> = reports.collect();
        self.with(py, |cache| cache.as_ref().map(|cache| cache.record(&reports)))
    }

    fn close(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let closed = self.with(py, |cache| Some(cache.take()?.close()))?;
        Ok(closed.err().map(|error| FileError::from(error).to_string()))
    }

    fn discard(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |cache| cache.take().map(core::ResultCache::discard))
    }
}
