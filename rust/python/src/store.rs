//! A Python backend as the core's `Store`.
//!
//! Requests over HTTP are made here. The backend is asked only for the route to its objects, and
//! for what to do about a failure. One that has no route, such as fsspec's, supplies the bytes.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::IntoPyDict;
use shardflow_core::{self as core, FileError, ObjectInfo};
use shardflow_http::{self as http, Client, Dialect, Fault, Signer, Timeouts, Trust};

use crate::callbacks::Callbacks;
use crate::errors::caller_error;

const PAUSE_STEP: Duration = Duration::from_millis(50);

#[derive(FromPyObject)]
pub struct HttpSettings {
    authorities: Vec<PathBuf>,
    verifies: bool,
    identity: Option<(PathBuf, PathBuf)>,
    connect_timeout: f64,
    read_timeout: f64,
}

#[derive(FromPyObject)]
struct Route {
    prefix: String,
    address: String,
    dialect: String,
    query: String,
    headers: std::collections::HashMap<String, String>,
    signer: Option<(String, String, String)>,
    version: String,
}

#[derive(FromPyObject)]
struct Body {
    size: Option<u64>,
    version: Option<String>,
    start: u64,
    read: Py<PyAny>,
}

/// The Python backend, whose methods may be called from any thread.
struct Backend {
    object: Py<PyAny>,
    callbacks: Arc<Callbacks>,
}

impl http::Host for Backend {
    fn route(&self, url: &str) -> io::Result<http::Route> {
        let route: Route =
            self.callbacks.ask(&self.object, "route", (url,)).map_err(io::Error::other)?;
        let Route { prefix, address, dialect, query, headers, signer, version } = route;
        let dialect = match dialect.as_str() {
            "gcs" => Dialect::Gcs,
            "hub" => Dialect::Hub,
            "web" => Dialect::Web,
            _ => Dialect::Etag,
        };
        let headers =
            headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        let signer = signer.map(|(key, secret, region)| Signer { key, secret, region });
        Ok(http::Route { prefix, address, query, headers, dialect, signer, version })
    }

    fn proxy(&self, scheme: &str, host: &str) -> io::Result<Option<String>> {
        self.callbacks.ask(&self.object, "proxy", (scheme, host)).map_err(io::Error::other)
    }

    fn check_interrupt(&self) -> io::Result<()> {
        self.callbacks.check_interrupt().map_err(io::Error::other)
    }
}

/// Reads from a Python function that returns at most as many bytes as it is asked for.
struct PythonBody(Py<PyAny>, Arc<Callbacks>);

impl Read for PythonBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes: PyBackedBytes =
            self.1.ask(&self.0, "__call__", (buffer.len(),)).map_err(io::Error::other)?;
        (&bytes[..]).read(buffer)
    }
}

pub struct Store {
    backend: Arc<Backend>,
    http: Option<Client>,
}

impl Store {
    pub fn new(backend: &Bound<'_, PyAny>, callbacks: Arc<Callbacks>) -> PyResult<Store> {
        let settings: Option<HttpSettings> = backend.call_method0("http_settings")?.extract()?;
        let backend = Arc::new(Backend { object: backend.clone().unbind(), callbacks });
        let http = settings.map(|settings| {
            let HttpSettings { authorities, verifies, identity, connect_timeout, read_timeout } =
                settings;
            let seconds =
                |time| Duration::try_from_secs_f64(time).unwrap_or(Duration::from_secs(3600));
            let timeouts =
                Timeouts { connect: seconds(connect_timeout), read: seconds(read_timeout) };
            Client::new(backend.clone(), Trust { authorities, verifies, identity }, timeouts)
        });
        Ok(Store { backend, http })
    }

    /// Asks for an object's first byte, with retries. Returns what the reply says of the object,
    /// and whether the server heeds ranges.
    pub fn probe(&self, url: String) -> Result<(ObjectInfo, bool), FileError> {
        let client = self.http.as_ref().ok_or(FileError::NotRegular)?;
        let mut attempt = 0;
        loop {
            attempt += 1;
            match client.get(&url, 0, Some(1), None) {
                Ok(http::Reply { size, version, is_range, mut body, .. }) => {
                    // Reading the byte lets the connection be used again.
                    let _ = body.read(&mut [0]);
                    return Ok((ObjectInfo { url, size, version }, is_range));
                }
                Err(error) => core::Store::recover(self, &url, error, attempt)?,
            }
        }
    }

    /// Has the backend word a failure as an exception.
    fn exception(&self, py: Python<'_>, url: &str, error: io::Error) -> PyResult<Py<PyAny>> {
        let backend = &self.backend.object;
        let (kind, cause) = match error.downcast::<PyErr>().map(|error| error.into_value(py)) {
            Ok(exception) => return Ok(exception.into_any()),
            Err(error) => match error.downcast::<Fault>() {
                Ok(Fault::Refused { status, headers, body }) => {
                    let arguments = (url, status, headers.into_py_dict(py)?, body);
                    return backend.call_method1(py, "refusal", arguments);
                }
                Ok(fault @ Fault::Unanswered(_)) => ("unanswered", fault.to_string()),
                Ok(fault @ Fault::Unsettled) => ("unsettled", fault.to_string()),
                Ok(fault @ (Fault::Untrusted | Fault::Invalid(_))) => {
                    ("unusable", fault.to_string())
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    ("broken", "the reply is not the range that was asked for".into())
                }
                Err(_) => ("broken", "the reply was cut short".into()),
            },
        };
        backend.call_method1(py, "failure", (url, kind, cause))
    }
}

impl core::Store for Store {
    fn get(&self, object: &ObjectInfo, start: u64, stop: Option<u64>) -> io::Result<core::Reply> {
        let Backend { object: backend, callbacks } = &*self.backend;
        callbacks.require_open().map_err(io::Error::other)?;
        let Some(client) = &self.http else {
            let body = callbacks.ask(backend, "get", (&object.url, start, stop));
            let Body { size, version, start, read } = body.map_err(io::Error::other)?;
            let body = Box::new(PythonBody(read, callbacks.clone()));
            return Ok(core::Reply { start, size, version, body });
        };
        let reply = client.get(&object.url, start, stop, object.version.as_deref())?;
        let http::Reply { start, size, version, body, .. } = reply;
        Ok(core::Reply { start, size, version, body })
    }

    fn recover(&self, url: &str, error: io::Error, attempt: u32) -> Result<(), FileError> {
        let Backend { object: backend, callbacks } = &*self.backend;
        let has_answered = self.http.as_ref().is_some_and(Client::has_answered);
        let pause = callbacks.run(|py| {
            let arguments = (url, self.exception(py, url, error)?, attempt, has_answered);
            backend.call_method1(py, "pause_before_retry", arguments)?.extract::<f64>(py)
        });
        let until = Instant::now() + Duration::from_secs_f64(pause.map_err(caller_error)?);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(PAUSE_STEP));
            callbacks.check_interrupt().map_err(caller_error)?;
        }
        self.http.as_ref().map(Client::forget_route);
        Ok(())
    }
}
