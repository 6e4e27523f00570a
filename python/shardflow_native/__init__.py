"""Hashes files and counts their rows, on every core.

This package is the engine behind `shardflow index`, and can be used without the rest of shardflow.
Its functions release the GIL, can be stopped with Ctrl-C, and are safe to call after `fork`.
"""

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
