"""Finds the simple conditions in a filter, by which a reader may pass over rows unread."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from shardflow._rows.expr.nodes import Expr, _Binary, _Column, _IsIn, _IsNull, _Literal

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_FAMILIES: dict[type, type] = {int: float, float: float, str: str, bool: bool}


class Bounds(NamedTuple):
    """What statistics say of a column. The ends are None if unknown, and leave out NaN."""

    low: Any
    high: Any
    has_nulls: bool
    has_values: bool


class Comparison(NamedTuple):
    column: str
    symbol: str
    value: Any


def as_comparison(expr: Expr) -> Comparison | None:
    match expr:
        case _Binary(symbol, _Column(name), _Literal(value)) if symbol in _MIRRORED:
            return Comparison(name, symbol, value)
        case _Binary(symbol, _Literal(value), _Column(name)) if symbol in _MIRRORED:
            return Comparison(name, _MIRRORED[symbol], value)
    return None


def conjuncts(exprs: Iterable[Expr]) -> Iterator[Expr]:
    for expr in exprs:
        if isinstance(expr, _Binary) and expr.symbol == "&":
            yield from conjuncts([expr.left, expr.right])
        else:
            yield expr


def may_match(expr: Expr, bounds_of: Callable[[str], Bounds | None]) -> bool:
    """False only if the filter can keep no row."""
    match expr:
        case _Binary("&" | "|" as symbol, left, right):
            sides = may_match(left, bounds_of), may_match(right, bounds_of)
            return all(sides) if symbol == "&" else any(sides)
        case _IsNull(_Column(name), wanted) if bounds := bounds_of(name):
            return bounds.has_nulls if wanted else bounds.has_values
        case _IsIn(_Column(name), values) if bounds := bounds_of(name):
            return any(_may_hold(bounds, "==", value) for value in values)
    if (comparison := as_comparison(expr)) and (bounds := bounds_of(comparison.column)):
        return _may_hold(bounds, comparison.symbol, comparison.value)
    return True


def _may_hold(bounds: Bounds, symbol: str, value: Any) -> bool:
    low, high, _, has_values = bounds
    family = _FAMILIES.get(type(value))
    if family is None or not family is _FAMILIES.get(type(low)) is _FAMILIES.get(type(high)):
        return has_values
    if low != low or high != high:  # a writer that let NaN in got the other end wrong too
        return True
    ruled_out = {
        "==": value < low or value > high,
        "!=": type(low) is not float and low == value == high,
        "<": low >= value,
        "<=": low > value,
        ">": high <= value,
        ">=": high < value,
    }
    return not ruled_out[symbol]
