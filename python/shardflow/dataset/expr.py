"""Expressions such as `col("score") > 0.5`, for filters and keys.

Unlike a Python function, an expression shows which columns it needs, so a reader can skip the
others. It means the same in every file format.
"""

from typing import Any

from shardflow._rows.expr.nodes import Expr, col, lit

__all__ = ["Expr", "col", "lit", "to_pyarrow_expr"]


def to_pyarrow_expr(expr: Expr) -> Any:
    """Convert an expression to a `pyarrow.compute.Expression`, for use with pyarrow itself.

    Unlike the original, the result fails on a column that is missing, and cannot look up a key in a
    map.
    """
    from shardflow._rows.expr.arrow import to_compute_expression

    return to_compute_expression(expr)
