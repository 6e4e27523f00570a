"""The formats that can be written."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal

from shardflow._native import format_from_suffix
from shardflow._rows.chunks import Chunk
from shardflow._rows.writers.errors import UnwritableError
from shardflow._rows.writers.output import WriteResult
from shardflow.errors import InputError

OutputFormat = Literal["jsonl", "parquet", "vortex", "binary"]

TABLE_FORMATS = ("parquet", "vortex")

# The media types whose suffixes each may have.
MEDIA_TYPES: dict[OutputFormat, tuple[str, ...]] = {
    "jsonl": ("application/x-ndjson", "application/json", "text/plain"),
    "parquet": ("application/vnd.apache.parquet",),
    "vortex": ("application/x-vortex",),
}

# Suffixes that promise a compression or an archive that we do not write.
_OTHER_PACKINGS = {
    *(".7z", ".br", ".brotli", ".bz", ".deflate", ".lz", ".lzma", ".lzo"),
    *(".rar", ".snappy", ".sz", ".z", ".zip", ".zlib", ".zz"),
}


def require_fitting_name(output_format: OutputFormat, path: str) -> None:
    media_type, compression = format_from_suffix(path)
    if media_type and media_type not in MEDIA_TYPES.get(output_format, [media_type]):
        raise InputError(f"{path}: the suffix is that of {media_type}, not of {output_format}")
    suffix = os.path.splitext(path)[1].lower()
    # Bare bytes may be packed already.
    if suffix in _OTHER_PACKINGS and output_format != "binary":
        raise InputError(f"{path}: {suffix} cannot be written; use .gz, .zst, .xz, .bz2 or .lz4")
    if compression and output_format == "vortex":
        raise InputError(f"{path}: Vortex cannot be read from inside {compression}")


def write(
    output_format: OutputFormat, chunks: Iterable[Chunk], path: str, schema: Any
) -> WriteResult:
    module = "tables" if output_format in TABLE_FORMATS else "streams"
    writer = getattr(import_module(f"{__package__}.{module}"), f"write_{output_format}")
    try:
        written: WriteResult = writer(chunks, path, schema)
    except UnwritableError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    return written
