"""Arrow IPC, and what the formats that are read as Arrow share."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardflow.dataset._chunks import Rows
from shardflow.dataset.readers._opening import Opened
from shardflow.dataset.readers._request import Request

# Small enough to stay in the CPU's cache from one step to the next.
BATCH_BYTES = 1 << 20


def read_ipc(shard: Opened) -> Iterator[Rows]:
    request, position = shard.request, 0
    with shard.blaming(pa.ArrowException, OSError):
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


def _batches(shard: Opened) -> Iterable[Any]:
    stream = shard.stream
    if stream.peek(6).startswith(b"ARROW1"):
        with shard.seekable() as file:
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


def wanted_columns(request: Request, schema: Any) -> list[str]:
    hinted = request.hints.columns
    names = [name for name in schema.names if hinted is None or name in hinted]
    for name, count in Counter(names).items():
        if count > 1:
            raise request.fault(f"{count} columns are called {name!r}, and a record can hold one")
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
    schema = pa.schema(map(_plain_field, data.schema))
    return data if schema == data.schema else data.cast(schema)


def _plain_field(field: Any) -> Any:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_plain_field, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_plain_field(kind.value_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_plain_field(kind.value_field))
    elif pa.types.is_string_view(kind):
        kind = pa.string()
    elif pa.types.is_binary_view(kind):
        kind = pa.binary()
    return field.with_type(kind)
