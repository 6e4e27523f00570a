//! Parses, encodes and compresses manifest files.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use shardflow_table::{Compression, json, parquet};

use crate::convert::{named_tuple, try_bytes};
use crate::errors::{buffer_failure, encode_error, json_error, load_error};
use crate::table::Table;

named_tuple!(JsonManifest { header: json::Header, table: Table });
named_tuple!(ParquetManifest { header: String, table: Table });

#[pyfunction]
pub fn prefer_huge_pages(buffer: &[u8]) {
    shardflow_core::prefer_huge_pages(buffer);
}

#[pyfunction]
pub fn parse_json_manifest(py: Python<'_>, data: &[u8]) -> PyResult<JsonManifest> {
    let (header, table) = py.detach(|| json::read(data)).map_err(json_error)?;
    Ok(JsonManifest { header, table: table.into() })
}

#[pyfunction]
pub fn parse_parquet_manifest(py: Python<'_>, data: PyBackedBytes) -> PyResult<ParquetManifest> {
    // Our own footer reader bounds the schema's depth, which the `parquet` crate does not.
    shardflow_core::check_parquet(&data, data.len() as u64).map_err(buffer_failure)?;
    let read = py.detach(|| parquet::read(parquet::Bytes::from_owner(data)));
    let (header, table, fingerprint) = read.map_err(load_error)?;
    Ok(ParquetManifest { header, table: Table::with_fingerprint(table, fingerprint) })
}

#[pyfunction]
pub fn encode_parquet_manifest<'py>(
    py: Python<'py>,
    table: &Table,
    header: String,
) -> PyResult<Bound<'py, PyBytes>> {
    let bytes = py.detach(|| parquet::write(&table.inner, header)).map_err(encode_error)?;
    Ok(PyBytes::new(py, &bytes))
}

fn codec_named(name: &str) -> PyResult<Compression> {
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
    let compressed = shardflow_table::compress(codec_named(name)?, pieces.try_iter()?.map(bytes))?;
    Ok(PyBytes::new(pieces.py(), &compressed))
}

#[pyfunction]
pub fn decompress<'py>(
    py: Python<'py>,
    name: &str,
    data: &[u8],
    limit: u64,
) -> PyResult<Bound<'py, PyBytes>> {
    let codec = codec_named(name)?;
    let plain = py.detach(|| shardflow_table::decompress(codec, data, limit));
    try_bytes(py, &plain.map_err(load_error)?)
}
