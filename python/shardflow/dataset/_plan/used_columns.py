"""Works out which columns a pipeline names, and which step should have provided each."""

from collections.abc import Sequence

from shardflow._rows.expr.column_paths import describe_absent, paths_in, top_level
from shardflow._rows.expr.nodes import Expr
from shardflow._rows.writers.options import TableOptions, TokenOptions
from shardflow.dataset._plan import ops
from shardflow.errors import InputError

# The records that leave these have no column that they did not come with.
ADDING_NO_COLUMN = (
    ops.FilterOp
    | ops.SelectOp
    | ops.TakePerShardOp
    | ops.ReshardOp
    | ops.DeduplicateOp
    | ops.ShuffleOp
)


def used_columns(
    producer: ops.Op | None, following: Sequence[ops.Op], last_key: object = None
) -> frozenset[str]:
    """Return the columns that a step's records need, up to the next step that may add some.

    They are paths, as `column_paths` spells them. `producer` is None for the source. `last_key` is
    the key of a join that takes the result of `following` as its right side.
    """
    load = producer if isinstance(producer, ops.LoadFileOp) else None
    added = {load.path_column} if load and load.path_column else set()
    names = set(load.columns or ()) if load else set()
    # The only columns that are left, once a step has selected some.
    kept = names | added if load and load.columns is not None else None

    def use(used: set[str]) -> None:
        if kept is not None and (dropped := set(map(top_level, used)) - kept):
            absent = describe_absent(min(dropped), sorted(kept), "it keeps")
            raise InputError(f"a selection has dropped the column {absent}")
        names.update(used)

    for op in following:
        use(_columns_named(op))
        if isinstance(op, ops.SelectOp):
            kept = set(op.columns)
        if not isinstance(op, ADDING_NO_COLUMN):
            break
    else:
        use(_columns_of(last_key))
    return frozenset(names - added)


def _columns_named(op: ops.Op) -> set[str]:
    match op:
        case ops.FilterOp(key) | ops.DeduplicateOp(key):
            return _columns_of(key)
        case ops.SelectOp(columns):
            return set(columns)
        case ops.GroupByOp():
            return _columns_of(op.key) | _columns_of(op.sort_by)
        case ops.JoinOp():
            return _columns_of(op.left_key)
        case ops.HashJoinOp():
            return _columns_of(op.on)
        case ops.WriteOp(options=TableOptions(as_json=names)):
            return set(names)
        case ops.WriteOp(options=TokenOptions(column=name)):
            return {name}
    return set()


def _columns_of(key: object) -> set[str]:
    if isinstance(key, tuple):
        return set(key)
    # An expression that stands for a function is kept as its `evaluate`.
    expr = getattr(key, "__self__", key)
    return paths_in(expr) if isinstance(expr, Expr) else set()
