//! Waits for work on the core's threads, with the GIL released and Ctrl-C still working.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use shardflow_core::{self as core, Progress, ScanOptions, Scanned, Task};

/// How often the calling thread looks for Ctrl-C and reports progress.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `tick` at each poll. If it raises, or on Ctrl-C, the task is cancelled.
pub fn wait<T: Send + 'static>(
    py: Python<'_>,
    mut task: Task<T>,
    mut tick: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    loop {
        let result = py.detach(|| task.wait(POLL_INTERVAL));
        if let Err(error) = py.check_signals().and_then(|()| tick()) {
            py.detach(|| drop(task));
            return Err(error);
        }
        if let Some(result) = result {
            return Ok(result);
        }
    }
}

/// Scans the files, and calls `progress` with the bytes done and the bytes in all.
pub fn run_scan(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<Scanned> {
    let counters = Arc::new(Progress::default());
    let task = core::scan(paths, options, counters.clone())?;
    wait(py, task, || progress.map_or(Ok(()), |f| f.call1(counters.get()).map(drop)))
}
