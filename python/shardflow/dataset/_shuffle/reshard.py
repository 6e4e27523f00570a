"""The shuffle for `reshard`, which keeps the items in order and cuts them in new places."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shardflow._rows.chunks import Chunk, Chunks, compact_batch, is_batch
from shardflow.dataset._shuffle import spill


class OrderedFile(NamedTuple):
    """A spill file that holds one shard's items in order."""

    path: str
    num_items: int
    checksum: int


class ItemRange(NamedTuple):
    """Some consecutive items of one of a list of files."""

    file_index: int
    start: int
    stop: int


def write_spill(chunks: Chunks, folder: str) -> OrderedFile:
    """Write a shard's items, with each frame filed under the index of its last item."""
    count = 0
    with spill.SpillWriter(folder) as writer:
        for rows, path in chunks:
            for frame in [compact_batch(rows)] if is_batch(rows) else _frames(rows):
                if len(frame):
                    count += len(frame)
                    writer.add(count - 1, (frame, path))
    return OrderedFile(writer.path, count, writer.checksum)


def _frames(items: Iterable[Any]) -> Iterator[list[bytes]]:
    # Each item is pickled at once, as a user's function may reuse the object for the next one.
    frame, size = [], 0
    for item in items:
        frame.append(spill.serialize(item))
        size += len(frame[-1]) + spill.ENTRY_OVERHEAD_BYTES
        if size >= spill.FRAME_BYTES:
            yield frame
            frame, size = [], 0
    yield frame


def read_spill(parts: list[tuple[str, ItemRange]]) -> Chunks:
    """Yield a range of the items of each of these spill files."""
    for spill_path, (_, start, stop) in parts:
        for last, (frame, path) in spill.read_frames(spill_path, start):
            first = last + 1 - len(frame)
            wanted = frame[max(0, start - first) : min(len(frame), stop - first)]
            yield Chunk(wanted if is_batch(wanted) else map(pickle.loads, wanted), path)
            if last + 1 >= stop:
                break


def split_evenly(files: list[OrderedFile], num_shards: int) -> list[list[tuple[str, ItemRange]]]:
    """Return the argument of `read_spill` for each shard. Their counts differ by at most one."""
    counts = [file.num_items for file in files]
    size, num_larger = divmod(sum(counts), num_shards)
    shards = split_into_ranges(counts, [size + (n < num_larger) for n in range(num_shards)])
    return [[(files[part.file_index].path, part) for part in shard] for shard in shards]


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
