"""Moves rows between shards by a hash, many at a time, for `shuffle` and `join`.

Rows that are in Arrow stay in it. Any other items are pickled into a column of their own, so one
set of kernels partitions, sorts and matches both kinds.

A row's hash is read as a fraction. To split rows into n parts it is multiplied by n: the whole part
picks the partition, and the rest becomes the row's hash within it. So a partition can be split
again, and the parts are in the order of their hashes.
"""

import contextlib
import functools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardflow._rows.arrays import flat
from shardflow._rows.arrays.cast import cast_batch
from shardflow._rows.arrays.widen import widen_dictionaries
from shardflow._rows.chunks import Chunk, is_batch, to_dicts
from shardflow._rows.readers.arrow import without_views
from shardflow._storage.registry import scratch_folder
from shardflow._storage.urls import is_url
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.spill import Partition, SpillFile

# This leaves room in 64 bits to multiply by the most shards that there can be.
_HASH_BITS = 44
# The size of the batches that go on to the next step.
OUTPUT_BYTES = 2 << 20
# The hash, and the objects that a row needs while it is sorted or matched.
_ROW_OVERHEAD_BYTES = 32


@dataclass(frozen=True)
class Block:
    """Some rows, and for each a hash and, in a join, the id of its key."""

    # If `is_pickled`, its one column has each item's pickle.
    rows: Any
    is_pickled: bool
    hashes: Any
    keys: Any = None

    def __len__(self) -> int:
        return len(self.hashes)

    @functools.cached_property
    def size(self) -> int:
        keys = 0 if self.keys is None else self.keys.nbytes
        return int(self.rows.nbytes + keys + _ROW_OVERHEAD_BYTES * len(self))

    @functools.cached_property
    def row_sizes(self) -> Any:
        """About each row's bytes, so that copies of a long row can be made a few at a time."""
        sizes, rest = np.zeros(len(self), np.int64), self.size
        for column in self.rows.columns:
            if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
                dtype = "int32" if column.type in (pa.string(), pa.binary()) else "int64"
                offsets = np.frombuffer(column.buffers()[1], dtype, column.offset + len(self) + 1)
                sizes += np.diff(offsets[column.offset :])
                rest -= column.nbytes
        return sizes + rest // len(self)

    def take(self, indices: Any) -> "Block":
        taken = flat.from_numpy(indices)
        # Arrow does not count the rows of a batch that has no columns.
        rows = self.rows.take(taken) if self.rows.num_columns else no_columns(len(indices))
        keys = None if self.keys is None else self.keys.take(taken)
        return Block(rows, self.is_pickled, self.hashes[indices], keys)

    def items(self) -> Iterator[Any]:
        if self.is_pickled:
            return map(pickle.loads, self.rows.column(0).to_pylist())
        return to_dicts(self.rows)

    def to_chunk(self, schema: Any) -> Chunk:
        """`schema` is the one that pickled records had earlier."""
        return Chunk(self.items(), None, schema) if self.is_pickled else Chunk(self.rows)

    def is_like(self, other: "Block") -> bool:
        same_schema = self.rows.schema.equals(other.rows.schema, check_metadata=True)
        return bool(same_schema) and self.is_pickled == other.is_pickled


def no_columns(num_rows: int) -> Any:
    return pa.RecordBatch.from_arrays([pa.nulls(num_rows)], [""]).select([])


def mix(values: Any) -> Any:
    """Turn distinct uint64 values into hashes, with the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return (values ^ (values >> np.uint64(31))) >> np.uint64(64 - _HASH_BITS)


def split_hashes(hashes: Any, count: int) -> tuple[Any, Any]:
    """Return each row's partition, of this many, and its hash there."""
    scaled = hashes * np.uint64(count)
    partitions = (scaled >> np.uint64(_HASH_BITS)).astype(np.uint32)
    return partitions, scaled & np.uint64((1 << _HASH_BITS) - 1)


def to_batches(chunk: Chunk, see: Callable[[Any], Any] | None = None) -> Iterator[Any]:
    """Yield a chunk's rows as they go into blocks. Items that are pickled pass through `see`."""
    if is_batch(chunk.rows):
        if chunk.rows.num_rows:
            batch = without_views(chunk.rows.replace_schema_metadata())
            yield cast_batch(batch, widen_dictionaries(batch.schema))
        return
    items = chunk.rows if see is None else (see(item) for item in chunk.rows)
    yield from map(_batch_of_pickles, spill.serialize_in_runs(items, OUTPUT_BYTES))


def _batch_of_pickles(pickles: list[bytes]) -> Any:
    return pa.RecordBatch.from_arrays([flat.build_bytes(pickles, pa.large_binary())], ["pickle"])


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks end to end. If their columns differ, all their rows are pickled."""
    if len(blocks) == 1:
        return blocks[0]
    if not all(map(blocks[0].is_like, blocks)):
        blocks = [block if block.is_pickled else _pickled(block) for block in blocks]
    keys = None if blocks[0].keys is None else pa.concat_arrays([block.keys for block in blocks])
    hashes = np.concatenate([block.hashes for block in blocks])
    return Block(pa.concat_batches([b.rows for b in blocks]), blocks[0].is_pickled, hashes, keys)


def _pickled(block: Block) -> Block:
    rows = _batch_of_pickles(list(map(spill.serialize, block.items())))
    return replace(block, rows=rows, is_pickled=True)


def coalesce(blocks: Iterable[Block], size: float, *, only_alike: bool = False) -> Iterator[Block]:
    """Join consecutive blocks until they have this size."""
    pending: list[Block] = []
    total = 0

    def flush() -> Block:
        nonlocal total
        joined, total = concatenate(pending), 0
        pending.clear()
        return joined

    for block in blocks:
        if pending and only_alike and not block.is_like(pending[0]):
            yield flush()
        pending.append(block)
        total += block.size
        if total >= size:
            yield flush()
    if pending:
        yield flush()


def scatter(blocks: Iterable[Block], count: int, prefix: str) -> SpillFile:
    """Write the rows to a spill file in this many partitions, keeping their order in each."""
    size = min(count * spill.FRAME_BYTES, spill.BUFFER_BYTES // 2)
    with spill.SpillWriter(prefix) as writer:
        for block in coalesce(blocks, size, only_alike=True):
            partitions, hashes = split_hashes(block.hashes, count)
            block = replace(block, hashes=hashes)
            order = partitions.argsort(kind="stable")
            numbers, starts = np.unique(partitions[order], return_index=True)
            for number, indices in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                writer.add(number, [_to_entry(block.take(indices))])
    return writer.describe()


def _to_entry(block: Block) -> spill.Entry:
    batch = block.rows if block.keys is None else block.rows.append_column("", block.keys)
    for index, column in enumerate(batch.columns):
        # Every piece would otherwise carry the whole of a large dictionary.
        is_dictionary = pa.types.is_dictionary(column.type)
        if is_dictionary and not column.type.ordered and len(column.dictionary) > len(column):
            compact = column.dictionary_decode().dictionary_encode().cast(column.type)
            batch = batch.set_column(index, batch.field(index), compact)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_batch(batch)
    data = pickle.PickleBuffer(sink.getvalue())
    return block.is_pickled, block.keys is not None, block.hashes.tobytes(), data


def from_entry(entry: spill.Entry) -> Block:
    is_pickled, has_keys, hashes, data = entry
    rows, keys = pa.ipc.open_stream(data).read_next_batch(), None
    if has_keys:
        last = rows.num_columns - 1
        rows, keys = rows.select(range(last)), rows.column(last)
    return Block(rows, is_pickled, np.frombuffer(hashes, np.uint64), keys)


def read_blocks(partition: Partition) -> Iterator[Block]:
    return map(from_entry, partition.entries())


@contextlib.contextmanager
def split_to_fit(held: Partition, *others: Partition) -> Iterator[list[list[Partition]]]:
    """Split partitions alike, so that each part of the first is likely to fit in memory."""
    if held.size <= spill.BUFFER_BYTES:
        yield [[held], *([other] for other in others)]
        return
    count = math.ceil(2 * held.size / spill.BUFFER_BYTES)
    with scratch_folder(None if is_url(held.scratch_folder) else held.scratch_folder) as folder:
        files = [scatter(read_blocks(each), count, f"{folder}/") for each in (held, *others)]
        yield [spill.gather_partitions([file], count, folder, frozenset()) for file in files]
