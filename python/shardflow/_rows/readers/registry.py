"""Picks the reader for a shard's format, and runs it.

To add a format that `index` already detects, write a function that takes an `OpenShard` and yields
`Rows`, give it a case in `_reader_for`, and add its name to `request.Format`.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.partitions import add_partition, may_have_matches
from shardflow._rows.readers.request import Format, ReadRequest
from shardflow._rows.readers.shard import OpenShard, open_or_resume_shard, open_shard
from shardflow._rows.task import record_read
from shardflow._scan import lone_lines, megatron
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import FormatError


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
        case "application/x-tokens":
            from shardflow._rows.readers.tokens import read_headerless

            return _FormatReader("npy", read_headerless)
        case "application/x-mds":
            from shardflow._rows.readers.mds import read_mds

            return _FormatReader("mds", read_mds)
        case "application/x-tfrecord":
            from shardflow._rows.readers.framed import read_tfrecord

            return _FormatReader("tfrecord", read_tfrecord)
        case "application/warc":
            from shardflow._rows.readers.framed import read_warc

            return _FormatReader("warc", read_warc)
    return None


def format_of(media_type: str) -> Format | None:
    reader = _reader_for(media_type)
    return reader and reader.format


def read_chunks(request: ReadRequest) -> Iterator[Rows]:
    """Yield the requested rows, many at a time. The format is detected as `index` detects it."""
    record_read(request.path)
    if not request.partition:
        yield from _read_file(request)
    elif may_have_matches(request):
        yield from add_partition(_read_file(request), request)
    elif request.hints.needs_arrow:
        # A table that is written needs its columns, even if the filters keep no row.
        stop = request.start + 1 if request.stop is None else min(request.stop, request.start + 1)
        first_row = replace(request, stop=stop, keeps_place=False, expected_rows=None)
        with contextlib.suppress(FormatError):
            yield from add_partition(_read_file(first_row), first_row)


def _read_file(request: ReadRequest) -> Iterator[Rows]:
    if index := _megatron_index(request):
        from shardflow._rows.readers.tokens import read_megatron

        record_read(index)
        yield from read_megatron(request, index)
        return
    try:
        yield from _read_shard(request)
    except FormatError as error:
        # This doubt arises before any row is given.
        if not (lone_lines.DOUBT in str(error) and lone_lines.rows_among_lines([request.path])):
            raise
        yield from _read_shard(replace(request, options=request.options._replace(field=".")))


def _read_shard(request: ReadRequest) -> Iterator[Rows]:
    opener = open_or_resume_shard if request.keeps_place else open_shard
    if request.source:
        from shardflow._rows.readers.entered import can_enter, enter_shard

        opener = enter_shard if can_enter(request) else opener
    with opener(request) as shard:
        reader = _reader_for(shard.media_type)
        if reader is None:
            if store_for(request.path).stamp(request.path).size == 0:
                return  # a marker file, such as _SUCCESS
            raise request.fault(why_no_records(request.path, shard.media_type))
        if request.format not in ("auto", reader.format):
            raise request.fault(
                f"it was to be read as {request.format}, but it holds {reader.format}"
            )
        yield from reader.read(shard)


def _megatron_index(request: ReadRequest) -> str | None:
    """Return the path of the index, if the file is a `.bin` that has one of Megatron's."""
    name = redact_url(request.path)
    if request.format not in ("auto", "megatron") or not name.endswith(".bin"):
        return None
    start, _, signature = request.path.rpartition(".bin")
    index = f"{start}.idx{signature}"
    if request.source:
        return index if request.source.record.media_type == megatron.TOKENS_MEDIA_TYPE else None
    try:
        with store_for(index).open(index) as file:
            is_megatron = file.read(len(megatron.MAGIC)) == megatron.MAGIC
    except (FileNotFoundError, PermissionError) as error:
        # A store may deny what it does not have.
        if isinstance(error, PermissionError) and not is_url(index):
            raise
        is_megatron = False
    if not is_megatron and megatron.has_megatron_name(name):
        raise request.fault("its .idx is missing, or is not a Megatron index")
    return index if is_megatron else None


def why_no_records(path: str, media_type: str | None) -> str:
    """Explain why a sound file of this media type cannot be read as rows."""
    if media_type == megatron.INDEX_MEDIA_TYPE:
        return "it is a Megatron index, so it has no records; read the .bin of the same name"
    if redact_url(path).endswith((".bin", ".ds", ".tok")):
        return (
            "it has no records, as no Megatron .idx is beside it; if it holds bare tokens, give "
            'their type, as in tokens="uint16" (--tokens uint16), or else leave it out'
        )
    return (
        "it has no records, as neither its content nor its suffix is of a format that has them; "
        "leave it out, give it its format's suffix or, in Python, name the format"
    )
