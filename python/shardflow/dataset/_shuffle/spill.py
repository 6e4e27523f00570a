"""Spill files hold a shuffle's data on disk, so that it need not fit in memory.

A spill file is a series of pickled frames, then an index, then the number of frames. Each frame is
filed under a number, such as its partition, so that a reader can fetch only the frames it needs.
"""

import bisect
import contextlib
import heapq
import os
import pickle
import struct
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from shardflow._rows.column_types import SchemaSet
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url

# Bounds the items that a worker holds in memory for one shuffle step.
BUFFER_BYTES = 64 << 20
# A frame is read and unpickled whole, so this bounds what a reader holds of each file.
FRAME_BYTES = 256 << 10
# An estimate of the memory that an entry's Python objects take beyond its pickled item.
ENTRY_OVERHEAD_BYTES = 200

# Each partition opens every file that has some of it. Fewer opens than this are not worth avoiding.
_MIN_OPENS_TO_MERGE = 10_000
# Opening a file and finding a frame is estimated to cost as much as rewriting this many bytes.
_OPEN_COST_BYTES = 8 << 10

# The number, offset and size of a frame.
_INDEX_ROW = struct.Struct("<QQQ")

# Some values to sort or group by, and last the pickled item. It is a plain tuple for speed.
Entry = tuple[Any, ...]


class SpillFile(NamedTuple):
    """Describes a spill file. If its size is 0, there is no file."""

    path: str
    # The bytes of each partition that has any, if the frames are filed by partition.
    partitions: dict[int, int]
    size: int
    # A CRC of the file, by which a later run can tell if it wrote the same.
    checksum: int

    def is_intact(self) -> bool:
        checksum = 0
        with contextlib.suppress(FileNotFoundError), store_for(self.path).open(self.path) as file:
            while piece := file.read(1 << 20):
                checksum = zlib.crc32(piece, checksum)
        return checksum == self.checksum


class Spilled(NamedTuple):
    """What a task that ends in a shuffle returns."""

    files: tuple[SpillFile, ...]
    # Those of the rows that it was given.
    schemas: SchemaSet
    # Anything else that the kind of shuffle needs to know.
    summary: Any = None


class Partition(NamedTuple):
    """Where to find the items of one output shard."""

    number: int
    # The spill files that have some of them.
    paths: list[str]
    size: int
    scratch_folder: str
    schemas: SchemaSet = frozenset()

    def entries(self) -> Iterator[Entry]:
        return read_partition(self.paths, self.number)


def gather_partitions(
    files: Iterable[SpillFile], count: int, scratch_folder: str, schemas: SchemaSet
) -> list[Partition]:
    paths: list[list[str]] = [[] for _ in range(count)]
    sizes = [0] * count
    for file in files:
        for number, size in file.partitions.items():
            paths[number].append(file.path)
            sizes[number] += size
    return [Partition(n, paths[n], sizes[n], scratch_folder, schemas) for n in range(count)]


def serialize(value: object) -> bytes:
    """Pickle a value, also if it has a class or function that a worker cannot import."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        from shardflow._executors.messages import dumps

        return dumps(value)


def serialize_in_runs(items: Iterable[Any], run_bytes: int) -> Iterator[list[bytes]]:
    """Yield the items' pickles in lists of about this size, without reading past a list's end."""
    # Each item is pickled at once, as a user's function may reuse the object for the next one.
    run, size = [], 0
    for item in items:
        run.append(data := serialize(item))
        size += len(data) + ENTRY_OVERHEAD_BYTES
        if size >= run_bytes:
            yield run
            run, size = [], 0
    if run:
        yield run


class SpillWriter:
    """Writes a new spill file in a `with` block. If no frame is added, no file is made.

    The file's path is `prefix` and then a random name. So are those of the functions below.
    """

    def __init__(self, prefix: str) -> None:
        self._path = prefix + os.urandom(12).hex()
        self._file: IO[bytes] | None = None
        self._stack = contextlib.ExitStack()
        self._index: list[tuple[int, int, int]] = []
        self._size = self._checksum = 0

    def __enter__(self) -> "SpillWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            if self._index:
                self._write(b"".join(_INDEX_ROW.pack(*row) for row in sorted(self._index)))
                self._write(len(self._index).to_bytes(8, "little"))

    def add(self, number: int, frame: object) -> None:
        data, offset = serialize(frame), self._size
        self._write(data)
        self._index.append((number, offset, len(data)))

    def describe(self, *, is_partitioned: bool = True) -> SpillFile:
        partitions: defaultdict[int, int] = defaultdict(int)
        for number, _, size in self._index if is_partitioned else ():
            partitions[number] += size
        return SpillFile(self._path, dict(partitions), self._size, self._checksum)

    def _write(self, data: bytes) -> None:
        if self._file is None:
            self._file = self._stack.enter_context(store_for(self._path).create(self._path))
        self._file.write(data)
        self._size, self._checksum = self._size + len(data), zlib.crc32(data, self._checksum)


def read_frames(path: str, first: int = 0, last: int | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each frame whose number is from `first` to `last` inclusive, after that number."""
    with store_for(path).open(path) as file:
        index_end = file.seek(-8, os.SEEK_END)
        count = int.from_bytes(file.read(8), "little")

        def index_row(position: int) -> tuple[int, ...]:
            offset = index_end - (count - position) * _INDEX_ROW.size
            return _INDEX_ROW.unpack(_read_at(file, offset, _INDEX_ROW.size))

        start = bisect.bisect_left(range(count), first, key=lambda n: index_row(n)[0])
        for number, offset, size in map(index_row, range(start, count)):
            if last is not None and number > last:
                return
            yield number, pickle.loads(_read_at(file, offset, size))


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    data = file.read(size)
    while len(data) < size and (more := file.read(size - len(data))):
        data += more
    return data


def write_partitions(entries: Iterable[tuple[int, Entry]], prefix: str) -> SpillFile:
    """Write pairs of a partition and an entry to a new spill file."""
    buffers: defaultdict[int, list[Entry]] = defaultdict(list)
    sizes: defaultdict[int, int] = defaultdict(int)
    total = 0
    with SpillWriter(prefix) as writer:
        for partition, entry in entries:
            size = len(entry[-1]) + ENTRY_OVERHEAD_BYTES
            buffers[partition].append(entry)
            sizes[partition] += size
            total += size
            if sizes[partition] >= FRAME_BYTES or total >= BUFFER_BYTES:
                for flushed in [partition] if total < BUFFER_BYTES else list(buffers):
                    writer.add(flushed, buffers.pop(flushed))
                    total -= sizes.pop(flushed)
        for partition, rest in buffers.items():
            writer.add(partition, rest)
    return writer.describe()


def read_partition(paths: Iterable[str], partition: int) -> Iterator[Entry]:
    """Yield one partition's entries, in the order in which they were written."""
    for path in paths:
        for _, frame in read_frames(path, partition, partition):
            yield from frame


def plan_merges(files: list[SpillFile]) -> list[list[str]]:
    """Group the paths of consecutive small files, if merging them would save time.

    Without merging, a shuffle's time grows with its input shards times its output shards.
    """
    opens = sum(len(file.partitions) for file in files)
    if opens < _MIN_OPENS_TO_MERGE or sum(file.size for file in files) > opens * _OPEN_COST_BYTES:
        return []
    groups: list[list[SpillFile]] = [[]]
    size = 0
    for file in files:
        if groups[-1] and size + file.size > BUFFER_BYTES // 2:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    if len(groups) > len(files) // 2:
        return []
    return [[file.path for file in group if file.partitions] for group in groups]


def merge_files(paths: Iterable[str], prefix: str) -> SpillFile:
    frames = (pair for path in paths for pair in read_frames(path))
    entries = ((partition, entry) for partition, frame in frames for entry in frame)
    return write_partitions(entries, prefix)


def external_sort(
    entries: Iterable[Entry], key: Callable[[Entry], Any], folder: str
) -> Iterator[Entry]:
    """Sort stably, holding `BUFFER_BYTES` in memory and a frame of each sorted run on disk."""
    buffer: list[Entry] = []
    size = 0
    with tempfile.TemporaryFile(dir=None if is_url(folder) else folder) as file:
        sorted_runs = []
        for entry in entries:
            buffer.append(entry)
            size += len(entry[-1]) + ENTRY_OVERHEAD_BYTES
            if size >= BUFFER_BYTES:
                buffer.sort(key=key)
                sorted_runs.append(_move_to_disk(file, buffer, size))
                buffer, size = [], 0
        buffer.sort(key=key)
        yield from heapq.merge(*sorted_runs, buffer, key=key)


def _move_to_disk(file: IO[bytes], entries: list[Entry], size: int) -> Iterator[Entry]:
    """Append entries of this total size to the file, and return an iterator that reads them."""
    # The frames are small because the merge holds one of every run at once.
    step = max(1, len(entries) * (FRAME_BYTES // 4) // size)
    extents = []
    for start in range(0, len(entries), step):
        extents.append((file.tell(), file.write(serialize(entries[start : start + step]))))
    return (entry for extent in extents for entry in pickle.loads(_read_at(file, *extent)))
