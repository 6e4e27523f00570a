"""Reads Parquet with pyarrow, one row group at a time. `parquet` says when this reader is used."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardflow._rows.chunks import Rows
from shardflow._rows.expr.pruning import ColumnStats, may_match
from shardflow._rows.readers.arrow import (
    ARROW_ERRORS,
    BATCH_BYTES,
    check_footer_size,
    empty_batch,
    wanted_columns,
    without_views,
)
from shardflow._rows.readers.request import LONG_READ_BYTES, ReadRequest
from shardflow._rows.readers.shard import PARQUET, OpenShard, open_shard, parquet_footer
from shardflow._rows.values.arrow_types import walk_type
from shardflow._storage.documents import MANIFEST_KEY
from shardflow._storage.urls import is_url

# Encoded values may be far larger in memory than the footer says, so batches start small, and grow
# as long as they stay near the request's `chunk_bytes`.
_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192
MIN_BUFFER_BYTES = 256 << 10


def _open_parquet(
    shard: OpenShard, file: IO[bytes], int96_unit: str = "us", metadata: Any = None
) -> Any:
    """`file` is the shard's own, or a local copy of it that is decompressed."""
    if metadata is None:
        check_footer_size(shard.request, file, "Parquet", b"PAR1")
    # A local file is read page by page. From a store, a row group's columns are fetched together,
    # except for a stream, which has many row groups open.
    request = shard.request
    is_remote = (
        file is shard.file and is_url(request.path) and request.buffer_bytes >= LONG_READ_BYTES
    )
    return pq.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=0
        if is_remote
        else min(BATCH_BYTES, max(request.chunk_bytes, MIN_BUFFER_BYTES)),
        pre_buffer=is_remote,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _checked_row_groups(request: ReadRequest, parquet: Any) -> list[Any]:
    """Return the row groups' metadata, after checking their row counts.

    pyarrow trusts the counts, and would silently leave out the rows beyond one that is too low.
    """
    groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
    leaves = map(parquet.schema.column, range(parquet.metadata.num_columns))
    flat = next((n for n, leaf in enumerate(leaves) if not leaf.max_repetition_level), None)
    for index, group in enumerate(groups):
        if group.num_rows < 0 or (
            flat is not None and group.column(flat).num_values != group.num_rows
        ):
            raise request.fault(
                f"the footer is damaged: row group {index} does not have {group.num_rows:,} rows"
            )
    # If every column is a list, only the file's total is left to compare with. That total is wrong
    # in some valid files, so on a mismatch the rows are counted by reading a column.
    total = sum(group.num_rows for group in groups)
    needs_count = flat is None and total != parquet.metadata.num_rows
    if needs_count and (actual := parquet.reader.scan_contents([0])) != total:
        raise request.fault(f"the footer is damaged: it counts {total:,} of {actual:,} rows")
    return groups


def open_with_groups(shard: OpenShard, file: IO[bytes]) -> tuple[Any, list[Any]]:
    """Return the open file and its row groups. A request's source keeps the footer for the next."""
    kept = shard.request.source.kept if shard.request.source else {}
    metadata, groups = kept.get("metadata", (None, None))
    if (
        metadata is None
        and shard.request.source
        and file is shard.file
        and (footer := parquet_footer(shard))
    ):
        metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + footer))
    parquet = _open_parquet(shard, file, metadata=metadata)
    if groups is None:
        groups = _checked_row_groups(shard.request, parquet)
        shard.request.check_total(sum(group.num_rows for group in groups))
        kept["metadata"] = parquet.metadata, groups
    return parquet, groups


def read_with_arrow(shard: OpenShard) -> Iterator[Rows]:
    request = shard.request
    with shard.seekable() as file, shard.translating_errors(*ARROW_ERRORS):
        parquet, groups = open_with_groups(shard, file)
        if MANIFEST_KEY.encode() in (parquet.metadata.metadata or ()):
            raise request.fault("it is a manifest, not a shard; read from it as one, or exclude it")
        schema = parquet.schema_arrow
        columns = wanted_columns(request, schema)
        leaves = _prunable_leaves(parquet) if request.hints.filters else {}
        reader = _RowGroupReader(shard, file, parquet, columns)
        if not request.whole_groups:
            yield without_views(empty_batch(schema).select(columns))
        first = 0
        for index, group in enumerate(groups):
            wanted = request.overlap(first, group.num_rows)
            first += group.num_rows
            if wanted and _may_match(request, group, leaves):
                yield from reader.read(index, wanted)


class _RowGroupReader:
    """Reads row groups as batches, whose size it adapts to the rows that it has seen."""

    def __init__(self, shard: OpenShard, file: IO[bytes], parquet: Any, columns: list[str]) -> None:
        self._request, self._parquet, self._columns = shard.request, parquet, columns
        dtypes = {field.name: field.type for field in parquet.schema_arrow}
        # A batch holds the whole of a dictionary however few its rows, so those are not measured.
        self._sized_columns = [
            name
            for name in columns
            if not any(map(pa.types.is_dictionary, walk_type(dtypes[name])))
        ]
        self._batch_rows = _FIRST_BATCH_ROWS
        int96 = {
            path[0]
            for leaf, path in enumerate(parquet.reader.column_paths)
            if parquet.schema.column(leaf).physical_type == "INT96"
        }
        self._int96_columns = [name for name in columns if name in int96]
        self._nano_file = _open_parquet(shard, file, "ns") if self._int96_columns else None

    def read(self, index: int, wanted: range) -> Iterator[Rows]:
        group, position = self._parquet.metadata.row_group(index), 0
        for batch in self._batches(index, group):
            start = max(0, wanted.start - position)
            stop = min(batch.num_rows, wanted.stop - position)
            position += batch.num_rows
            if start < stop:
                batch.validate(full=True)  # text may not be UTF-8
                yield without_views(batch.slice(start, stop - start))
            if position >= wanted.stop:
                return
        raise self._request.fault(
            f"row group {index} holds {position:,} of its {group.num_rows:,} rows"
        )

    def _batches(self, index: int, group: Any) -> Iterator[Any]:
        parquet, columns, is_whole = self._parquet, self._columns, self._request.whole_groups
        chunk_bytes = self._request.chunk_bytes
        footer_estimate = max(1, group.num_rows * chunk_bytes // max(1, group.total_byte_size))
        size = group.num_rows if is_whole else min(footer_estimate, self._batch_rows)
        # To pyarrow a name with a dot also means a nested column, so each batch is selected again.
        named = None if columns == parquet.schema_arrow.names else columns
        nano_batches = self._nano_file and self._nano_file.iter_batches(
            size, [index], self._int96_columns, use_threads=False
        )
        for batch in parquet.iter_batches(size, [index], named, use_threads=False):
            batch = batch.select(columns)
            self._adapt_batch_rows(batch)
            yield self._with_nanos(batch, next(nano_batches)) if nano_batches else batch
            if not is_whole:
                size = min(footer_estimate, self._batch_rows)
            for each in filter(None, [parquet, self._nano_file]):
                each.reader.set_batch_size(size)

    def _adapt_batch_rows(self, batch: Any) -> None:
        batch_bytes = batch.select(self._sized_columns).get_total_buffer_size()
        rows_that_fit = batch.num_rows * 2 * self._request.chunk_bytes // max(1, batch_bytes)
        self._batch_rows = max(1, min(rows_that_fit, 32 * self._batch_rows, _MAX_BATCH_ROWS))

    def _with_nanos(self, batch: Any, nano_batch: Any) -> Any:
        """Take an INT96 column from `nano_batch` if it has nanoseconds.

        Such timestamps are read in both units, because as microseconds they may be rounded, and as
        nanoseconds they may overflow.
        """
        for name in self._int96_columns:
            micros, nanos = batch.column(name), nano_batch.column(name)
            if not _timestamps_equal(micros.cast(nanos.type, safe=False), nanos):
                try:
                    micros.cast(nanos.type)
                except pa.ArrowInvalid:
                    raise self._request.fault(
                        f"the column {name!r} has nanoseconds and years outside 1677 to 2262, "
                        "and no timestamp holds both; leave it out"
                    ) from None
                batch = batch.set_column(self._columns.index(name), nano_batch.field(name), nanos)
        return batch


def _timestamps_equal(left: Any, right: Any) -> bool:
    """Compare only the timestamps in two arrays, since a NaN beside them would fail `equals`."""
    if pa.types.is_struct(left.type):
        return all(map(_timestamps_equal, left.flatten(), right.flatten()))
    if left.type.num_fields:
        return _timestamps_equal(left.values, right.values)
    return not pa.types.is_timestamp(left.type) or left.equals(right)


def _prunable_leaves(parquet: Any) -> dict[str, int]:
    """Return the leaf index of each top-level column whose statistics a filter can be tested on."""
    dtypes = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string())
    plain = {
        f.name for f in parquet.schema_arrow if f.type in dtypes or pa.types.is_integer(f.type)
    }
    paths = parquet.reader.column_paths
    return {path[0]: leaf for leaf, path in enumerate(paths) if len(path) == 1 and path[0] in plain}


def _may_match(request: ReadRequest, group: Any, leaves: dict[str, int]) -> bool:
    def stats_of(name: str) -> ColumnStats | None:
        known = group.column(leaves[name]).statistics if name in leaves else None
        if known is None:
            return None
        try:
            low, high = (known.min, known.max) if known.has_min_max else (None, None)
        except UnicodeDecodeError:  # the writer truncated them in the middle of a character
            low = high = None
        nulls = known.null_count if known.has_null_count else None
        return ColumnStats(low, high, nulls != 0, nulls != group.num_rows)

    return all(may_match(expr, stats_of) for expr in request.hints.filters)


def split_points(request: ReadRequest, target: int) -> list[int]:
    """Return the rows to split at, so that each part is one row group or at most `target` bytes."""
    with open_shard(request) as shard:
        if shard.native.media_type != PARQUET or shard.native.compression:
            return []
        with shard.translating_errors(*ARROW_ERRORS):
            groups = _checked_row_groups(request, _open_parquet(shard, shard.file))
    points, first, size = [], 0, 0
    for group in groups:
        if request.overlap(first, group.num_rows):
            if size and size + group.total_byte_size > target:
                points.append(first)
                size = 0
            size += group.total_byte_size
        first += group.num_rows
    return points


class RowGroupEnd(NamedTuple):
    """The rows and the stored bytes from the start of a file to the end of a row group."""

    rows: int
    size: int


def group_ends(shard: OpenShard) -> list[RowGroupEnd]:
    ends, rows, size = [], 0, 0
    with shard.translating_errors(*ARROW_ERRORS):
        for group in _checked_row_groups(shard.request, _open_parquet(shard, shard.file)):
            rows += group.num_rows
            size += sum(group.column(n).total_compressed_size for n in range(group.num_columns))
            ends.append(RowGroupEnd(rows, size))
    return ends
