//! `Compressor`, and Arrow's columns as JSON Lines.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyBytes;
use shardflow_core::{self as core, Array, Values};

use crate::pages::Texts;

#[pyclass(name = "Compressor", module = "shardflow_native")]
pub struct Packer(Option<core::Compressor>);

fn finished() -> PyErr {
    PyValueError::new_err("this packer was finished")
}

#[pymethods]
impl Packer {
    #[staticmethod]
    fn for_name(name: PathBuf) -> PyResult<Option<Packer>> {
        Ok(core::Compressor::for_name(&name)?.map(|packer| Packer(Some(packer))))
    }

    fn pack<'py>(&mut self, py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        let packer = self.0.as_mut().ok_or_else(finished)?;
        Ok(PyBytes::new(py, &py.detach(|| packer.compress(bytes))?))
    }

    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let packer = self.0.take().ok_or_else(finished)?;
        Ok(PyBytes::new(py, &py.detach(|| packer.finish())?))
    }
}

#[derive(FromPyObject)]
pub enum Column {
    Texts(Py<Texts>),
    /// The kind, the validity bits, the offset, the buffers and the named children.
    Arrow(PyBackedStr, PyBackedBytes, usize, Vec<PyBackedBytes>, Vec<(PyBackedStr, Column)>),
}

impl Column {
    fn array(&self) -> Option<Array<'_>> {
        let (kind, valid, offset, buffers, children) = match self {
            Column::Arrow(kind, valid, offset, buffers, children) => {
                (kind, valid, offset, buffers, children)
            }
            Column::Texts(texts) => {
                let values = Values::TextSlices(texts.get().iter().collect());
                return Some(Array { valid: &[], offset: 0, values });
            }
        };
        let values = match (&**kind, &buffers[..], &children[..]) {
            ("bools", [bits], []) => Values::Bools(bits),
            ("integers", [numbers], []) => Values::Integers(numbers),
            ("texts", [offsets, bytes], []) => Values::Texts(offsets, bytes),
            ("written", texts, []) => Values::RawJson(texts.iter().map(|text| &**text).collect()),
            ("lists", [offsets], [(_, items)]) => Values::Lists(offsets, items.array()?.into()),
            ("objects", [], members) => Values::Objects(
                members
                    .iter()
                    .map(|(name, c)| Some((&**name, c.array()?)))
                    .collect::<Option<_>>()?,
            ),
            _ => return None,
        };
        Some(Array { valid, offset: *offset, values })
    }

    fn size(&self) -> usize {
        match self {
            Column::Texts(texts) => texts.get().iter().flatten().map(<[u8]>::len).sum(),
            Column::Arrow(.., buffers, children) => {
                let own: usize = buffers.iter().map(|buffer| buffer.len()).sum();
                own + children.iter().map(|(_, child)| child.size()).sum::<usize>()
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
    let mut text = Vec::with_capacity(column.size() * 9 / 8 + 64 * rows);
    py.detach(|| core::write_rows(&column.array()?, rows, &mut text))?;
    Some(PyBytes::new(py, &text))
}
