"""Expressions over a record's columns, with one meaning in every format."""

from shardflow._rows.expr.nodes import Expr, col, lit, to_pyarrow_expr

__all__ = ["Expr", "col", "lit", "to_pyarrow_expr"]
