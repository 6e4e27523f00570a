"""Joins two shards that are sorted by their keys."""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from shardflow._rows.chunks import Chunks, iter_items
from shardflow.dataset._plan.ops import Function
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.join_check import UnmatchedKeys
from shardflow.dataset._shuffle.keys import NormalKey, normalize_key
from shardflow.errors import InputError


@dataclass(slots=True)
class _KeyGroup:
    """The consecutive items of one side that have the same key."""

    normal: NormalKey
    key: Any
    items: Iterator[Any]


@dataclass(frozen=True)
class MergeJoin:
    """The arguments of `sorted_merge_join`, without the datasets."""

    left_key: Function
    right_key: Function
    combiner: Function | None
    keeps_unmatched: bool

    def join(self, left: Chunks, right: Chunks, unmatched: UnmatchedKeys) -> Iterator[Any]:
        """Yield the joined items, and record in `unmatched` the keys that only one side has."""
        combine = self.combiner or _merge_dicts
        rights = _key_groups(right, self.right_key, "right")
        other = next(rights, None)
        for group in _key_groups(left, self.left_key, "left"):
            while other is not None and other.normal < group.normal:
                unmatched.right.add(other.normal, other.key)
                other = next(rights, None)
            if other is not None and other.normal == group.normal:
                with tempfile.SpooledTemporaryFile(spill.BUFFER_BYTES) as file:
                    matches = _replayable(other.items, file)
                    yield from (combine(item, match) for item in group.items for match in matches())
                other = next(rights, None)
            else:
                unmatched.left.add(group.normal, group.key)
                if self.keeps_unmatched:
                    yield from (combine(item, None) for item in group.items)
        # Reading the right side to its end checks that it is sorted, and so that it hides no match.
        for rest in itertools.chain([other] if other else [], rights):
            unmatched.right.add(rest.normal, rest.key)
        unmatched.is_complete = True


def _key_groups(chunks: Chunks, key_of: Function, side: str) -> Iterator[_KeyGroup]:
    """Group one side's items by key, and raise if they are not sorted."""
    previous = None
    keyed = ((normalize_key(key := key_of(item)), key, item) for item in iter_items(chunks))
    for normal, group in itertools.groupby(keyed, lambda triple: triple[0]):
        triples = iter(group)
        _, key, first = next(triples)
        if previous is not None and normal < previous.normal:
            raise InputError(
                f"the {side} side of the join is not sorted: {key!r:.80} follows "
                f"{previous.key!r:.80}; use group_by on both sides first"
            )
        previous = _KeyGroup(
            normal, key, itertools.chain([first], (item for _, _, item in triples))
        )
        yield previous


def _replayable(items: Iterable[Any], file: IO[bytes]) -> Callable[[], Iterator[Any]]:
    """Store the items in the file, and return a function that iterates over them afresh."""
    count = 0
    for item in items:
        file.write(spill.serialize(item))
        count += 1

    def replay() -> Iterator[Any]:
        file.seek(0)
        return (pickle.load(file) for _ in range(count))

    return replay


def _merge_dicts(left: Any, right: Any) -> dict[Any, Any]:
    if not isinstance(left, dict) or not isinstance(right, dict | None):
        raise InputError("a join merges only dicts; for other items, give it a combiner")
    return {**left, **(right or {})}
