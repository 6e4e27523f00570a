"""Joins two shards that are sorted by their keys."""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from shardflow.dataset import _spill
from shardflow.dataset._chunks import Chunk, Chunks, all_items
from shardflow.dataset._keys import Ordered, ordered
from shardflow.dataset._ops import Function
from shardflow.dataset._steps import Program
from shardflow.errors import InputError

Groups = Iterator[tuple[Ordered, Iterator[Any]]]


@dataclass(frozen=True)
class Joining:
    left: Program
    right: Program
    left_key: Function
    right_key: Function
    combiner: Function | None
    keeps_unmatched: bool

    def __call__(self, arguments: tuple[Any, Any]) -> Chunks:
        lefts = _groups(self.left(arguments[0]), self.left_key, "left")
        yield Chunk(self._joined(lefts, _groups(self.right(arguments[1]), self.right_key, "right")))

    def _joined(self, lefts: Groups, rights: Groups) -> Iterator[Any]:
        combine = self.combiner or _merged
        right = next(rights, None)
        for key, group in lefts:
            while right is not None and right[0] < key:
                right = next(rights, None)
            if right is not None and right[0] == key:
                with tempfile.SpooledTemporaryFile(_spill.BUDGET) as file:
                    matches = _kept(right[1], file)
                    yield from (combine(item, match) for item in group for match in matches())
            elif self.keeps_unmatched:
                yield from (combine(item, None) for item in group)
        # A match may lie further on if the rest is not sorted.
        for _ in rights:
            pass


def _groups(chunks: Chunks, key_of: Function, side: str) -> Groups:
    before = None
    keyed = ((ordered(key := key_of(item)), key, item) for item in all_items(chunks))
    for form, group in itertools.groupby(keyed, lambda triple: triple[0]):
        triples = iter(group)
        _, key, first = next(triples)
        if before is not None and form < before[0]:
            raise InputError(
                f"the {side} side of the join is not sorted: {key!r:.80} follows "
                f"{before[1]!r:.80}; use group_by on both sides first"
            )
        before = (form, key)
        yield form, itertools.chain([first], (triple[2] for triple in triples))


def _kept(group: Iterable[Any], file: IO[bytes]) -> Callable[[], Iterator[Any]]:
    """Return a way to go through one key's items again and again, however many they are."""
    count = sum(bool(file.write(_spill.pack(item))) for item in group)

    def again() -> Iterator[Any]:
        file.seek(0)
        return (pickle.load(file) for _ in range(count))

    return again


def _merged(left: Any, right: Any) -> dict[Any, Any]:
    if not isinstance(left, dict) or not isinstance(right, dict | None):
        raise InputError("a join merges only dicts; for other items, give it a combiner")
    return {**left, **(right or {})}
