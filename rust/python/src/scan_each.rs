//! Scans objects or files while Python follows them one by one, and may have them copied.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use shardflow_core::{self as core, FileError, IoMode, Outcome, Progress, ScanOptions, Sink};

use crate::callbacks::Callbacks;
use crate::download::Entry;
use crate::errors::{caller_error, os_error};
use crate::options::Options;
use crate::result_cache::CacheSettings;
use crate::scan_result::{ResultBuilder, ScanResult};
use crate::store::Store;
use crate::task::wait;

/// A copy that is to last goes to the disk in runs of this size, and then leaves the page cache.
/// So its sync is short, and it neither evicts other data nor pays for fresh pages.
const WRITEBACK_BYTES: u64 = 1 << 20;

#[derive(FromPyObject)]
pub struct Object(Entry, PathBuf, u64, bool);

#[derive(FromPyObject)]
pub enum Inputs<'py> {
    Objects((Bound<'py, PyAny>, Vec<Object>)),
    Files(Vec<PathBuf>),
}

#[derive(FromPyObject)]
struct Copy {
    path: PathBuf,
    target: PathBuf,
    size: u64,
    is_lasting: bool,
}

/// The Python object that follows a scan.
struct Observer {
    object: Py<PyAny>,
    callbacks: Arc<Callbacks>,
    names: Vec<PathBuf>,
    copies: bool,
    /// If not, it hears only of the failures and of the first success.
    hears_all: bool,
    has_succeeded: AtomicBool,
    /// The first exception that is to end the scan.
    raised: Arc<Mutex<Option<PyErr>>>,
}

fn keep_first(raised: &Mutex<Option<PyErr>>, error: PyErr) {
    raised.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
}

impl core::Observer for Observer {
    fn copy_of(&self, index: usize) -> Result<Option<Sink>, FileError> {
        if !self.copies {
            return Ok(None);
        }
        let Copy { path, target, size, is_lasting } =
            self.callbacks.ask(&self.object, "copy_of", (index,)).map_err(caller_error)?;
        let raised = self.raised.clone();
        // A failure to write says nothing about the source, and the next file would meet it too.
        let fail = move |error: std::io::Error| {
            let error = FileError::from(error);
            keep_first(&raised, os_error(&target, &error));
            error
        };
        let mut file = File::options().write(true).truncate(true).open(path).map_err(&fail)?;
        let (mut written, mut flushed, mut dropped) = (0, 0, 0);
        Ok(Some(Box::new(move |bytes| {
            written += bytes.len() as u64;
            if written > size {
                return Err(std::io::Error::other("it is larger than the manifest says").into());
            }
            file.write_all(bytes).map_err(&fail)?;
            if is_lasting && written - flushed >= WRITEBACK_BYTES {
                core::start_writeback(&file, flushed..written);
                if dropped < flushed {
                    core::drop_cached(&file, dropped, flushed - dropped);
                }
                (dropped, flushed) = (flushed, written);
            }
            Ok(())
        })))
    }

    fn ended(&self, index: usize, outcome: &Outcome) {
        if outcome.is_ok() && !self.hears_all && self.has_succeeded.swap(true, Relaxed) {
            return;
        }
        let result = self
            .callbacks
            .run(|py| ResultBuilder::new(py).build(&self.names[index], outcome.clone()));
        let told = result.and_then(|result| {
            self.callbacks.ask::<Py<PyAny>, _>(&self.object, "ended", (index, result))
        });
        if let Err(error) = told {
            keep_first(&self.raised, error);
        }
    }
}

#[pyfunction]
pub fn scan_each(
    py: Python<'_>,
    inputs: Inputs<'_>,
    options: Options,
    observer: Py<PyAny>,
    progress: Option<&Bound<'_, PyAny>>,
    cache: Option<CacheSettings>,
) -> PyResult<(Vec<ScanResult>, usize, Option<String>)> {
    let (callbacks, raised) = (Callbacks::inheriting(py)?, Arc::new(Mutex::new(None)));
    let names = match &inputs {
        Inputs::Objects((_, objects)) => objects.iter().map(|object| object.1.clone()).collect(),
        Inputs::Files(paths) => paths.clone(),
    };
    let copies = observer.bind(py).getattr("copies")?.is_truthy()?;
    let hears_all = observer.bind(py).getattr("hears_all")?.is_truthy()?;
    let observer = Arc::new(Observer {
        object: observer,
        callbacks: callbacks.clone(),
        names,
        copies,
        hears_all,
        has_succeeded: AtomicBool::new(false),
        raised: raised.clone(),
    });
    let mut scan = ScanOptions {
        cache: cache.map(Into::into),
        observer: Some(observer.clone()),
        ..options.to_core()?
    };
    // Mapped bytes could change between being hashed and being copied.
    if copies && scan.io != IoMode::Direct {
        scan.io = IoMode::Read;
    }

    let (counters, spool) = (Arc::new(Progress::default()), scan.spool.clone());
    let task = match inputs {
        Inputs::Files(paths) => core::scan(paths, scan, counters.clone()),
        Inputs::Objects((backend, objects)) => {
            let store = Arc::new(Store::new(&backend, callbacks.clone())?);
            let object = |Object(entry, name, estimate, has_ranges)| core::Object {
                info: entry.into(),
                name,
                estimate,
                has_ranges,
            };
            core::scan_objects(
                store,
                objects.into_iter().map(object).collect(),
                scan,
                counters.clone(),
            )
        }
    };
    let scanned = wait(py, task?, || {
        let raised = raised.lock().unwrap_or_else(PoisonError::into_inner).take();
        raised.map_or(Ok(()), Err)?;
        progress.map_or(Ok(()), |report| report.call1(counters.get()).map(drop))
    });
    callbacks.close(py);

    let (scanned, mut builder) = (scanned?, ResultBuilder::new(py));
    options.check_spool(spool.as_deref())?;
    let results = observer
        .names
        .iter()
        .zip(scanned.outcomes)
        .map(|(name, outcome)| builder.build(name, outcome));
    let cache_error = scanned.cache_error.map(|error| FileError::from(error).to_string());
    Ok((results.collect::<PyResult<_>>()?, scanned.reused, cache_error))
}
