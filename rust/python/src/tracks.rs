//! `Tracks`, which takes rows from many tracks of a mixed stream in turn.
//!
//! A track's next row has left the CPU's cache by its turn. Python's iterators would wait for it,
//! and for themselves, but here it is fetched while the rows before it are parsed.

use std::ops::Range;

use pyo3::exceptions::{PyException, PyIndexError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyIterator, PyList, PyTuple};
use shardflow_core::prefetch;

use crate::convert::try_bytes;
use crate::seek::Spans;

/// How many rows ahead a record is fetched. Its span is fetched twice as far ahead.
const AHEAD: usize = 2;

/// The rows of a window that are yet to be taken.
enum Window {
    Text { text: PyBackedBytes, spans: std::vec::IntoIter<Range<usize>>, parsers: [Py<PyAny>; 2] },
    Rows(Py<PyIterator>),
    Unread,
}

struct Track {
    window: Window,
    windows: Py<PyIterator>,
}

#[pyclass(module = "shardflow_native")]
pub struct Tracks {
    tracks: Vec<Track>,
    /// The first track of each slot, and how many it takes in turn.
    slots: Vec<(usize, usize)>,
    /// The rows so far.
    turn: usize,
}

#[pymethods]
impl Tracks {
    #[new]
    fn new(tracks: Vec<Py<PyIterator>>, slots: Vec<(usize, usize)>) -> PyResult<Self> {
        let is_valid =
            |(first, count): &(usize, usize)| *count > 0 && first + count <= tracks.len();
        if slots.is_empty() || !slots.iter().all(is_valid) {
            return Err(PyIndexError::new_err("no such track"));
        }
        let tracks = tracks.into_iter().map(|windows| Track { window: Window::Unread, windows });
        Ok(Tracks { tracks: tracks.collect(), slots, turn: 0 })
    }

    fn take<'py>(&mut self, py: Python<'py>, count: usize) -> PyResult<Bound<'py, PyList>> {
        let rows = PyList::empty(py);
        for _ in 0..count {
            if let Window::Text { spans, .. } = &self.tracks[self.track_after(2 * AHEAD)].window {
                prefetch(spans.as_slice().get(..1).unwrap_or_default());
            }
            if let Window::Text { text, spans, .. } = &self.tracks[self.track_after(AHEAD)].window {
                spans.as_slice().first().inspect(|span| prefetch(&text[span.start..span.end]));
            }
            let track = self.track_after(0);
            rows.append(self.tracks[track].next(py)?)?;
            self.turn += 1;
        }
        Ok(rows)
    }
}

impl Tracks {
    fn track_after(&self, turns: usize) -> usize {
        let turn = self.turn + turns;
        let (first, count) = self.slots[turn % self.slots.len()];
        first + turn / self.slots.len() % count
    }
}

impl Track {
    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        loop {
            match &mut self.window {
                Window::Text { text, spans, parsers: [quick, careful] } => {
                    if let Some(span) = spans.next() {
                        let record = try_bytes(py, &text[span])?;
                        let row = quick.bind(py).call1((&record,));
                        return row.or_else(|error| {
                            match error.is_instance_of::<PyException>(py) {
                                true => careful.bind(py).call1((record,)),
                                false => Err(error),
                            }
                        });
                    }
                }
                Window::Rows(rows) => {
                    if let Some(row) = rows.bind(py).clone().next() {
                        return row;
                    }
                }
                Window::Unread => {}
            }
            // The old window is freed first, so that the new one can have its memory.
            self.window = Window::Unread;
            let ended = || Err(PyRuntimeError::new_err("a track has ended early"));
            self.window = Window::of(&self.windows.bind(py).clone().next().unwrap_or_else(ended)?)?;
        }
    }
}

impl Window {
    fn of(given: &Bound<'_, PyAny>) -> PyResult<Window> {
        if !given.is_instance_of::<PyTuple>() {
            return Ok(Window::Rows(given.try_iter()?.unbind()));
        }
        let (records, quick, careful): (Bound<'_, Spans>, _, _) = given.extract()?;
        let Spans { text, spans } = records.get();
        let text = text.bind(given.py()).clone().into();
        Ok(Window::Text { text, spans: spans.clone().into_iter(), parsers: [quick, careful] })
    }
}
