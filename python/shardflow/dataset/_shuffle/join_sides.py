"""What the driver learns of the sides of a `join`, and tells the tasks that match them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardflow.dataset._plan.ops import HashJoinOp, JoinKind
from shardflow.errors import InputError


class SideSummary(NamedTuple):
    """What one shard of one side held."""

    columns: tuple[Any, ...]
    # The text of one key of each `key_kind`, null ones apart.
    examples: dict[object, str]


class RightSide(NamedTuple):
    """What a join adds to the records of its left side."""

    how: JoinKind
    columns: tuple[Any, ...]
    suffix: str
    examples: dict[object, str]

    @classmethod
    def of(cls, op: HashJoinOp, shards: Sequence[SideSummary]) -> "RightSide":
        # The key's columns would only repeat the left side's.
        keys = () if callable(op.on) or callable(op.right_on) else op.right_on
        names = dict.fromkeys(itertools.chain.from_iterable(shard.columns for shard in shards))
        examples = {kind: text for shard in shards for kind, text in shard.examples.items()}
        return cls(op.how, tuple(name for name in names if name not in keys), op.suffix, examples)

    def require_comparable(self, left: Mapping[object, str]) -> None:
        """Raise if no key of a shard of the left side is of a kind that could match."""
        if left and self.examples and left.keys().isdisjoint(self.examples):
            raise InputError(
                f"the join's keys can never match: the left side has {min(left.values())}, and the "
                f"right side {min(self.examples.values())}; give them one type with `map`"
            )
