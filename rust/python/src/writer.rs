//! Compresses the shards that Python writes, and encodes Arrow columns as JSON Lines.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyBytes;
use shardflow_core::{self as core, Array, Values};

use crate::parquet_pages::TextColumn;

#[pyclass(module = "shardflow_native")]
pub struct Compressor(Option<core::Compressor>);

fn finished() -> PyErr {
    PyValueError::new_err("this compressor was finished")
}

#[pymethods]
impl Compressor {
    #[staticmethod]
    fn for_name(name: PathBuf) -> PyResult<Option<Compressor>> {
        Ok(core::Compressor::for_name(&name)?.map(|compressor| Compressor(Some(compressor))))
    }

    fn compress<'py>(&mut self, py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        let compressor = self.0.as_mut().ok_or_else(finished)?;
        Ok(PyBytes::new(py, &py.detach(|| compressor.compress(bytes))?))
    }

    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let compressor = self.0.take().ok_or_else(finished)?;
        Ok(PyBytes::new(py, &py.detach(|| compressor.finish())?))
    }
}

#[derive(FromPyObject)]
pub enum Column {
    Texts(Py<TextColumn>),
    Arrow(ArrowColumn),
}

/// An array in Arrow's layout. `_JsonColumn` in the stub describes the fields.
#[derive(FromPyObject)]
pub struct ArrowColumn {
    layout: PyBackedStr,
    validity: PyBackedBytes,
    offset: usize,
    buffers: Vec<PyBackedBytes>,
    children: Vec<(PyBackedStr, Column)>,
}

impl Column {
    /// Returns `None` if the buffers and children do not fit the layout.
    fn array(&self) -> Option<Array<'_>> {
        let column = match self {
            Column::Arrow(column) => column,
            Column::Texts(texts) => {
                let values = Values::TextSlices(texts.get().iter().collect());
                return Some(Array { valid: &[], offset: 0, values });
            }
        };
        let values = match (&*column.layout, &column.buffers[..], &column.children[..]) {
            ("bools", [bits], []) => Values::Bools(bits),
            ("integers", [numbers], []) => Values::Integers(numbers),
            ("texts", [offsets, bytes], []) => Values::Texts(offsets, bytes),
            ("written", texts, []) => Values::RawJson(texts.iter().map(|text| &**text).collect()),
            ("lists", [offsets], [(_, items)]) => Values::Lists(offsets, items.array()?.into()),
            ("objects", [], members) => Values::Objects(
                members
                    .iter()
                    .map(|(name, member)| Some((&**name, member.array()?)))
                    .collect::<Option<_>>()?,
            ),
            _ => return None,
        };
        Some(Array { valid: &column.validity, offset: column.offset, values })
    }

    fn data_bytes(&self) -> usize {
        match self {
            Column::Texts(texts) => texts.get().iter().flatten().map(<[u8]>::len).sum(),
            Column::Arrow(ArrowColumn { buffers, children, .. }) => {
                let own: usize = buffers.iter().map(|buffer| buffer.len()).sum();
                own + children.iter().map(|(_, child)| child.data_bytes()).sum::<usize>()
            }
        }
    }
}

#[pyfunction]
pub fn encode_json_lines(
    py: Python<'_>,
    column: Column,
    rows: usize,
) -> Option<Bound<'_, PyBytes>> {
    // A guess that leaves room for escapes and keys, so that the buffer seldom has to grow.
    let mut text = Vec::with_capacity(column.data_bytes() * 9 / 8 + 64 * rows);
    py.detach(|| core::write_rows(&column.array()?, rows, &mut text))?;
    Some(PyBytes::new(py, &text))
}
