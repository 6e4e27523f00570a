"""Parquet, natively where the rows are documents on their way to dicts or JSON, else by pyarrow.

On long texts, the native reader saves pyarrow's import and its copies, and unpacks Snappy faster.
It leaves to pyarrow whatever it does not know or cannot decode, so pyarrow words all errors.
"""

import binascii
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from shardflow._native import DamageError, PageReader, ParquetPages
from shardflow._rows.chunks import Rows
from shardflow._rows.columns import Columns
from shardflow._rows.expr.pruning import Bounds, may_match
from shardflow._rows.readers.memory import FOOTER_GROWTH, has_room
from shardflow._rows.readers.opening import OpenShard
from shardflow._storage.urls import is_url
from shardflow_native import Scanner

# On narrower rows Arrow wins, as its kernels do nothing in Python for each row.
_NARROWEST_ROW = 512
_BATCH_BYTES = 512 << 10
_LONGEST_FOOTER = 16 << 20
_PLAIN_TYPES = {"bool", "int32", "int64", "float", "double", "string"}


def read_parquet(shard: OpenShard) -> Iterator[Rows]:
    request = shard.request
    # It reads a page at a time, which in a store would be a request for each.
    is_near = not (is_url(request.path) or shard.native.compression)
    if is_near and not (request.hints.needs_arrow or request.whole_groups):
        with contextlib.suppress(DamageError):
            if reader := _FlatReader.of(shard):
                yield from reader.read()
                return
    from shardflow._rows.readers.parquet_arrow import read_with_arrow

    shard.request = replace(request, start=max(request.start, shard.position))
    yield from read_with_arrow(shard)


class _FlatReader:
    def __init__(self, shard: OpenShard, pages: ParquetPages, leaves: dict[str, int]) -> None:
        self._shard, self._pages, self._leaves = shard, pages, leaves
        self._groups = pages.groups(list(leaves.values()))

    @classmethod
    def of(cls, shard: OpenShard) -> "_FlatReader | None":
        pages, hinted = _open(shard), shard.request.hints.columns
        if pages is None:
            return None
        wanted = [pair for pair in pages.columns() if hinted is None or pair[0] in hinted]
        leaves = {name: leaf for name, leaf in wanted if leaf is not None}
        if len(leaves) < len(wanted) or not _arrow_agrees(pages, leaves):
            return None
        reader = cls(shard, pages, leaves)
        is_sound = all(rows > 0 for rows, _ in reader._groups)
        is_wide = sum(size - _NARROWEST_ROW * rows for rows, size in reader._groups) >= 0
        # The native decoder aborts where memory runs out, whereas pyarrow raises.
        # A page is held both packed and unpacked, and may be as large as its row group.
        largest = max((size for _, size in reader._groups), default=0)
        return reader if is_sound and is_wide and has_room(3 * largest) else None

    def read(self) -> Iterator[Columns]:
        request, first = self._shard.request, 0
        request.check_total(sum(rows for rows, _ in self._groups))
        for number, (rows, size) in enumerate(self._groups):
            wanted = request.overlap(first, rows)
            if wanted and self._may_match(number, rows):
                step = max(1, _BATCH_BYTES // max(_NARROWEST_ROW, size // rows))
                readers = {name: self._pages.column(number, n) for name, n in self._leaves.items()}
                for start in range(0, wanted.stop, step):
                    count = min(step, wanted.stop - start)
                    batch = Columns(
                        {name: each.read(count) for name, each in readers.items()}, count
                    )
                    self._shard.position = first + start + count
                    if start >= wanted.start:
                        yield batch
                    elif (kept := start + count - wanted.start) > 0:
                        yield batch.masked(bytes(count - kept) + b"\1" * kept)
                if wanted.stop == rows and any(map(_has_more, readers.values())):
                    raise DamageError("a row group holds more rows than the footer says")
            first += rows

    def _may_match(self, group: int, rows: int) -> bool:
        def bounds_of(name: str) -> Bounds | None:
            known = self._pages.bounds(group, self._leaves[name]) if name in self._leaves else None
            if known is None:
                return None
            (low, high), nulls = known
            return Bounds(low, high, nulls != 0, nulls != rows)

        return all(may_match(expr, bounds_of) for expr in self._shard.request.hints.filters)


def _has_more(column: PageReader) -> bool:
    try:
        column.read(1)
    except DamageError:
        return False
    return True


def _open(shard: OpenShard) -> ParquetPages | None:
    def read_at(offset: int, length: int) -> bytes:
        shard.file.seek(max(0, offset))
        return shard.file.read(length)

    size = shard.file.seek(0, os.SEEK_END)
    length = int.from_bytes(read_at(size - 8, 4), "little") + 8
    if length > _LONGEST_FOOTER or not has_room(FOOTER_GROWTH * length):
        return None
    return ParquetPages(read_at(size - length, length), size, read_at)


def _arrow_agrees(pages: ParquetPages, names: dict[str, int]) -> bool:
    """Arrow's schema in the footer may say that an integer is a duration, or of an extension."""
    try:
        stored = binascii.a2b_base64(pages.entry("ARROW:schema") or "")
    except ValueError:
        return False
    if not stored:
        return True
    scanner = Scanner("schema.arrows")
    scanner.update(stored)
    types = dict(scanner.finish().schema or ())
    return b"ARROW:extension" not in stored and all(types.get(n) in _PLAIN_TYPES for n in names)
