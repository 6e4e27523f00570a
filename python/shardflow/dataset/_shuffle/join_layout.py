"""Decides, from what both sides of a `join` held, which columns its records get."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardflow.dataset._plan.ops import HashJoinOp, JoinKind
from shardflow.dataset._shuffle.keys import NormalKey
from shardflow.errors import InputError


class SideSummary(NamedTuple):
    """What one shard of one side held."""

    columns: tuple[Any, ...]
    # The text of one key of each `key_kind`, null ones apart.
    examples: dict[object, str]
    # Whether any item was not a dict.
    has_other_items: bool


class JoinLayout(NamedTuple):
    how: JoinKind
    # The name that each column of the right side takes, unless it is left out.
    right_names: dict[Any, Any]


def key_kind(normal: NormalKey) -> object:
    """Return a value that is the same for any two keys that are equal."""
    return (5, *(part[0] for part in normal[1:])) if normal[0] == 5 else normal[0]


def plan_layout(
    op: HashJoinOp, left: Sequence[SideSummary], right: Sequence[SideSummary]
) -> JoinLayout:
    ours, theirs = ({k: v for s in side for k, v in s.examples.items()} for side in (left, right))
    if ours and theirs and ours.keys().isdisjoint(theirs):
        raise InputError(
            f"the join's keys can never match: the left side has {min(ours.values())}, and the "
            f"right side {min(theirs.values())}; give them one type with `map`"
        )
    if op.how == "anti":
        return JoinLayout(op.how, {})
    if any(shard.has_other_items for shard in (*left, *right)):
        raise InputError(f"{op.how} joins merge records, so every item must be a dict")
    taken, added = (_columns(side) for side in (left, right))
    # The key's columns would only repeat the left side's.
    keys = () if callable(op.on) or callable(op.right_on) else op.right_on
    names = {n: f"{n}{op.suffix}" if n in taken else n for n in added if n not in keys}
    for old, new in names.items():
        if old in taken and (new in taken or new in names):
            raise InputError(
                f"both sides of the join have a column {old!r}, and {new!r} is taken too; "
                "give another `suffix`, or `select` the columns that you need"
            )
    return JoinLayout(op.how, names)


def _columns(side: Sequence[SideSummary]) -> dict[Any, None]:
    return dict.fromkeys(itertools.chain.from_iterable(shard.columns for shard in side))
