"""Reads Parquet with one of two decoders, which is chosen from the footer before any row is read.

pyarrow (`parquet_arrow`) reads every file. The native decoder, here, reads only local files of
documents, meaning long rows of flat columns, and only if they are to become dicts or JSON. It saves
importing pyarrow and copying the text, and decompresses Snappy faster. Converting such files to
JSON Lines measured 1.86 times as fast with it as with pyarrow alone.

Once a decoder is chosen, a page that it cannot decode is an error.
"""

import binascii
import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from shardflow._native import DamageError, PageReader, ParquetPages
from shardflow._rows.chunks import NativeColumns, Rows
from shardflow._rows.expr.pruning import ColumnStats, may_match
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import OpenShard, can_allocate, parquet_footer
from shardflow._storage.documents import MANIFEST_KEY
from shardflow._storage.urls import is_url
from shardflow_native import Scanner

# Files whose average row is shorter go to pyarrow, whose kernels run no Python for each row.
_MIN_ROW_BYTES = 512
# Bounds the decoded data that one step hands to the next.
_CHUNK_BYTES = 512 << 10
# The Arrow types, as the scanner spells them, whose values mean just what Parquet stores.
_PLAIN_ARROW_TYPES = {"bool", "int32", "int64", "float", "double", "string"}


def read_parquet(shard: OpenShard) -> Iterator[Rows]:
    if reader := _native_reader_if_suitable(shard):
        return reader.read()
    from shardflow._rows.readers.parquet_arrow import read_with_arrow

    return read_with_arrow(shard)


class _PageSource:
    """Serves a file's bytes to the native decoder.

    The decoder reports a failed read as damage, so the read's own exception is kept here.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._read_error: BaseException | None = None
        self.size = file.seek(0, os.SEEK_END)

    def read_at(self, offset: int, length: int) -> bytes:
        try:
            self._file.seek(min(max(0, offset), self.size))  # a damaged offset may be anything
            return self._file.read(length)
        except BaseException as error:
            self._read_error = error
            raise

    def raise_if_read_failed(self) -> None:
        if self._read_error is not None:
            raise self._read_error from None


class _NativeReader:
    """Reads some flat columns of a file, page by page."""

    def __init__(
        self, request: ReadRequest, source: _PageSource, pages: ParquetPages, leaves: dict[str, int]
    ) -> None:
        """`leaves` has each requested column's index among the leaves of the file's schema."""
        self._request, self._source, self._pages, self._leaves = request, source, pages, leaves
        groups = pages.groups(list(leaves.values()))
        self.group_rows = [rows for rows, _ in groups]
        # The uncompressed size of the requested columns only.
        self.group_bytes = [size for _, size in groups]

    def read(self) -> Iterator[NativeColumns]:
        self._request.check_total(sum(self.group_rows))
        first_row = 0
        for group, rows in enumerate(self.group_rows):
            wanted = self._request.overlap(first_row, rows)
            first_row += rows
            if wanted and self._may_match(group):
                try:
                    yield from self._read_group(group, wanted)
                except DamageError as error:
                    self._source.raise_if_read_failed()
                    raise self._request.fault(
                        f"cannot be decoded: row group {group} is damaged ({error})"
                    ) from None

    def _read_group(self, group: int, wanted: range) -> Iterator[NativeColumns]:
        """The decoder cannot seek within a group, so the rows before `wanted` are decoded too."""
        rows = self.group_rows[group]
        chunk_bytes = min(_CHUNK_BYTES, self._request.chunk_bytes)
        step = max(1, chunk_bytes // max(_MIN_ROW_BYTES, self.group_bytes[group] // rows))
        columns = {name: self._pages.column(group, leaf) for name, leaf in self._leaves.items()}
        for start in range(0, wanted.stop, step):
            count = min(step, wanted.stop - start)
            chunk = NativeColumns({name: each.read(count) for name, each in columns.items()}, count)
            if start >= wanted.start:
                yield chunk
            elif (kept := start + count - wanted.start) > 0:
                yield chunk.filter(bytes(count - kept) + b"\1" * kept)
        if wanted.stop == rows and any(map(self._has_more_values, columns.values())):
            raise self._request.fault(
                f"the footer is damaged: row group {group} does not have {rows:,} rows"
            )

    def _has_more_values(self, column: PageReader) -> bool:
        try:
            column.read(1)
        except DamageError:  # this is also how the decoder says that the column has ended
            self._source.raise_if_read_failed()
            return False
        return True

    def _may_match(self, group: int) -> bool:
        def stats_of(name: str) -> ColumnStats | None:
            known = self._pages.bounds(group, self._leaves[name]) if name in self._leaves else None
            if known is None:
                return None
            (low, high), nulls = known
            return ColumnStats(low, high, nulls != 0, nulls != self.group_rows[group])

        return all(may_match(expr, stats_of) for expr in self._request.hints.filters)


def _native_reader_if_suitable(shard: OpenShard) -> _NativeReader | None:
    """Decide from the request and the footer alone. None means that pyarrow reads the file."""
    request = shard.request
    if request.hints.needs_arrow or request.whole_groups:
        return None
    # The native decoder seeks to each page, which in a store would take a request for each.
    if is_url(request.path) or shard.compression:
        return None
    source = _PageSource(shard.file)
    pages = _parse_footer(source, parquet_footer(shard))
    if pages is None or pages.entry(MANIFEST_KEY):
        return None

    # A column has no leaf if the native decoder cannot read its type, its codec or its layout.
    hinted = request.hints.columns
    wanted = [(name, leaf) for name, leaf in pages.columns() if hinted is None or name in hinted]
    leaves = {name: leaf for name, leaf in wanted if leaf is not None}
    if len(leaves) < len(wanted) or not _has_plain_arrow_types(pages, leaves):
        return None

    reader = _NativeReader(request, source, pages, leaves)
    rows, sizes = reader.group_rows, reader.group_bytes
    if any(count <= 0 for count in rows) or sum(sizes) < _MIN_ROW_BYTES * sum(rows):
        return None
    # The native decoder aborts if memory runs out, whereas pyarrow raises. A page is held both
    # compressed and decompressed, and may be as large as its row group.
    return reader if can_allocate(3 * max(sizes, default=0)) else None


def _parse_footer(source: _PageSource, footer: bytes | None) -> ParquetPages | None:
    """Return None if the footer is too large for the native decoder, or not one that it accepts.

    It is stricter than pyarrow, and rejects the footers that some versions of parquet-mr wrote.
    If the footer is in fact damaged, pyarrow raises the error.
    """
    with contextlib.suppress(DamageError):
        return ParquetPages(footer, source.size, source.read_at) if footer else None
    return None


def _has_plain_arrow_types(pages: ParquetPages, leaves: dict[str, int]) -> bool:
    """Check the Arrow schema in the footer, which may say that an integer is really a duration."""
    try:
        schema = binascii.a2b_base64(pages.entry("ARROW:schema") or "")
    except ValueError:
        return False
    if not schema:
        return True
    if b"ARROW:extension" in schema:
        return False
    scanner = Scanner("schema.arrows")
    scanner.update(schema)
    types = dict(scanner.finish().schema or ())
    return all(types.get(name) in _PLAIN_ARROW_TYPES for name in leaves)
