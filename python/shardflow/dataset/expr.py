"""Expressions over a record's columns, which mean the same in every format."""

from typing import Any

from shardflow._rows.expr.nodes import Expr, col, lit

__all__ = ["Expr", "col", "lit", "to_pyarrow_expr"]


def to_pyarrow_expr(expr: Expr) -> Any:
    """Return a `pyarrow.compute.Expression`. Unlike ours, it fails on a missing column or a map."""
    from shardflow._rows.expr.arrow import to_compute_expression

    return to_compute_expression(expr)
