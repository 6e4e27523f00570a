//! Manifest files, to and from a `Table`.

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use shardflow_core::Failure;
use shardflow_table::{Compression, LoadError, json, parquet};

use crate::results::try_bytes;
use crate::table::Table;

fn raised(error: LoadError) -> PyErr {
    match error {
        LoadError::Invalid(fault) => PyValueError::new_err(fault),
        LoadError::System(error) => PyMemoryError::new_err(error.to_string()),
    }
}

#[pyfunction]
pub fn prefer_huge_pages(buffer: &[u8]) {
    shardflow_core::prefer_huge_pages(buffer);
}

#[pyfunction]
pub fn parse_json_manifest(py: Python<'_>, data: &[u8]) -> PyResult<(json::Header, Table)> {
    match py.detach(|| json::read(data)) {
        Ok((header, table)) => Ok((header, Table::from(table))),
        Err(unread) => Err(PyValueError::new_err((unread.message, unread.is_final))),
    }
}

#[pyfunction]
pub fn parse_parquet_manifest(py: Python<'_>, data: PyBackedBytes) -> PyResult<(String, Table)> {
    // Our own footer reader bounds the schema's depth, which the `parquet` crate does not.
    shardflow_core::check_parquet(&data, data.len() as u64).map_err(|failure| match failure {
        Failure::Problem(problem) => PyValueError::new_err(problem.detail),
        Failure::File(_) => PyMemoryError::new_err(()),
    })?;
    let read = py.detach(|| parquet::read(parquet::Bytes::from_owner(data)));
    let (header, table, fingerprint) = read.map_err(raised)?;
    Ok((header, Table::with_fingerprint(table, fingerprint)))
}

#[pyfunction]
pub fn encode_parquet_manifest<'py>(
    py: Python<'py>,
    table: &Table,
    header: String,
) -> PyResult<Bound<'py, PyBytes>> {
    let bytes = py.detach(|| parquet::write(&table.0, header)).map_err(PyValueError::new_err)?;
    Ok(PyBytes::new(py, &bytes))
}

fn packing(name: &str) -> PyResult<Compression> {
    match name {
        "gzip" => Ok(Compression::Gzip),
        "zstd" => Ok(Compression::Zstd),
        _ => Err(PyValueError::new_err(format!("no compression is called {name:?}"))),
    }
}

#[pyfunction]
pub fn compress<'py>(name: &str, pieces: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let bytes =
        |piece: PyResult<Bound<PyAny>>| -> PyResult<PyBackedBytes> { Ok(piece?.extract()?) };
    let packed = shardflow_table::compress(packing(name)?, pieces.try_iter()?.map(bytes))?;
    Ok(PyBytes::new(pieces.py(), &packed))
}

#[pyfunction]
pub fn decompress<'py>(
    py: Python<'py>,
    name: &str,
    data: &[u8],
    limit: u64,
) -> PyResult<Bound<'py, PyBytes>> {
    let packing = packing(name)?;
    let plain = py.detach(|| shardflow_table::decompress(packing, data, limit));
    try_bytes(py, &plain.map_err(raised)?)
}
