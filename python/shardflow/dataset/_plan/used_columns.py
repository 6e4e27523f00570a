"""Works out which columns a pipeline names, and which step should have provided each."""

import difflib
from collections.abc import Iterable, Sequence

from shardflow._rows.expr.nodes import Expr, referenced_columns
from shardflow.dataset._plan import ops
from shardflow.errors import InputError

_MAX_NAMES_SHOWN = 8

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

    `producer` is None for the source. `last_key` is the key of a join that takes the result of
    `following` as its right side.
    """
    load = producer if isinstance(producer, ops.LoadFileOp) else None
    added = {load.path_column} if load and load.path_column else set()
    names = set(load.columns or ()) if load else set()
    # The only columns that are left, once a step has selected some.
    kept = names | added if load and load.columns is not None else None

    def use(used: set[str]) -> None:
        if kept is not None and (dropped := used - kept):
            hint = suggest_names(min(dropped), sorted(kept), "it keeps")
            raise InputError(
                f"the column {min(dropped)!r} is used after a selection drops it{hint}"
            )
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
    return set()


def _columns_of(key: object) -> set[str]:
    if isinstance(key, tuple):
        return set(key)
    # An expression that stands for a function is kept as its `evaluate`.
    expr = getattr(key, "__self__", key)
    return referenced_columns(expr) if isinstance(expr, Expr) else set()


def suggest_names(name: str, known: Iterable[str], lead: str = "their columns include") -> str:
    """Return the end of a message about a column that is not among these."""
    by_folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded)
    shown = [by_folded[each] for each in nearest] or list(by_folded.values())[:_MAX_NAMES_SHOWN]
    lead = "the nearest names are" if nearest else lead
    return f"; {lead} {', '.join(f'{each!r:.80}' for each in shown)}" if shown else ""
