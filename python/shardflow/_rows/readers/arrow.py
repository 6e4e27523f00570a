"""Reads Arrow IPC files and streams, and has the helpers for every reader that yields batches."""

import errno
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import FOOTER_MEMORY_FACTOR, OpenShard, can_allocate
from shardflow._rows.values.arrow_types import duplicate_name_message, rewrite_schema

# A batch of this size is small enough to stay in the CPU's cache from one step to the next.
BATCH_BYTES = 1 << 20
# The same limit as in `index`.
_MAX_FOOTER_BYTES = 256 << 20
# What pyarrow raises for a damaged file. A column name that is not UTF-8 fails only when used.
ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


def read_ipc(shard: OpenShard) -> Iterator[Rows]:
    request, position = shard.request, shard.position
    with shard.translating_errors(*ARROW_ERRORS):
        for batch in _ipc_batches(shard):
            wanted = request.overlap(position, batch.num_rows)
            position += batch.num_rows
            if wanted or not batch.num_rows:
                batch = batch.select(wanted_columns(request, batch.schema))
                batch.validate(full=True)  # unchecked offsets could point anywhere
                yield from split_batch(without_views(batch.slice(wanted.start, len(wanted))))
            if request.is_done(position):
                return
    request.check_total(position)


def _ipc_batches(shard: OpenShard) -> Iterable[Any]:
    stream = shard.stream
    if stream.peek(6).startswith(b"ARROW1"):
        with shard.seekable() as file:
            check_footer_size(shard.request, file, "Arrow IPC", b"ARROW1")
            reader = pa.ipc.open_file(file)
            yield empty_batch(reader.schema)
            yield from map(reader.get_batch, range(shard.first_batch, reader.num_record_batches))
        return
    reader, rows = pa.ipc.open_stream(stream), shard.position
    yield empty_batch(reader.schema)
    for batch in reader:
        rows += batch.num_rows
        yield batch
    shard.finish(rows)


def check_footer_size(request: ReadRequest, file: IO[bytes], name: str, magic: bytes) -> None:
    """Refuse a footer that is too large, since pyarrow would load it, or abort the process."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 4 - len(magic)))
    end = file.read(4 + len(magic))
    length = int.from_bytes(end[:4], "little")
    if not end.endswith(magic) or length >= size:
        return  # pyarrow will find the damage
    if length > _MAX_FOOTER_BYTES:
        raise request.fault(f"the {name} footer is past the limit of 256 MiB")
    if not can_allocate(FOOTER_MEMORY_FACTOR * length):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))


def wanted_columns(request: ReadRequest, schema: Any) -> list[str]:
    """Return the names of the columns to read, which must be distinct."""
    hinted = request.hints.columns
    names = [name for name in schema.names if hinted is None or name in hinted]
    if cause := duplicate_name_message(names):
        raise request.fault(cause)
    return names


def empty_batch(schema: Any) -> Any:
    """A reader yields this first, so that a writer learns the columns even if there is no row."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)


def split_batch(batch: Any) -> Iterator[Any]:
    """Yield slices of about `BATCH_BYTES`, and at least one."""
    step = max(1, batch.num_rows * BATCH_BYTES // max(1, batch.nbytes))
    for start in range(0, max(1, batch.num_rows), step):
        yield batch.slice(start, min(step, batch.num_rows - start))


def without_views(data: Any) -> Any:
    """Cast a batch or a table out of the view layouts, which many of Arrow's kernels lack."""
    schema = rewrite_schema(data.schema, _non_view_type)
    return data if schema == data.schema else data.cast(schema)


def _non_view_type(dtype: Any) -> Any:
    if pa.types.is_string_view(dtype):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(dtype) else dtype
