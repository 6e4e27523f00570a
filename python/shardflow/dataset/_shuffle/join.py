"""Joins two shards that are sorted by their keys."""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from shardflow._rows.chunks import Chunk, Chunks, iter_items
from shardflow._rows.task import current_task
from shardflow.dataset._plan.ops import Function
from shardflow.dataset._run.steps import Program
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.join_check import UnmatchedKeys
from shardflow.dataset._shuffle.keys import Ordered, ordered
from shardflow.errors import InputError

# Each key's form, the key, and its items.
Groups = Iterator[tuple[Ordered, Any, Iterator[Any]]]


@dataclass(frozen=True)
class Joining:
    left: Program
    right: Program
    left_key: Function
    right_key: Function
    combiner: Function | None
    keeps_unmatched: bool
    # Tells it from the job's other joins.
    number: int

    def __call__(self, arguments: tuple[Any, Any]) -> Chunks:
        lefts = _groups(self.left(arguments[0]), self.left_key, "left")
        yield Chunk(self._joined(lefts, _groups(self.right(arguments[1]), self.right_key, "right")))

    def _joined(self, lefts: Groups, rights: Groups) -> Iterator[Any]:
        combine = self.combiner or _merged
        strays = [UnmatchedKeys(self.number, is_left) for is_left in (True, False)]
        right = next(rights, None)
        for form, key, group in lefts:
            while right is not None and right[0] < form:
                strays[1].add(*right[:2])
                right = next(rights, None)
            if right is not None and right[0] == form:
                with tempfile.SpooledTemporaryFile(spill.BUDGET) as file:
                    matches = _kept(right[2], file)
                    yield from (combine(item, match) for item in group for match in matches())
                right = next(rights, None)
                continue
            strays[0].add(form, key)
            if self.keeps_unmatched:
                yield from (combine(item, None) for item in group)
        # Going on to the end also shows that the rest is sorted, and so hides no match.
        for form, key, _ in itertools.chain([right] if right else [], rights):
            strays[1].add(form, key)
        if task := current_task():
            task.strays += strays


def _groups(chunks: Chunks, key_of: Function, side: str) -> Groups:
    before = None
    keyed = ((ordered(key := key_of(item)), key, item) for item in iter_items(chunks))
    for form, group in itertools.groupby(keyed, lambda triple: triple[0]):
        triples = iter(group)
        _, key, first = next(triples)
        if before is not None and form < before[0]:
            raise InputError(
                f"the {side} side of the join is not sorted: {key!r:.80} follows "
                f"{before[1]!r:.80}; use group_by on both sides first"
            )
        before = (form, key)
        yield form, key, itertools.chain([first], (triple[2] for triple in triples))


def _kept(group: Iterable[Any], file: IO[bytes]) -> Callable[[], Iterator[Any]]:
    """Return a way to go through one key's items again and again, however many they are."""
    count = sum(bool(file.write(spill.pack(item))) for item in group)

    def again() -> Iterator[Any]:
        file.seek(0)
        return (pickle.load(file) for _ in range(count))

    return again


def _merged(left: Any, right: Any) -> dict[Any, Any]:
    if not isinstance(left, dict) or not isinstance(right, dict | None):
        raise InputError("a join merges only dicts; for other items, give it a combiner")
    return {**left, **(right or {})}
