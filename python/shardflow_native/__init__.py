"""Hash shards and count their rows on every core. Usable without the rest of shardflow."""

from shardflow_native._native import (
    ParquetFooter,
    Scanner,
    ScanResult,
    blake3_file,
    count_newlines,
    kernels,
    parquet_footer,
    scan,
    sha256_file,
)

__all__ = [
    "ParquetFooter",
    "ScanResult",
    "Scanner",
    "blake3_file",
    "count_newlines",
    "kernels",
    "parquet_footer",
    "scan",
    "sha256_file",
]
