"""Evaluates expressions on Arrow batches, and translates them into pyarrow's own.

Arrow's kernels are used only where they give the same result as `Expr.evaluate`. For other types,
and for values that overflow 64 bits, the batch is evaluated row by row in Python.
"""

import struct
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardflow._rows.arrays.build import build_array
from shardflow._rows.chunks import to_dicts
from shardflow._rows.expr.nodes import (
    BinaryExpr,
    ColumnExpr,
    Expr,
    FieldExpr,
    IsInExpr,
    IsNullExpr,
    LiteralExpr,
    NotExpr,
    referenced_columns,
)

_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_ARITHMETIC = {"+": "add_checked", "-": "subtract_checked", "*": "multiply_checked"}
_LOGIC = {"&": "and_kleene", "|": "or_kleene"}
_KERNELS = _COMPARISONS | _ARITHMETIC | _LOGIC
_NUMBERS = (pa.int64(), pa.float64())


class _NeedsPython(Exception):
    """Arrow's answer could differ from Python's."""


def filter_batch(batch: Any, expr: Expr) -> Any:
    """Return the rows that the filter keeps."""
    mask = _compute_mask(expr, batch)
    try:
        return batch.filter(mask)
    except pa.ArrowNotImplementedError:  # `filter` lacks some layouts, such as run-end encoding
        indices = [index for index, kept in enumerate(mask.to_pylist()) if kept]
        return pa.concat_batches([batch.slice(0, 0), *(batch.slice(n, 1) for n in indices)])


def _compute_mask(expr: Expr, batch: Any) -> Any:
    """Return an array that is true for the rows that the filter keeps."""
    try:
        found = _evaluate(expr, batch)
        if isinstance(found, pa.Array) and found.type == pa.bool_():
            return found
    except (_NeedsPython, pa.ArrowException):  # Arrow raises for an overflow or an inexact cast
        pass
    rows = to_dicts(batch.select(sorted(referenced_columns(expr) & {*batch.schema.names})))
    return pa.array([bool(expr.evaluate(row)) for row in rows], pa.bool_())


def _evaluate(expr: Expr, batch: Any) -> Any:
    """Return the expression's value as an Arrow array or scalar, or raise `_NeedsPython`."""
    match expr:
        case ColumnExpr(name) if name in batch.schema.names:
            return _normalize(batch.column(name))
        case LiteralExpr(value):
            return _scalar(value)
        case FieldExpr(parent, name):
            outer = _evaluate(parent, batch)
            if pa.types.is_struct(outer.type) and (index := outer.type.get_field_index(name)) >= 0:
                return _normalize(pc.struct_field(outer, [index]))
            if pa.types.is_map(outer.type) and outer.type.key_type == pa.string():
                return _normalize(pc.map_lookup(outer, _scalar(name).cast(pa.string()), "last"))
        case IsNullExpr(operand, expects_null):
            return (pc.is_null if expects_null else pc.is_valid)(_evaluate(operand, batch))
        case NotExpr(operand):
            if (value := _evaluate(operand, batch)).type == pa.bool_():
                return pc.invert(value)
        case IsInExpr(operand, values):
            value = _evaluate(operand, batch)
            cls = {pa.int64(): int, pa.large_string(): str}.get(value.type)
            # Arrow rebuilds its hash table for each batch, which a long list does not repay.
            if len(values) <= len(batch) and all(type(each) is cls for each in values):
                return _is_in(value, pa.array([_scalar(each) for each in values], value.type))
        case BinaryExpr(symbol, left, right):
            return _apply_operator(symbol, _evaluate(left, batch), _evaluate(right, batch))
    raise _NeedsPython


def _apply_operator(symbol: str, left: Any, right: Any) -> Any:
    dtypes = {left.type, right.type}
    if dtypes <= {*_NUMBERS} and symbol not in _LOGIC:
        if symbol == "/":
            return _divide(left, right)
        if len(dtypes) > 1:  # the cast fails for an integer that no float can hold
            left, right = left.cast(pa.float64()), right.cast(pa.float64())
    elif not (
        (dtypes == {pa.large_string()} and symbol in _COMPARISONS)
        or (dtypes == {pa.bool_()} and symbol in _COMPARISONS | _LOGIC)
    ):
        raise _NeedsPython
    return pc.call_function(_KERNELS[symbol], [left, right])


def _divide(left: Any, right: Any) -> Any:
    """Divide as floats. Division by zero gives null."""
    left, right = left.cast(pa.float64()), right.cast(pa.float64())
    null = pa.nulls(1, pa.float64())[0]
    return pc.divide(left, pc.if_else(pc.equal(right, _scalar(0.0)), null, right))


def _is_in(value: Any, values: Any) -> Any:
    """Like `pc.is_in`, except that a null value gives null."""
    null = pa.nulls(1, pa.bool_())[0]
    return pc.if_else(pc.is_valid(value), pc.is_in(value, value_set=values), null)


def _normalize(array: Any) -> Any:
    """Cast all integers to int64, all floats to float64 and all text to large_string."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_integer(array.type):
        return array.cast(pa.int64())
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def _scalar(value: object) -> Any:
    """Make an Arrow scalar by hand. `pa.scalar` imports pandas, which takes a third of a second."""
    try:
        if type(value) is str:
            text = value.encode()
            dtype, buffers = pa.large_string(), [struct.pack("qq", 0, len(text)), text]
        else:
            layouts = {bool: (pa.bool_(), "?"), int: (pa.int64(), "q"), float: (pa.float64(), "d")}
            dtype, code = layouts[type(value)]
            buffers = [struct.pack(code, value)]
    except (KeyError, UnicodeError, struct.error):
        raise _NeedsPython from None
    return pa.Array.from_buffers(dtype, 1, [None, *map(pa.py_buffer, buffers)])[0]


def _literal_array(values: list[Any]) -> Any:
    return build_array(values, "literal")


def to_compute_expression(expr: Expr) -> Any:
    """Return the equivalent `pyarrow.compute.Expression`."""
    match expr:
        case ColumnExpr(name):
            return pc.field(name)
        case LiteralExpr(value):
            return pc.scalar(_literal_array([value])[0])
        case FieldExpr(parent, name):
            return pc.struct_field(to_compute_expression(parent), [name])
        case IsNullExpr(operand, expects_null):
            return (pc.is_null if expects_null else pc.is_valid)(to_compute_expression(operand))
        case NotExpr(operand):
            return ~to_compute_expression(operand)
        case IsInExpr(operand, values):
            # A null or a NaN equals nothing, but Arrow would match them.
            matchable = [value for value in values if value is not None and value == value]
            found = _is_in(to_compute_expression(operand), _literal_array(matchable))
            return found | pc.scalar(pa.scalar(None, pa.bool_())) if None in values else found
        case BinaryExpr("/", left, right):
            return _divide(to_compute_expression(left), to_compute_expression(right))
        case BinaryExpr(symbol, left, right):
            kernel = getattr(pc, _KERNELS[symbol])
            return kernel(to_compute_expression(left), to_compute_expression(right))
    raise TypeError(f"not an expression: {expr!r}")
