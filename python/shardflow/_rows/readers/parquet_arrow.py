"""Parquet through pyarrow, a row group at a time."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardflow._rows.chunks import Rows
from shardflow._rows.expr.pruning import Bounds, may_match
from shardflow._rows.readers.arrow import (
    ARROW_ERRORS,
    BATCH_BYTES,
    check_footer_size,
    empty_batch,
    wanted_columns,
    without_views,
)
from shardflow._rows.readers.opening import PARQUET, OpenShard, open_shard
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.values.arrow_types import within

_FIRST_BATCH_ROWS = 16
_MOST_BATCH_ROWS = 8192


def _open(request: ReadRequest, file: IO[bytes], int96_unit: str = "us") -> Any:
    check_footer_size(request, file, "Parquet", b"PAR1")
    # With a buffer, pages are read as they are needed. From a store, a row group's columns are.
    is_remote = hasattr(file, "failure")
    return pq.ParquetFile(
        file,
        buffer_size=0 if is_remote else BATCH_BYTES,
        pre_buffer=is_remote,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _groups(request: ReadRequest, parquet: Any) -> list[Any]:
    """pyarrow trusts a row group's count, and would leave out the rows beyond it."""
    groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
    leaves = map(parquet.schema.column, range(parquet.metadata.num_columns))
    flat = next((n for n, leaf in enumerate(leaves) if not leaf.max_repetition_level), None)
    for number, group in enumerate(groups):
        if group.num_rows < 0 or (
            flat is not None and group.column(flat).num_values != group.num_rows
        ):
            raise request.fault(
                f"the footer is damaged: row group {number} does not have {group.num_rows:,} rows"
            )
    # Lists must be read to be counted. The footer's total is wrong in some sound files.
    total = sum(group.num_rows for group in groups)
    is_doubtful = flat is None and total != parquet.metadata.num_rows
    if is_doubtful and (held := parquet.reader.scan_contents([0])) != total:
        raise request.fault(f"the footer is damaged: it counts {total:,} of {held:,} rows")
    return groups


def read_with_arrow(shard: OpenShard) -> Iterator[Rows]:
    request = shard.request
    with shard.seekable() as file, shard.blaming(*ARROW_ERRORS):
        parquet = _open(request, file)
        schema, groups = parquet.schema_arrow, _groups(request, parquet)
        request.check_total(sum(group.num_rows for group in groups))
        columns = wanted_columns(request, schema)
        leaves = _prunable_leaves(parquet) if request.hints.filters else {}
        reader = _GroupReader(request, file, parquet, columns)
        if not request.whole_groups:
            yield without_views(empty_batch(schema).select(columns))
        first = 0
        for number, group in enumerate(groups):
            wanted = request.overlap(first, group.num_rows)
            first += group.num_rows
            if wanted and _may_match(request, group, leaves):
                yield from reader.read(number, wanted)


class _GroupReader:
    def __init__(
        self, request: ReadRequest, file: IO[bytes], parquet: Any, columns: list[str]
    ) -> None:
        self._request, self._parquet, self._columns = request, parquet, columns
        kinds = {field.name: field.type for field in parquet.schema_arrow}
        # Each batch has the whole of a dictionary, however few its rows.
        self._measured = [
            name for name in columns if not any(map(pa.types.is_dictionary, within(kinds[name])))
        ]
        # Packed values may be far larger in memory than the footer says, so batches start small.
        self._room = _FIRST_BATCH_ROWS
        old = {
            path[0]
            for leaf, path in enumerate(parquet.reader.column_paths)
            if parquet.schema.column(leaf).physical_type == "INT96"
        }
        self._int96 = [name for name in columns if name in old]
        self._in_nanos = _open(request, file, "ns") if self._int96 else None

    def read(self, number: int, wanted: range) -> Iterator[Rows]:
        group, position = self._parquet.metadata.row_group(number), 0
        for batch in self._batches(number, group):
            start = max(0, wanted.start - position)
            stop = min(batch.num_rows, wanted.stop - position)
            position += batch.num_rows
            if start < stop:
                batch.validate(full=True)  # text may not be UTF-8
                yield without_views(batch.slice(start, stop - start))
            if position >= wanted.stop:
                return
        raise self._request.fault(
            f"row group {number} holds {position:,} of its {group.num_rows:,} rows"
        )

    def _batches(self, number: int, group: Any) -> Iterator[Any]:
        parquet, columns, is_whole = self._parquet, self._columns, self._request.whole_groups
        fitting = max(1, group.num_rows * BATCH_BYTES // max(1, group.total_byte_size))
        size = group.num_rows if is_whole else min(fitting, self._room)
        # A name with a dot also picks a nested column of that path, so they are picked again.
        named = None if columns == parquet.schema_arrow.names else columns
        twins = self._in_nanos and self._in_nanos.iter_batches(size, [number], self._int96, False)
        for batch in parquet.iter_batches(size, [number], named, use_threads=False):
            batch = batch.select(columns)
            held = batch.select(self._measured).get_total_buffer_size()
            room = batch.num_rows * 2 * BATCH_BYTES // max(1, held)
            self._room = max(1, min(room, 32 * self._room, _MOST_BATCH_ROWS))
            yield self._with_nanos(batch, next(twins)) if twins else batch
            for each in filter(None, [parquet, self._in_nanos]):
                each.reader.set_batch_size(size if is_whole else min(fitting, self._room))

    def _with_nanos(self, batch: Any, twin: Any) -> Any:
        """INT96 is read twice: in microseconds it may be rounded, and in nanoseconds wrap round."""
        for name in self._int96:
            coarse, fine = batch.column(name), twin.column(name)
            if not _same(coarse.cast(fine.type, safe=False), fine):
                try:
                    coarse.cast(fine.type)
                except pa.ArrowInvalid:
                    raise self._request.fault(
                        f"the column {name!r} has nanoseconds and years outside 1677 to 2262, "
                        "and no timestamp holds both; leave it out"
                    ) from None
                batch = batch.set_column(self._columns.index(name), twin.field(name), fine)
        return batch


def _same(left: Any, right: Any) -> bool:
    """`equals` alone would be put off by a NaN in a nested column."""
    if pa.types.is_struct(left.type):
        return all(map(_same, left.flatten(), right.flatten()))
    if left.type.num_fields:
        return _same(left.values, right.values)
    return not pa.types.is_timestamp(left.type) or left.equals(right)


def _prunable_leaves(parquet: Any) -> dict[str, int]:
    """Return the place of each top-level column whose statistics are of its own Python type."""
    kinds = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string())
    plain = {f.name for f in parquet.schema_arrow if f.type in kinds or pa.types.is_integer(f.type)}
    paths = parquet.reader.column_paths
    return {path[0]: leaf for leaf, path in enumerate(paths) if len(path) == 1 and path[0] in plain}


def _may_match(request: ReadRequest, group: Any, leaves: dict[str, int]) -> bool:
    def bounds_of(name: str) -> Bounds | None:
        known = group.column(leaves[name]).statistics if name in leaves else None
        if known is None:
            return None
        try:
            low, high = (known.min, known.max) if known.has_min_max else (None, None)
        except UnicodeDecodeError:  # cut short in the middle of a letter
            low = high = None
        nulls = known.null_count if known.has_null_count else None
        return Bounds(low, high, nulls != 0, nulls != group.num_rows)

    return all(may_match(expr, bounds_of) for expr in request.hints.filters)


def split_points(request: ReadRequest, target: int) -> list[int]:
    """Return the rows at which to cut, so that no part passes `target` unless it is one group."""
    with open_shard(request) as shard:
        if shard.native.media_type != PARQUET or shard.native.compression:
            return []
        with shard.blaming(*ARROW_ERRORS):
            groups = _groups(request, _open(request, shard.file))
    points, first, size = [], 0, 0
    for group in groups:
        if request.overlap(first, group.num_rows):
            if size and size + group.total_byte_size > target:
                points.append(first)
                size = 0
            size += group.total_byte_size
        first += group.num_rows
    return points


def group_ends(shard: OpenShard) -> list[tuple[int, int]]:
    """Return the rows and the stored bytes up to the end of each row group."""
    ends, rows, size = [], 0, 0
    with shard.blaming(*ARROW_ERRORS):
        for group in _groups(shard.request, _open(shard.request, shard.file)):
            rows += group.num_rows
            size += sum(group.column(n).total_compressed_size for n in range(group.num_columns))
            ends.append((rows, size))
    return ends
