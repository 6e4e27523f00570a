"""The two halves of each operation that moves items between shards.

The first half ends a task, and leaves its items in a spill file. The second begins a later task.
"""

import itertools
import operator
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from shardflow._rows.chunks import Chunk, Chunks, compact_batch, is_batch, iter_items
from shardflow.dataset._plan.ops import DeduplicateOp, Function, GroupByOp
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.keys import Ordered, identity, ordered, partition, sortable
from shardflow.dataset._shuffle.spill import Entry, SpillWriter, pack

T = TypeVar("T")

# The keys that deduplication holds in a set before it sorts the rest on disk.
_MOST_SEEN = 1_000_000

# The partition's number, the files that have part of it, and a folder for sorting.
Partition = tuple[int, list[str], str]

_first = operator.itemgetter(0)


@dataclass(frozen=True)
class Grouping:
    op: GroupByOp
    partitions: int

    def send(self, chunks: Chunks, folder: str) -> spill.Scattered:
        keyed = ((self.op.key(item), item) for item in iter_items(chunks))
        return spill.scatter(
            self._entries(keyed if self.op.combiner is None else self._combined(keyed)), folder
        )

    def receive(self, argument: Partition) -> Chunks:
        yield Chunk(self._reduced(*argument))

    def _entries(self, keyed: Iterable[tuple[Any, Any]]) -> Iterator[tuple[int, Entry]]:
        sort_by = self.op.sort_by
        for key, item in keyed:
            form = ordered(key)
            place = () if sort_by is None else sortable(sort_by(item))
            yield partition(identity(form), self.partitions), (form, place, pack((key, item)))

    def _combined(self, keyed: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        assert self.op.combiner
        held: dict[Ordered, tuple[Any, list[bytes]]] = {}
        size = 0
        for pair in itertools.chain(keyed, [None]):
            if pair is not None:
                packed = pack(pair[1])
                held.setdefault(ordered(pair[0]), (pair[0], []))[1].append(packed)
                size += len(packed) + spill.OVERHEAD
            if pair is None or size >= spill.BUDGET:
                for key, group in held.values():
                    for item in _reduce(self.op.combiner, key, map(pickle.loads, group)):
                        yield key, item
                held, size = {}, 0

    def _reduced(self, number: int, paths: list[str], folder: str) -> Iterator[Any]:
        entries = spill.sort(spill.gather(paths, number), operator.itemgetter(0, 1), folder)
        for _, group in itertools.groupby(entries, _first):
            pairs = (pickle.loads(entry[-1]) for entry in group)
            key, item = next(pairs)
            yield from _reduce(self.op.reducer, key, itertools.chain([item], (p[1] for p in pairs)))


def _reduce(reducer: Function, key: Any, group: Iterator[Any]) -> Iterable[Any]:
    result = reducer(key, group)
    return result if isinstance(result, Iterator) else [result]


@dataclass(frozen=True)
class Deduplicating:
    op: DeduplicateOp
    partitions: int

    def send(self, chunks: Chunks, folder: str) -> spill.Scattered:
        return spill.scatter(self._entries(chunks), folder)

    def receive(self, argument: Partition) -> Chunks:
        yield Chunk(pickle.loads(entry[-1]) for entry in _firsts(*argument))

    def _entries(self, chunks: Chunks) -> Iterator[tuple[int, Entry]]:
        seen: set[bytes] = set()
        for item in iter_items(chunks):
            name = identity(ordered(self.op.key(item)))
            if name not in seen:
                if len(seen) < _MOST_SEEN:
                    seen.add(name)
                yield partition(name, self.partitions), (name, pack(item))


def _firsts(number: int, paths: list[str], folder: str) -> Iterator[Entry]:
    seen: set[bytes] = set()
    unseen = (entry for entry in spill.gather(paths, number) if entry[0] not in seen)
    for entry in itertools.islice(unseen, _MOST_SEEN):
        seen.add(entry[0])
        yield entry
    numbered = ((name, place, data) for place, (name, data) in enumerate(unseen))
    groups = itertools.groupby(spill.sort(numbered, _first, folder), _first)
    yield from spill.sort((next(group) for _, group in groups), operator.itemgetter(1), folder)


def lay_down(chunks: Chunks, folder: str) -> tuple[str, int]:
    """Write the items in order, each frame under its last place. Return the file and count."""
    count = 0
    with SpillWriter(folder) as writer:
        for rows, path in chunks:
            for frame in [compact_batch(rows)] if is_batch(rows) else _frames(rows):
                if len(frame):
                    count += len(frame)
                    writer.add(count - 1, (frame, path))
    return writer.path, count


def _frames(rows: Iterable[Any]) -> Iterator[list[bytes]]:
    frame, size = [], 0
    for item in rows:
        frame.append(pack(item))
        size += len(frame[-1]) + spill.OVERHEAD
        if size >= spill.FRAME:
            yield frame
            frame, size = [], 0
    yield frame


def pick_up(parts: list[tuple[str, int, int]]) -> Chunks:
    """Yield a range of the items of each file."""
    for file, start, stop in parts:
        for last, (frame, path) in spill.read_frames(file, start, 1 << 63):
            first = last + 1 - len(frame)
            wanted = frame[max(0, start - first) : min(len(frame), stop - first)]
            yield Chunk(wanted if is_batch(wanted) else map(pickle.loads, wanted), path)
            if last + 1 >= stop:
                break


def even_ranges(files: list[tuple[str, int]], shards: int) -> list[list[tuple[str, int, int]]]:
    """Cut the files, end to end, into shards whose counts differ by at most one."""
    each, larger = divmod(sum(count for _, count in files), shards)
    return cut(files, [each + (number < larger) for number in range(shards)])


def cut(counted: Iterable[tuple[T, int]], sizes: Iterable[int]) -> list[list[tuple[T, int, int]]]:
    """Give each size the next that many items, as ranges of the things that hold them."""
    rest, shares = iter(counted), []
    start = count = 0
    for wanted in sizes:
        share = []
        while wanted:
            while start == count:
                (holder, count), start = next(rest), 0
            stop = min(count, start + wanted)
            share.append((holder, start, stop))
            wanted, start = wanted - (stop - start), stop
        shares.append(share)
    return shares
