"""Parquet through pyarrow, a row group at a time."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardflow.dataset._chunks import Rows
from shardflow.dataset._pruning import Bounds, may_match
from shardflow.dataset.readers._arrow import BATCH_BYTES, empty_batch, wanted_columns, without_views
from shardflow.dataset.readers._opening import PARQUET, Opened, opened
from shardflow.dataset.readers._request import Request

# Dictionary-encoded values are far larger in memory than the footer says.
_MOST_BATCH_ROWS = 8192


def _open(file: IO[bytes]) -> Any:
    # With a buffer, pages are read as they are needed, not a whole column chunk at once.
    return pq.ParquetFile(
        file, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
    )


def _groups(parquet: Any) -> list[Any]:
    return [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]


def read_with_arrow(shard: Opened) -> Iterator[Rows]:
    request = shard.request
    with shard.seekable() as file, shard.blaming(pa.ArrowException, OSError):
        parquet = _open(file)
        schema, groups = parquet.schema_arrow, _groups(parquet)
        request.check_total(sum(group.num_rows for group in groups))
        columns = wanted_columns(request, schema)
        leaves = _prunable_leaves(parquet) if request.hints.filters else {}
        if not request.whole_groups:
            yield without_views(empty_batch(schema).select(columns))
        first = 0
        for number, group in enumerate(groups):
            wanted = request.overlap(first, group.num_rows)
            first += group.num_rows
            if wanted and _may_match(request, group, leaves):
                yield from _read_group(request, parquet, number, columns, wanted)


def _read_group(
    request: Request, parquet: Any, number: int, columns: list[str], wanted: range
) -> Iterator[Rows]:
    group, position = parquet.metadata.row_group(number), 0
    fitting = group.num_rows * BATCH_BYTES // max(1, group.total_byte_size)
    size = group.num_rows if request.whole_groups else min(max(1, fitting), _MOST_BATCH_ROWS)
    # A name with a dot also picks a nested column of that path, so they are picked again.
    named = None if columns == parquet.schema_arrow.names else columns
    for batch in parquet.iter_batches(size, [number], named, use_threads=False):
        start, stop = max(0, wanted.start - position), min(batch.num_rows, wanted.stop - position)
        position += batch.num_rows
        if start < stop:
            batch = batch.select(columns)
            batch.validate(full=True)  # text may not be UTF-8
            yield without_views(batch.slice(start, stop - start))
        if position >= wanted.stop:
            return
    raise request.fault(f"row group {number} holds {position:,} of its {group.num_rows:,} rows")


def _prunable_leaves(parquet: Any) -> dict[str, int]:
    """Return the place of each top-level column whose statistics are of its own Python type."""
    kinds = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string())
    plain = {f.name for f in parquet.schema_arrow if f.type in kinds or pa.types.is_integer(f.type)}
    paths = parquet.reader.column_paths
    return {path[0]: leaf for leaf, path in enumerate(paths) if len(path) == 1 and path[0] in plain}


def _may_match(request: Request, group: Any, leaves: dict[str, int]) -> bool:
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


def split_points(request: Request, target: int) -> list[int]:
    """Return the rows at which to cut, so that no part passes `target` unless it is one group."""
    with opened(request) as shard:
        if shard.native.media_type != PARQUET or shard.native.compression:
            return []
        with shard.blaming(pa.ArrowException, OSError):
            groups = _groups(_open(shard.file))
    points, first, size = [], 0, 0
    for group in groups:
        if request.overlap(first, group.num_rows):
            if size and size + group.total_byte_size > target:
                points.append(first)
                size = 0
            size += group.total_byte_size
        first += group.num_rows
    return points
