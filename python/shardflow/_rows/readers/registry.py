"""Picks the reader for a shard's format, and runs it.

To add a format that `index` already detects, write a function that takes an `OpenShard` and yields
`Rows`, give it a case in `_reader_for`, and add its name to `request.Format`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import Format, ReadRequest
from shardflow._rows.readers.shard import OpenShard, open_or_resume_shard, open_shard
from shardflow._rows.task import record_read
from shardflow._storage.registry import store_for


class _FormatReader(NamedTuple):
    format: Format
    read: Callable[[OpenShard], Iterator[Rows]]


def _reader_for(media_type: str | None) -> _FormatReader | None:
    """Import only the reader that is needed, since most of them load a large library."""
    match media_type:
        case "application/x-ndjson" | "application/json":
            from shardflow._rows.readers.text import read_json

            return _FormatReader("json" if media_type == "application/json" else "jsonl", read_json)
        case "text/plain":
            from shardflow._rows.readers.text import read_lines

            return _FormatReader("text", read_lines)
        case "text/csv" | "text/tab-separated-values":
            from shardflow._rows.readers.text import read_delimited

            return _FormatReader("csv" if media_type == "text/csv" else "tsv", read_delimited)
        case "application/vnd.apache.parquet":
            from shardflow._rows.readers.parquet import read_parquet

            return _FormatReader("parquet", read_parquet)
        case "application/vnd.apache.arrow.file" | "application/vnd.apache.arrow.stream":
            from shardflow._rows.readers.arrow import read_ipc

            return _FormatReader("arrow", read_ipc)
        case "application/x-vortex":
            from shardflow._rows.readers.vortex import read_vortex

            return _FormatReader("vortex", read_vortex)
        case "application/x-tar":
            from shardflow._rows.readers.tar import read_samples

            return _FormatReader("tar", read_samples)
        case "application/x-npy":
            from shardflow._rows.readers.npy import read_npy

            return _FormatReader("npy", read_npy)
    return None


def read_chunks(request: ReadRequest) -> Iterator[Rows]:
    """Yield the requested rows, many at a time. The format is detected as `index` detects it."""
    record_read(request.path)
    with (open_or_resume_shard if request.keeps_place else open_shard)(request) as shard:
        reader = _reader_for(shard.native.media_type)
        if reader is None:
            if store_for(request.path).stamp(request.path).size == 0:
                return  # a marker file, such as _SUCCESS
            raise request.fault(
                "neither its content nor its suffix is of a format that has records; "
                "leave it out, or name the format"
            )
        if request.format not in ("auto", reader.format):
            raise request.fault(
                f"it was to be read as {request.format}, but it holds {reader.format}"
            )
        yield from reader.read(shard)
