"""`Rows`, which gives any of a manifest's rows by its number."""

import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardflow._arguments import column_names, require_function_or_none
from shardflow._storage.options import StorageOptions, scope_options, using_scopes
from shardflow._storage.paths import StrPath
from shardflow.models import ShardManifest
from shardflow.stream._access import Cursor
from shardflow.stream._columns import require_columns
from shardflow.stream._shards import ShardOptions, StreamShards, open_cache

# The shards in which the place of the last read is kept, so that the next row is cheap.
_MAX_CURSORS = 16
# How much is decoded at a time.
_CHUNK_BYTES = 32 << 10
_ROWS_PER_READ = 256


class Rows:
    """Gives any row of a manifest by its number, like a read-only list.

    Rows are numbered from 0, in the manifest's order. You can use this as a map-style dataset for
    PyTorch or Grain, share it between threads, and send it to other processes. To read a whole
    shuffled epoch, `RowStream` is much faster.

    Index the data with `--seek` first. Otherwise each process may have to read a whole shard the
    first time that it needs a row from it.

    The arguments are those of `RowStream`, except that `manifest` cannot be a `Mixture`.
    """

    def __init__(
        self,
        manifest: ShardManifest | StrPath,
        *,
        columns: Iterable[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        base_dir: StrPath | None = None,
        storage_options: StorageOptions | None = None,
        cache_dir: StrPath | None = None,
        cache_limit: int | str | None = None,
    ) -> None:
        require_function_or_none("transform", transform)
        options = ShardOptions(
            base_dir=base_dir,
            scopes=scope_options(storage_options, manifest, base_dir),
            columns=None if columns is None else column_names(columns),
            cache=open_cache(cache_dir, cache_limit),
            makes_seek_points=True,
        )
        self._shards, self._transform = StreamShards(manifest, options), transform
        if options.columns:
            require_columns(options.columns, [self._shards])
        self._starts = np.array([0, *self._shards.rows], np.int64).cumsum()
        self._cursors: dict[int, Cursor] = {}
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cursors": {}}

    def __repr__(self) -> str:
        # Grain keeps this in its checkpoints, to see that the data is the same.
        return f"Rows({len(self)} rows, fingerprint={self._shards.fingerprint!r})"

    def __len__(self) -> int:
        """Return the number of rows in all the shards."""
        return self._shards.total_rows

    def __iter__(self) -> Iterator[Any]:
        """Yield every row, in the manifest's order."""
        for start in range(0, len(self), _ROWS_PER_READ):
            yield from self[start : start + _ROWS_PER_READ]

    def __getitem__(self, index: Any) -> Any:
        """Return one row for a number, or a list of rows for a slice or a list of numbers.

        A negative number counts from the end.

        Raises:
            IndexError: There is no row with that number.
        """
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        if isinstance(index, list | tuple | range) or getattr(index, "ndim", False):
            return self.__getitems__(index)
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[Any]) -> list[Any]:
        """Return the rows with these numbers. PyTorch's DataLoader calls this for each batch."""
        numbers = list(map(self._number, indices))
        rows: list[Any] = [None] * len(numbers)
        places = sorted(range(len(numbers)), key=numbers.__getitem__)
        shards = (self._starts.searchsorted([numbers[n] for n in places], "right") - 1).tolist()
        with using_scopes(self._shards.scopes):
            for shard, pairs in itertools.groupby(zip(shards, places, strict=True), lambda p: p[0]):
                own, first = [place for _, place in pairs], self._starts.item(shard)
                found = self._read(shard, [numbers[place] - first for place in own])
                for place, row in zip(own, found, strict=True):
                    rows[place] = row
        return rows if self._transform is None else [self._transform(row) for row in rows]

    def _number(self, index: Any) -> int:
        kind = str(getattr(index, "dtype", type(index).__name__))
        if not hasattr(index, "__index__") or kind.endswith("bool"):
            raise TypeError(f"a row's number must be a whole number, not {index!r:.60}")
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise IndexError(f"there is no row {number:,} among {len(self):,}")
        return number % len(self)

    def _read(self, shard: int, numbers: list[int]) -> list[Any]:
        """Read these rows of a shard, which are in ascending order."""
        if self._pid != os.getpid():
            # A forked child would share the offsets of the files that are open.
            self._cursors, self._pid = {}, os.getpid()
        access = self._shards.access(shard)
        rows: list[Any] = []
        # A cursor is taken out while it is in use, so that no two threads have the same one.
        cursor = self._cursors.pop(shard, None) or access.cursor(_CHUNK_BYTES, 0)
        for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            wanted = [number for _, number in group]
            rows += cursor.read(wanted[0], wanted[-1] + 1, access.rows).rows()
        self._cursors[shard] = cursor
        for oldest in list(self._cursors)[:-_MAX_CURSORS]:
            self._cursors.pop(oldest, None)
        return rows
