"""Lists the formats that can be written, checks an output's name, and runs the format's writer.

To add a format, write a function that sends chunks to an `OutputFile`, give it a case in
`_writer_for`, and add its name to `OutputFormat` and `MEDIA_TYPES`.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal

from shardflow._native import format_from_suffix
from shardflow._rows.chunks import Chunk
from shardflow._rows.errors import UnwritableError
from shardflow._rows.writers.options import WriteOptions
from shardflow._rows.writers.output import WriteResult
from shardflow._scan import megatron
from shardflow.errors import InputError

OutputFormat = Literal["jsonl", "parquet", "vortex", "binary", "tokens"]

# The formats that have a schema.
TABLE_FORMATS = ("parquet", "vortex")

# The media types that an output's suffix may stand for. A binary output may have any suffix.
MEDIA_TYPES: dict[OutputFormat, tuple[str, ...]] = {
    "jsonl": ("application/x-ndjson", "application/json", "text/plain"),
    "parquet": ("application/vnd.apache.parquet",),
    "vortex": ("application/x-vortex",),
}

# The suffixes of compressions and archives that we cannot write.
_UNSUPPORTED_SUFFIXES = {
    *(".7z", ".br", ".brotli", ".bz", ".deflate", ".lz", ".lzma", ".lzo"),
    *(".rar", ".snappy", ".sz", ".z", ".zip", ".zlib", ".zz"),
}


def _writer_for(
    output_format: OutputFormat, options: Any
) -> Callable[[Iterable[Chunk], str], WriteResult]:
    """Import only the writer that is needed, since each loads a large library."""
    match output_format:
        case "jsonl":
            from shardflow._rows.writers.streams import write_jsonl

            return write_jsonl
        case "binary":
            from shardflow._rows.writers.streams import write_binary

            return write_binary
        case "parquet":
            from shardflow._rows.writers.tables import write_parquet

            return functools.partial(write_parquet, options=options)
        case "vortex":
            from shardflow._rows.writers.tables import write_vortex

            return functools.partial(write_vortex, options=options)
        case "tokens":
            from shardflow._rows.writers.tokens import write_megatron

            return functools.partial(write_megatron, options=options)


def write(
    output_format: OutputFormat, chunks: Iterable[Chunk], path: str, options: WriteOptions
) -> WriteResult:
    """Write one file atomically, with the options of its format."""
    try:
        return _writer_for(output_format, options)(chunks, path)
    except UnwritableError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def files_of(output_format: OutputFormat, path: str) -> list[str]:
    """Return all the files that `write` makes for this path, in the order in which they appear."""
    return [path, megatron.index_of(path)] if output_format == "tokens" else [path]


def require_fitting_name(output_format: OutputFormat, path: str) -> None:
    """Refuse a suffix that would mislead a reader about the file's format or compression."""
    if output_format == "tokens" and not path.endswith(".bin"):
        raise InputError(f"{path}: Megatron's tokens must be named .bin; its .idx goes beside it")
    media_type, compression = format_from_suffix(path)
    if media_type and media_type not in MEDIA_TYPES.get(output_format, [media_type]):
        raise InputError(f"{path}: the suffix is that of {media_type}, not of {output_format}")
    suffix = os.path.splitext(path)[1].lower()
    # The bytes of a binary output may be compressed already.
    if suffix in _UNSUPPORTED_SUFFIXES and output_format != "binary":
        raise InputError(f"{path}: {suffix} cannot be written; use .gz, .zst, .xz, .bz2 or .lz4")
    if compression and output_format == "vortex":
        raise InputError(f"{path}: Vortex cannot be read from inside {compression}")
