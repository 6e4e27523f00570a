"""The shuffles for `group_by` and `deduplicate`, which send equal keys to the same shard.

Each has a `send`, which ends a task of the earlier stage, and a `receive`, which begins one of the
later stage.
"""

import itertools
import operator
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, iter_items
from shardflow._rows.column_types import NO_SCHEMA, ChangeDetector, SchemaLog, common_schema
from shardflow.dataset._plan.ops import DeduplicateOp, Function, GroupByOp
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.keys import (
    NormalKey,
    is_null,
    key_id,
    normalize_key,
    normalize_sort_value,
    partition_of,
)
from shardflow.dataset._shuffle.spill import Entry, Partition, Spilled, serialize

# Bounds the set of keys that deduplication holds in memory. Any further keys are sorted on disk.
_MAX_SEEN_KEYS = 1_000_000

_first = operator.itemgetter(0)


@dataclass(frozen=True)
class GroupByShuffle:
    """Its entries are the normalised key, the value to sort by, and the pickled key and item."""

    op: GroupByOp
    num_partitions: int

    def send(self, chunks: Chunks, prefix: str, _shard: int) -> Spilled:
        log = SchemaLog()
        pairs = ((self.op.key(item), item) for item in iter_items(log.watch(chunks)))
        if self.op.combiner is None:
            return Spilled((spill.write_partitions(self._entries(pairs), prefix),), log.schemas)
        file = spill.write_partitions(self._entries(_combine(self.op.combiner, pairs)), prefix)
        # What the combiner gives is not compared with what it was given.
        return Spilled((file,), log.schemas | {NO_SCHEMA})

    def receive(self, partition: Partition) -> Chunks:
        detector = ChangeDetector(common_schema(partition.schemas))
        return detector.outputs(self._reduce_groups(partition, detector), None)

    def _entries(self, pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[int, Entry]]:
        sort_by = self.op.sort_by
        for key, item in pairs:
            normal = normalize_key(key)
            sort_value = () if sort_by is None else normalize_sort_value(sort_by(item))
            partition = partition_of(key_id(normal), self.num_partitions)
            yield partition, (normal, sort_value, serialize((key, item)))

    def _reduce_groups(self, partition: Partition, detector: ChangeDetector) -> Iterator[Any]:
        order = operator.itemgetter(0, 1)
        entries = spill.external_sort(partition.entries(), order, partition.scratch_folder)
        for _, group in itertools.groupby(entries, _first):
            pairs = (pickle.loads(entry[-1]) for entry in group)
            key, first_item = next(pairs)
            items = itertools.chain([first_item], (item for _, item in pairs))
            yield from _reduce(self.op.reducer, key, iter(detector.inputs(items)))


def _combine(combiner: Function, pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    """Apply the combiner to each key's items, for as many items at a time as fit the buffer."""
    groups: dict[NormalKey, tuple[Any, list[bytes]]] = {}

    def flush() -> Iterator[tuple[Any, Any]]:
        for key, group in groups.values():
            for item in _reduce(combiner, key, map(pickle.loads, group)):
                yield key, item
        groups.clear()

    size = 0
    for key, item in pairs:
        data = serialize(item)
        groups.setdefault(normalize_key(key), (key, []))[1].append(data)
        size += len(data) + spill.ENTRY_OVERHEAD_BYTES
        if size >= spill.BUFFER_BYTES:
            yield from flush()
            size = 0
    yield from flush()


def _reduce(reducer: Function, key: Any, items: Iterator[Any]) -> Iterable[Any]:
    result = reducer(key, items)
    return result if isinstance(result, Iterator) else [result]


@dataclass(frozen=True)
class DeduplicateShuffle:
    """Its entries are the key's id and the pickled item."""

    op: DeduplicateOp
    num_partitions: int

    def send(self, chunks: Chunks, prefix: str, shard: int) -> Spilled:
        log = SchemaLog()
        file = spill.write_partitions(self._entries(log.watch(chunks), shard), prefix)
        return Spilled((file,), log.schemas)

    def receive(self, partition: Partition) -> Chunks:
        items = (pickle.loads(entry[-1]) for entry in _first_of_each_key(partition))
        yield Chunk(items, None, common_schema(partition.schemas))

    def _entries(self, chunks: Chunks, shard: int) -> Iterator[tuple[int, Entry]]:
        """Drop what duplicates can be seen within the shard, so that they are not moved."""
        seen: set[bytes] = set()
        for position, item in enumerate(iter_items(chunks)):
            normal = normalize_key(self.op.key(item))
            # A null key equals nothing, so the item gets an id that no other has.
            key = b"n%d %d" % (shard, position) if is_null(normal) else key_id(normal)
            if key not in seen:
                if len(seen) < _MAX_SEEN_KEYS:
                    seen.add(key)
                yield partition_of(key, self.num_partitions), (key, serialize(item))


def _first_of_each_key(partition: Partition) -> Iterator[Entry]:
    seen: set[bytes] = set()
    unseen = (entry for entry in partition.entries() if entry[0] not in seen)
    for entry in itertools.islice(unseen, _MAX_SEEN_KEYS):
        seen.add(entry[0])
        yield entry
    # The set is full. Sort the rest by key to find the first of each, and then restore their order.
    folder = partition.scratch_folder
    numbered = ((key, index, data) for index, (key, data) in enumerate(unseen))
    groups = itertools.groupby(spill.external_sort(numbered, _first, folder), _first)
    firsts = (next(group) for _, group in groups)
    yield from spill.external_sort(firsts, operator.itemgetter(1), folder)
