//! Calls into Python from the core's threads, which may outlast the call that started them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyInterruptedError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// How long `close` waits for a call that is stuck, such as in a read from a dead server.
const MAX_CLOSING_TIME: Duration = Duration::from_secs(1);

/// Lets calls through until it is closed. A thread that is in Python code when the interpreter
/// exits can abort the process, so none is to be left there.
#[derive(Default)]
pub struct Callbacks {
    /// The `contextvars.Context` to run in, which holds the storage options.
    context: Option<Py<PyAny>>,
    is_closed: AtomicBool,
    running: AtomicUsize,
}

impl Callbacks {
    /// For calls from other threads, which are to see this thread's context variables.
    pub fn inheriting(py: Python<'_>) -> PyResult<Arc<Callbacks>> {
        let context = py.import("contextvars")?.call_method0("copy_context")?.unbind();
        Ok(Arc::new(Callbacks { context: Some(context), ..Callbacks::default() }))
    }

    pub fn require_open(&self) -> PyResult<()> {
        if self.is_closed.load(SeqCst) { Err(PyInterruptedError::new_err(())) } else { Ok(()) }
    }

    /// Fails once this is closed or, on the main thread, at Ctrl-C.
    pub fn check_interrupt(&self) -> PyResult<()> {
        if self.context.is_some() { self.require_open() } else { self.run(|py| py.check_signals()) }
    }

    pub fn run<T>(&self, call: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
        self.running.fetch_add(1, SeqCst);
        let result = self.require_open().and_then(|()| {
            Python::try_attach(call).unwrap_or_else(|| Err(PyInterruptedError::new_err(())))
        });
        self.running.fetch_sub(1, SeqCst);
        result
    }

    /// Calls a method in the context, and converts its result.
    pub fn ask<T, A>(&self, object: &Py<PyAny>, method: &str, arguments: A) -> PyResult<T>
    where
        T: for<'a, 'py> FromPyObject<'a, 'py>,
        A: for<'py> IntoPyObject<'py, Target = PyTuple> + for<'py> PyCallArgs<'py>,
    {
        self.run(|py| {
            let method = object.bind(py).getattr(method)?;
            let result = match &self.context {
                None => method.call1(arguments)?,
                Some(context) => {
                    let arguments =
                        (method,).into_bound_py_any(py)?.add(arguments.into_bound_py_any(py)?)?;
                    // Only one thread at a time can be in a context.
                    let own = context.bind(py).call_method0("copy")?;
                    own.call_method1("run", arguments.cast_into::<PyTuple>()?)?
                }
            };
            result.extract().map_err(Into::into)
        })
    }

    pub fn close(&self, py: Python<'_>) {
        self.is_closed.store(true, SeqCst);
        let started = Instant::now();
        py.detach(|| {
            while self.running.load(SeqCst) > 0 && started.elapsed() < MAX_CLOSING_TIME {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
    }
}
