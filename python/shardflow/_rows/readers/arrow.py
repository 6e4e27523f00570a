"""Arrow IPC, and what the formats that are read as Arrow share."""

import errno
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.memory import FOOTER_GROWTH, has_room
from shardflow._rows.readers.opening import OpenShard
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.values.arrow_types import clash, retyped_schema

# Small enough to stay in the CPU's cache from one step to the next.
BATCH_BYTES = 1 << 20
_LONGEST_FOOTER = 256 << 20
# pyarrow decodes a name only when it is asked for.
ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


def read_ipc(shard: OpenShard) -> Iterator[Rows]:
    request, position = shard.request, 0
    with shard.blaming(*ARROW_ERRORS):
        for batch in _batches(shard):
            wanted = request.overlap(position, batch.num_rows)
            position += batch.num_rows
            if wanted or not batch.num_rows:
                batch = batch.select(wanted_columns(request, batch.schema))
                batch.validate(full=True)  # unchecked offsets could point anywhere
                yield from in_pieces(without_views(batch.slice(wanted.start, len(wanted))))
            if request.is_done(position):
                return
    request.check_total(position)


def _batches(shard: OpenShard) -> Iterable[Any]:
    stream = shard.stream
    if stream.peek(6).startswith(b"ARROW1"):
        with shard.seekable() as file:
            check_footer_size(shard.request, file, "Arrow IPC", b"ARROW1")
            reader = pa.ipc.open_file(file)
            yield empty_batch(reader.schema)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    reader, rows = pa.ipc.open_stream(stream), 0
    yield empty_batch(reader.schema)
    for batch in reader:
        rows += batch.num_rows
        yield batch
    shard.finish(rows)


def check_footer_size(request: ReadRequest, file: IO[bytes], name: str, magic: bytes) -> None:
    """Apply the limit of `index`. pyarrow would load a footer of any size, or abort trying."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 4 - len(magic)))
    end = file.read(4 + len(magic))
    length = int.from_bytes(end[:4], "little")
    if not end.endswith(magic) or length >= size:
        return  # pyarrow will find the damage
    if length > _LONGEST_FOOTER:
        raise request.fault(f"the {name} footer is past the limit of 256 MiB")
    if not has_room(FOOTER_GROWTH * length):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))


def wanted_columns(request: ReadRequest, schema: Any) -> list[str]:
    hinted = request.hints.columns
    names = [name for name in schema.names if hinted is None or name in hinted]
    if cause := clash(names):
        raise request.fault(cause)
    return names


def empty_batch(schema: Any) -> Any:
    """Lets a writer know the columns even if no row reaches it."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)


def in_pieces(batch: Any) -> Iterator[Any]:
    step = max(1, batch.num_rows * BATCH_BYTES // max(1, batch.nbytes))
    for start in range(0, max(1, batch.num_rows), step):
        yield batch.slice(start, min(step, batch.num_rows - start))


def without_views(data: Any) -> Any:
    """Many of Arrow's kernels do not take the view layouts."""
    schema = retyped_schema(data.schema, _plain)
    return data if schema == data.schema else data.cast(schema)


def _plain(kind: Any) -> Any:
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind
