"""Works out which columns of its input files a pipeline names."""

from collections.abc import Sequence
from typing import NamedTuple

from shardflow._rows.expr.nodes import Expr, referenced_columns
from shardflow._rows.readers.loader import Loader
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.optimiser import as_loader


class UsedColumns(NamedTuple):
    loader: Loader
    names: frozenset[str]


def used_columns(operations: Sequence[ops.Op], last_key: object = None) -> UsedColumns | None:
    """Follow the records from the loader up to the first step that may add columns.

    `last_key` is the key of a join that takes the result as its right side.
    """
    load = as_loader(operations[0]) if operations else None
    if not isinstance(load, ops.LoadFileOp):
        return None
    names = set(load.columns or ())
    for op in operations[1:]:
        match op:
            case ops.FilterOp(key) | ops.DeduplicateOp(key):
                names |= _columns_of(key)
            case ops.SelectOp(columns):
                names.update(columns)
            case ops.GroupByOp():
                names |= _columns_of(op.key) | _columns_of(op.sort_by)
            case ops.JoinOp():
                names |= _columns_of(op.left_key)
        if not isinstance(op, _ADDING_NO_COLUMN):
            break
    else:
        names |= _columns_of(last_key)
    names -= {load.path_column}
    return UsedColumns(load.loader, frozenset(names)) if names else None


_ADDING_NO_COLUMN = (
    ops.FilterOp | ops.SelectOp | ops.TakePerShardOp | ops.ReshardOp | ops.DeduplicateOp
)


def _columns_of(function: object) -> set[str]:
    # An expression that stands for a function is kept as its `evaluate`.
    expr = getattr(function, "__self__", function)
    return referenced_columns(expr) if isinstance(expr, Expr) else set()
