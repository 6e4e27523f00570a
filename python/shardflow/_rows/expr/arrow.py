"""Evaluates expressions on Arrow batches.

Arrow's kernels are used only for the types where they give what `Expr.evaluate` gives. All else,
an overflow included, goes to `evaluate` itself.
"""

import struct
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardflow._rows.chunks import to_dicts
from shardflow._rows.expr.nodes import (
    Expr,
    _Binary,
    _Column,
    _Field,
    _IsIn,
    _IsNull,
    _Literal,
    _Not,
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


class _Unlike(Exception):
    """Arrow's answer could differ from Python's."""


def matching(expr: Expr, batch: Any) -> Any:
    """Return the rows that a filter keeps."""
    keeps = _mask(expr, batch)
    try:
        return batch.filter(keeps)
    except pa.ArrowNotImplementedError:  # any layout can be sliced
        places = [place for place, kept in enumerate(keeps.to_pylist()) if kept]
        return pa.concat_batches([batch.slice(0, 0), *(batch.slice(n, 1) for n in places)])


def _mask(expr: Expr, batch: Any) -> Any:
    """Return an array that is true for the rows that a filter keeps."""
    try:
        found = _evaluate(expr, batch)
        if isinstance(found, pa.Array) and found.type == pa.bool_():
            return found
    except (_Unlike, pa.ArrowException):
        pass
    rows = to_dicts(batch.select(sorted({*expr._columns()} & {*batch.schema.names})))
    return pa.array([bool(expr.evaluate(row)) for row in rows], pa.bool_())


def _evaluate(expr: Expr, batch: Any) -> Any:
    match expr:
        case _Column(name) if name in batch.schema.names:
            return _plain(batch.column(name))
        case _Literal(value):
            return _scalar(value)
        case _Field(parent, name):
            outer = _evaluate(parent, batch)
            if pa.types.is_struct(outer.type) and (place := outer.type.get_field_index(name)) >= 0:
                return _plain(pc.struct_field(outer, [place]))
            if pa.types.is_map(outer.type) and outer.type.key_type == pa.string():
                return _plain(pc.map_lookup(outer, _scalar(name).cast(pa.string()), "last"))
        case _IsNull(operand, wanted):
            return (pc.is_null if wanted else pc.is_valid)(_evaluate(operand, batch))
        case _Not(operand):
            if (value := _evaluate(operand, batch)).type == pa.bool_():
                return pc.invert(value)
        case _IsIn(operand, values):
            value = _evaluate(operand, batch)
            kind = {pa.int64(): int, pa.large_string(): str}.get(value.type)
            # Arrow builds its table anew for each batch.
            if len(values) <= len(batch) and all(type(each) is kind for each in values):
                return _is_in(value, pa.array([_scalar(each) for each in values], value.type))
        case _Binary(symbol, left, right):
            return _combine(symbol, _evaluate(left, batch), _evaluate(right, batch))
    raise _Unlike


def _combine(symbol: str, left: Any, right: Any) -> Any:
    kinds = {left.type, right.type}
    if kinds <= {*_NUMBERS} and symbol not in _LOGIC:
        if symbol == "/":
            return _divide(left, right)
        if len(kinds) > 1:  # the cast fails for an integer that no float can hold
            left, right = left.cast(pa.float64()), right.cast(pa.float64())
    elif not (
        (kinds == {pa.large_string()} and symbol in _COMPARISONS)
        or (kinds == {pa.bool_()} and symbol in _COMPARISONS | _LOGIC)
    ):
        raise _Unlike
    return pc.call_function(_KERNELS[symbol], [left, right])


def _divide(left: Any, right: Any) -> Any:
    left, right = left.cast(pa.float64()), right.cast(pa.float64())
    null = pa.nulls(1, pa.float64())[0]
    return pc.divide(left, pc.if_else(pc.equal(right, _scalar(0.0)), null, right))


def _is_in(value: Any, values: Any) -> Any:
    null = pa.nulls(1, pa.bool_())[0]
    return pc.if_else(pc.is_valid(value), pc.is_in(value, value_set=values), null)


def _plain(array: Any) -> Any:
    """Cast to the one Arrow type that stands for each of Python's."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_integer(array.type):
        return array.cast(pa.int64())
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def _scalar(value: object) -> Any:
    """`pa.scalar` would import pandas if it is there, which takes a third of a second."""
    try:
        if type(value) is str:
            text = value.encode()
            kind, buffers = pa.large_string(), [struct.pack("qq", 0, len(text)), text]
        else:
            kinds = {bool: (pa.bool_(), "?"), int: (pa.int64(), "q"), float: (pa.float64(), "d")}
            kind, code = kinds[type(value)]
            buffers = [struct.pack(code, value)]
    except (KeyError, UnicodeError, struct.error):
        raise _Unlike from None
    return pa.Array.from_buffers(kind, 1, [None, *map(pa.py_buffer, buffers)])[0]


def _literals(values: list[Any]) -> Any:
    from shardflow._rows.writers.arrays import to_array

    return to_array(values, "literal")


def as_expression(expr: Expr) -> Any:
    match expr:
        case _Column(name):
            return pc.field(name)
        case _Literal(value):
            return pc.scalar(_literals([value])[0])
        case _Field(parent, name):
            return pc.struct_field(as_expression(parent), [name])
        case _IsNull(operand, wanted):
            return (pc.is_null if wanted else pc.is_valid)(as_expression(operand))
        case _Not(operand):
            return ~as_expression(operand)
        case _IsIn(operand, values):
            known = _literals([value for value in values if value is not None and value == value])
            found = _is_in(as_expression(operand), known)
            return found | pc.scalar(pa.scalar(None, pa.bool_())) if None in values else found
        case _Binary("/", left, right):
            return _divide(as_expression(left), as_expression(right))
        case _Binary(symbol, left, right):
            return getattr(pc, _KERNELS[symbol])(as_expression(left), as_expression(right))
    raise TypeError(f"not an expression: {expr!r}")
