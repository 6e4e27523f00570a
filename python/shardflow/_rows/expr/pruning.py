"""Analyses a filter, so that a reader can skip rows that cannot match without decoding them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from shardflow._rows.expr.nodes import (
    BinaryExpr,
    ColumnExpr,
    Expr,
    IsInExpr,
    IsNullExpr,
    LiteralExpr,
)

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_COMPARABLE_AS: dict[type, type] = {int: float, float: float, str: str, bool: bool}


class ColumnStats(NamedTuple):
    """A column's statistics in one row group. `low` and `high` ignore NaN, and may be None."""

    low: Any
    high: Any
    has_nulls: bool
    has_values: bool


class Comparison(NamedTuple):
    """A column compared with a constant, with the column on the left."""

    column: str
    symbol: str
    value: Any


def as_comparison(expr: Expr) -> Comparison | None:
    match expr:
        case BinaryExpr(symbol, ColumnExpr(name), LiteralExpr(value)) if symbol in _MIRRORED:
            return Comparison(name, symbol, value)
        case BinaryExpr(symbol, LiteralExpr(value), ColumnExpr(name)) if symbol in _MIRRORED:
            return Comparison(name, _MIRRORED[symbol], value)
    return None


def conjuncts(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """Split filters at each top-level `&`, into conditions that must all hold."""
    for expr in exprs:
        if isinstance(expr, BinaryExpr) and expr.symbol == "&":
            yield from conjuncts([expr.left, expr.right])
        else:
            yield expr


def may_match(expr: Expr, stats_of: Callable[[str], ColumnStats | None]) -> bool:
    """Return False only if the statistics prove that the filter keeps no row."""
    match expr:
        case BinaryExpr("&" | "|" as symbol, left, right):
            sides = may_match(left, stats_of), may_match(right, stats_of)
            return all(sides) if symbol == "&" else any(sides)
        case IsNullExpr(ColumnExpr(name), expects_null) if stats := stats_of(name):
            return stats.has_nulls if expects_null else stats.has_values
        case IsInExpr(ColumnExpr(name), values) if stats := stats_of(name):
            return any(_may_satisfy(stats, "==", value) for value in values)
    if (comparison := as_comparison(expr)) and (stats := stats_of(comparison.column)):
        return _may_satisfy(stats, comparison.symbol, comparison.value)
    return True


def _may_satisfy(stats: ColumnStats, symbol: str, value: Any) -> bool:
    low, high, _, has_values = stats
    families = {_COMPARABLE_AS.get(type(each)) for each in (value, low, high)}
    if None in families or len(families) > 1:
        return has_values
    if low != low or high != high:  # if a writer stored NaN as one end, the other is wrong too
        return True
    # A float column may hold a NaN that its statistics omit, and NaN != anything.
    ruled_out = {
        "==": value < low or value > high,
        "!=": type(low) is not float and low == value == high,
        "<": low >= value,
        "<=": low > value,
        ">": high <= value,
        ">=": high < value,
    }
    return not ruled_out[symbol]
