"""Vortex, through its own library."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardflow._rows.chunks import Rows
from shardflow._rows.expr.nodes import _OPERATORS
from shardflow._rows.expr.pruning import as_comparison, conjuncts
from shardflow._rows.readers.arrow import empty_batch, in_pieces, wanted_columns, without_views
from shardflow._rows.readers.opening import OpenShard
from shardflow._rows.readers.request import ReadRequest
from shardflow._scan.vortex import open_vortex
from shardflow.errors import InputError


def import_vortex(path: str) -> Any:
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
    if shard.native.compression:
        raise request.fault("a Vortex file must be unpacked first")
    with shard.blaming(BaseException):  # a Rust panic is no Exception
        file = open_vortex(vortex, shard.file, request.path)
        request.check_total(len(file))
        wanted = request.overlap(0, len(file))
        try:
            schema = file.dtype.to_arrow_schema()
        except (RuntimeError, TypeError, ValueError):
            schema = None
        columns = None if schema is None else wanted_columns(request, schema)
        if schema is not None:
            yield without_views(empty_batch(schema).select(columns))
        if not wanted:
            return
        condition = None if schema is None else _condition(vortex, request, schema)
        # With no column at all, the number of rows would be lost.
        scan = file.to_repeated_scan(columns or None, expr=condition)
        for array in scan.execute(row_range=(wanted.start, wanted.stop)):
            values = array.to_arrow_array()
            table = (
                pa.table({"value": values})
                if schema is None
                else pa.Table.from_struct_array(values)
            )
            for batch in without_views(table).to_batches():
                yield from in_pieces(batch)


def _condition(vortex: Any, request: ReadRequest, schema: Any) -> Any:
    """Return the conditions that Vortex is sure to judge as we do, or None."""
    conditions = []
    for found in map(as_comparison, conjuncts(request.hints.filters)):
        if found and found.column in schema.names:
            kind, value = schema.field(found.column).type, found.value
            is_integer = kind == pa.int64() and type(value) is int and value.bit_length() < 64
            is_text = pa.types.is_string_view(kind) and type(value) is str and value.isprintable()
            if is_integer or is_text:
                constant = vortex.expr.literal(
                    vortex.int_(64) if is_integer else vortex.utf8(), value
                )
                conditions.append(
                    _OPERATORS[found.symbol](vortex.expr.column(found.column), constant)
                )
    return functools.reduce(operator.and_, conditions) if conditions else None
