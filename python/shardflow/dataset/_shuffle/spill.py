"""Files that hold a shuffle's data, so that neither memory nor the driver has to."""

import bisect
import contextlib
import heapq
import os
import pickle
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url

# What a worker gathers before it writes.
BUDGET = 64 << 20
FRAME = 256 << 10
# What Python's objects add to the bytes of an entry.
OVERHEAD = 200

_MANY_VISITS = 10_000
# Opening a file and finding a frame costs about as much as rewriting this.
_VISIT_BYTES = 8 << 10

_PLACE = struct.Struct("<QQQ")

# Its last element is the pickled item.
Entry = tuple[Any, ...]


class Scattered(NamedTuple):
    path: str
    # The partitions that have any entries.
    numbers: list[int]
    size: int


def pack(value: object) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # it has a class or function from a script
        from shardflow._executors.messages import dumps

        return dumps(value)


class SpillWriter:
    """Writes frames, each under a number, and then an index sorted by those numbers."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, os.urandom(12).hex())
        self._file: IO[bytes] | None = None
        self._closer = contextlib.ExitStack()
        self._places: list[tuple[int, int, int]] = []

    def __enter__(self) -> "SpillWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with self._closer:
            if self._file is not None:
                self._file.writelines(_PLACE.pack(*place) for place in sorted(self._places))
                self._file.write(len(self._places).to_bytes(8, "little"))

    def add(self, number: int, frame: object) -> None:
        if self._file is None:
            self._file = self._closer.enter_context(store_for(self.path).create(self.path))
        data = pack(frame)
        self._places.append((number, self._file.tell(), len(data)))
        self._file.write(data)

    def contents(self) -> Scattered:
        numbers = sorted({number for number, _, _ in self._places})
        return Scattered(self.path, numbers, sum(size for _, _, size in self._places))


def read_frames(path: str, first: int, last: int) -> Iterator[tuple[int, Any]]:
    """Yield the frames whose numbers are from `first` to `last`, in order."""
    with store_for(path).open(path) as file:
        end = file.seek(-8, os.SEEK_END)
        count = int.from_bytes(file.read(8), "little")

        def place(index: int) -> tuple[int, ...]:
            return _PLACE.unpack(_read_at(file, end - (count - index) * _PLACE.size, _PLACE.size))

        for index in range(
            bisect.bisect_left(range(count), first, key=lambda n: place(n)[0]), count
        ):
            number, offset, size = place(index)
            if number > last:
                return
            yield number, pickle.loads(_read_at(file, offset, size))


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    data = file.read(size)
    while len(data) < size and (more := file.read(size - len(data))):
        data += more
    return data


def scatter(entries: Iterable[tuple[int, Entry]], folder: str) -> Scattered:
    """Write each entry under its partition."""
    held, sizes, total = defaultdict[int, list[Entry]](list), defaultdict[int, int](int), 0
    with SpillWriter(folder) as writer:
        for number, entry in entries:
            size = len(entry[-1]) + OVERHEAD
            held[number].append(entry)
            sizes[number] += size
            total += size
            if sizes[number] >= FRAME or total >= BUDGET:
                for full in [number] if total < BUDGET else list(held):
                    writer.add(full, held.pop(full))
                    total -= sizes.pop(full)
        for number, rest in held.items():
            writer.add(number, rest)
    return writer.contents()


def worth_merging(files: list[Scattered]) -> list[list[Scattered]]:
    """Return runs of small files, if opening each for each partition would outweigh its data."""
    visits = sum(len(file.numbers) for file in files)
    if visits < _MANY_VISITS or sum(file.size for file in files) > visits * _VISIT_BYTES:
        return []
    runs: list[list[Scattered]] = [[]]
    size = 0
    for file in files:
        if runs[-1] and size + file.size > BUDGET // 2:
            runs.append([])
            size = 0
        runs[-1].append(file)
        size += file.size
    return runs if len(runs) <= len(files) // 2 else []


def merge(paths: Iterable[str], folder: str) -> Scattered:
    frames = (pair for path in paths for pair in read_frames(path, 0, 1 << 63))
    return scatter(((number, entry) for number, frame in frames for entry in frame), folder)


def gather(paths: Iterable[str], number: int) -> Iterator[Entry]:
    """Yield one partition's entries, in the order in which they were scattered."""
    for path in paths:
        for _, frame in read_frames(path, number, number):
            yield from frame


def sort(entries: Iterable[Entry], key: Callable[[Entry], Any], folder: str) -> Iterator[Entry]:
    """A stable sort that holds `BUDGET` bytes, and a frame for each such run."""
    held: list[Entry] = []
    size = 0
    with tempfile.TemporaryFile(dir=None if is_url(folder) else folder) as file:
        runs = []
        for entry in entries:
            held.append(entry)
            size += len(entry[-1]) + OVERHEAD
            if size >= BUDGET:
                held.sort(key=key)
                runs.append(_read_run(file, _write_run(file, held, size)))
                held, size = [], 0
        held.sort(key=key)
        yield from heapq.merge(*runs, held, key=key)


def _write_run(file: IO[bytes], entries: list[Entry], size: int) -> list[tuple[int, int]]:
    step = max(1, len(entries) * (FRAME // 4) // size)
    frames = (pack(entries[start : start + step]) for start in range(0, len(entries), step))
    return [(file.tell(), file.write(frame)) for frame in frames]


def _read_run(file: IO[bytes], places: list[tuple[int, int]]) -> Iterator[Entry]:
    for offset, size in places:
        yield from pickle.loads(_read_at(file, offset, size))
