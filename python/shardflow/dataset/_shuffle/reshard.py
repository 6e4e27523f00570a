"""The shuffle for `reshard`, which keeps the items in order and cuts them in new places."""

import pickle
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardflow._rows.chunks import Chunk, Chunks, compact_batch, is_batch, to_items
from shardflow._rows.column_types import SchemaLog, SchemaSet, common_schema, union
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.spill import Spilled


class ItemRange(NamedTuple):
    """Some consecutive items of one of a list of files."""

    file_index: int
    start: int
    stop: int


def write_spill(chunks: Chunks, prefix: str) -> Spilled:
    """Write a shard's items, with each frame filed under the index of its last item.

    The summary is their number.
    """
    count, log = 0, SchemaLog()
    with spill.SpillWriter(prefix) as writer:
        for rows, path, schema in log.watch(chunks):
            # The pickle of a batch with no columns would lose its number of rows.
            is_whole = is_batch(rows) and rows.num_columns
            frames = (
                [compact_batch(rows)]
                if is_whole
                else spill.serialize_in_runs(to_items(rows), spill.FRAME_BYTES)
            )
            for frame in frames:
                if len(frame):
                    count += len(frame)
                    writer.add(count - 1, Chunk(frame, path, schema))
    return Spilled((writer.describe(is_partitioned=False),), log.schemas, count)


class ShardParts(NamedTuple):
    """The items of one output shard: a range of each of some spill files."""

    parts: list[tuple[str, ItemRange]]
    # A shard with no items still has the columns of these.
    schemas: SchemaSet


def read_spill(shard: ShardParts) -> Chunks:
    if not shard.parts:
        yield Chunk([], None, common_schema(shard.schemas))
    for spill_path, (_, start, stop) in shard.parts:
        for last, chunk in spill.read_frames(spill_path, start):
            first = last + 1 - len(chunk.rows)
            wanted = chunk.rows[max(0, start - first) : min(len(chunk.rows), stop - first)]
            yield chunk._replace(rows=wanted if is_batch(wanted) else map(pickle.loads, wanted))
            if last + 1 >= stop:
                break


def split_evenly(sent: list[Spilled], num_shards: int) -> list[ShardParts]:
    """Return shards whose counts differ by at most one."""
    counts, schemas = [each.summary for each in sent], union(each.schemas for each in sent)
    size, num_larger = divmod(sum(counts), num_shards)
    shards = split_into_ranges(counts, [size + (n < num_larger) for n in range(num_shards)])
    return [
        ShardParts([(sent[part.file_index].files[0].path, part) for part in shard], schemas)
        for shard in shards
    ]


def split_into_ranges(counts: Sequence[int], shard_sizes: Iterable[int]) -> list[list[ItemRange]]:
    """Lay files with these numbers of items end to end, and cut them into shards of these sizes."""
    shards = []
    index = start = 0
    for wanted in shard_sizes:
        ranges = []
        while wanted:
            while start == counts[index]:
                index, start = index + 1, 0
            stop = min(counts[index], start + wanted)
            ranges.append(ItemRange(index, start, stop))
            wanted -= stop - start
            start = stop
        shards.append(ranges)
    return shards
