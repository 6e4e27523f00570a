"""Shuffles one dataset, and finds the rows that lie at any range of positions."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardflow.stream._mixed.shape import Capacity
from shardflow.stream._shards import StreamShards

# A run is as long as this if its shard has several such, as entering a shard has a cost.
_MIN_RUN_BYTES, _MAX_RUN_BYTES = 256 << 10, 4 << 20
_RUNS_PER_SHARD = 16
# The size of a window that is not shuffled.
_PLAIN_WINDOW_BYTES = 64 << 10


def permutation(salt: bytes, size: int) -> Any:
    """NumPy's generators may change between versions, so the keys to sort come from a hash."""
    return np.frombuffer(hashlib.shake_128(salt).digest(8 * size), "<u8").argsort(kind="stable")


class Window(NamedTuple):
    """Some rows that are read together, of which some are wanted.

    Attributes:
        access: Their shard, or None for all the shards of a tiny dataset.
        start, stop: The rows. The windows that follow go on up to `until`.
        first, end: The places that are wanted, once the rows have been shuffled.
        salt: What seeds that shuffle, or None for no shuffle.
    """

    access: Any
    start: int
    stop: int
    until: int
    first: int
    end: int
    salt: bytes | None

    def order(self) -> Any:
        """Return the wanted rows in their order, counted from `start`."""
        if self.salt is None:
            return np.arange(self.first, self.end)
        return permutation(self.salt, self.stop - self.start)[self.first : self.end]


class Order:
    """The order of a dataset's rows in each pass. With no salt, it is that of the manifest."""

    def __init__(self, shards: StreamShards, capacity: Capacity | None, salt: bytes | None) -> None:
        self.shards, self.capacity, self._salt = shards, capacity, salt
        self.window_bytes = capacity.window_bytes if capacity else _PLAIN_WINDOW_BYTES
        self._shard_order = functools.lru_cache(maxsize=4)(self._shuffle_shards)

    def windows(self, number: int, start: int, stop: int) -> Iterator[Window]:
        """Yield the windows that hold these positions of the pass with this number."""
        salt = self._salt and b"%s pass %d" % (self._salt, number)
        if self.capacity and self.capacity.is_tiny:
            yield Window(None, 0, self.shards.total_rows, 0, start, stop, salt)
            return
        order, ends = self._shard_order(salt)
        for index, first, end in pieces(ends, start, stop):
            shard = order.item(index)
            yield from self._in_shard(shard, first, end, salt and b"%s shard %d" % (salt, shard))

    def _shuffle_shards(self, salt: bytes | None) -> tuple[Any, Any]:
        """Return the shards in order, and the position at which each ends."""
        rows = np.array(self.shards.rows, np.int64)
        order = permutation(salt, len(rows)) if salt else np.arange(len(rows))
        return order, rows[order].cumsum()

    def _in_shard(self, shard: int, start: int, stop: int, salt: bytes | None) -> Iterator[Window]:
        access = self.shards.access(shard)
        starts, size, _ = access.layout
        rows, window = access.rows, access.rows_in(self.window_bytes)
        if salt is None:
            for first in range(start, stop, window):
                end = min(stop, first + window)
                yield Window(access, first, end, stop, 0, end - first, None)
            return
        run_bytes = min(max(size // _RUNS_PER_SHARD, _MIN_RUN_BYTES), _MAX_RUN_BYTES)
        marks = np.arange(0, rows, max(window, access.rows_in(run_bytes)))
        runs = np.unique(starts[starts.searchsorted(marks, "right") - 1])
        order = permutation(salt, len(runs))
        runs, lengths = runs[order], np.diff(runs, append=rows)[order]
        for index, first, end in pieces(lengths.cumsum(), start, stop):
            run = runs.item(index)
            run_end, first, end = run + lengths.item(index), run + first, run + end
            edges = [*access.window_starts(run, run_end, self.window_bytes), run_end]
            edges = edges[
                bisect.bisect_right(edges, first) - 1 : bisect.bisect_left(edges, end) + 1
            ]
            for at, after in itertools.pairwise(edges):
                wanted = max(0, first - at), min(after, end) - at
                yield Window(access, at, after, edges[-1], *wanted, b"%s row %d" % (salt, at))


def pieces(ends: Any, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Cut a range of parts that lie end to end. Yield each one's index, and its own range."""
    while start < stop:
        index = int(ends.searchsorted(start, "right"))
        before, end = ends.item(index - 1) if index else 0, min(stop, ends.item(index))
        yield index, start - before, end - before
        start = end
