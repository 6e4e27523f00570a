"""Reads Vortex files with the optional `vortex` library."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardflow._rows.chunks import Rows
from shardflow._rows.expr.nodes import OPERATORS
from shardflow._rows.expr.pruning import as_comparison, conjuncts
from shardflow._rows.readers.arrow import empty_batch, split_batch, wanted_columns, without_views
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import OpenShard
from shardflow._scan.vortex import open_vortex
from shardflow.errors import InputError


def import_vortex(path: str) -> Any:
    """Return the library, or raise an error that names the file that needs it."""
    try:
        import vortex
    except ModuleNotFoundError:
        raise InputError(
            f"{path}: Vortex needs Python 3.11 or later and `pip install 'shardflow[vortex]'`"
        ) from None
    return vortex


def read_vortex(shard: OpenShard) -> Iterator[Rows]:
    request = shard.request
    vortex = import_vortex(request.path)
    if shard.compression:
        raise request.fault("a Vortex file must be unpacked first")
    with shard.translating_errors(BaseException):  # a Rust panic is not an Exception
        file = open_vortex(vortex, shard.file, request.path, by_path=not request.source)
        request.check_total(len(file))
        wanted = request.overlap(0, len(file))
        # A file may hold an array of plain values, which is read as the column `value`.
        is_table = isinstance(file.dtype, vortex.StructDType)
        columns = condition = None
        if is_table:
            schema = file.dtype.to_arrow_schema()
            columns = wanted_columns(request, schema)
            condition = _pushdown_filter(vortex, request, schema)
            yield without_views(empty_batch(schema).select(columns))
        if not wanted:
            return
        # If no column is wanted all are read, since the number of rows would otherwise be lost.
        scan = file.to_repeated_scan(columns or None, expr=condition)
        for array in scan.execute(row_range=(wanted.start, wanted.stop)):
            values = array.to_arrow_array()
            table = pa.Table.from_struct_array(values) if is_table else pa.table({"value": values})
            for batch in without_views(table).to_batches():
                yield from split_batch(batch)


def _pushdown_filter(vortex: Any, request: ReadRequest, schema: Any) -> Any:
    """Return the part of the filters that Vortex is sure to evaluate as we do, or None."""
    conditions = []
    for comparison in map(as_comparison, conjuncts(request.hints.filters)):
        if comparison and comparison.column in schema.names:
            dtype, value = schema.field(comparison.column).type, comparison.value
            is_integer = dtype == pa.int64() and type(value) is int and value.bit_length() < 64
            is_text = pa.types.is_string_view(dtype) and type(value) is str and value.isprintable()
            if is_integer or is_text:
                constant = vortex.expr.literal(
                    vortex.int_(64) if is_integer else vortex.utf8(), value
                )
                conditions.append(
                    OPERATORS[comparison.symbol](vortex.expr.column(comparison.column), constant)
                )
    return functools.reduce(operator.and_, conditions) if conditions else None
