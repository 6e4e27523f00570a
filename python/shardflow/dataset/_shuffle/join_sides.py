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
    examples: dict[str, str]


class RightSide(NamedTuple):
    """What a join adds to the records of its left side."""

    how: JoinKind
    columns: tuple[Any, ...]
    suffix: str
    examples: dict[str, str]

    @classmethod
    def of(cls, op: HashJoinOp, shards: Sequence[SideSummary]) -> "RightSide":
        # The key's columns would only repeat the left side's.
        keys = () if callable(op.on) or callable(op.right_on) else op.right_on
        names = dict.fromkeys(itertools.chain.from_iterable(shard.columns for shard in shards))
        examples = {kind: text for shard in shards for kind, text in shard.examples.items()}
        return cls(op.how, tuple(name for name in names if name not in keys), op.suffix, examples)

    def require_comparable(self, left: Mapping[str, str]) -> None:
        """Raise if some keys of the left side are of another type than some of the right's."""
        for one, other in itertools.product(sorted(left), sorted(self.examples)):
            if one != other:
                raise InputError(
                    "the join's keys differ in type, so they would miss matches: the left side has "
                    f"{left[one]} ({one}), and the right side {self.examples[other]} ({other}); "
                    "give them one type with `map`"
                )
