"""Joins two shards that are sorted by their keys."""

import collections
import itertools
import operator
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from shardflow._rows.chunks import Chunk, Chunks, iter_items
from shardflow._rows.column_types import (
    NO_SCHEMA,
    SchemaLog,
    SchemaSet,
    common_schema,
    serialize_schema,
)
from shardflow.dataset._plan.ops import Function
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.keys import NormalKey, has_null, key_kind, normalize_key
from shardflow.dataset._shuffle.merge_join_check import send_keys
from shardflow.dataset._shuffle.spill import Spilled, SpillFile
from shardflow.errors import InputError

_first = operator.itemgetter(0)


class KeyedItem(NamedTuple):
    """The key is None if it is null, and so matches nothing."""

    key: NormalKey | None
    item: Any


def key_items(chunks: Chunks, key_of: Function, side: str) -> Iterator[KeyedItem]:
    """Pair one side's items with their keys, and raise if they are not sorted."""
    last_normal, last_key = None, None
    for item in iter_items(chunks):
        normal = normalize_key(key := key_of(item))
        if has_null(normal):
            yield KeyedItem(None, item)
            continue
        if last_normal is not None and normal < last_normal:
            raise InputError(
                f"the {side} side of the join is not sorted: {key!r:.80} follows "
                f"{last_key!r:.80}; use group_by on both sides first"
            )
        last_normal, last_key = normal, key
        yield KeyedItem(normal, item)


class StoredSide(NamedTuple):
    """One shard of one side, on disk."""

    items: SpillFile
    schemas: SchemaSet


def store_side(
    chunks: Chunks, key_of: Function, side: str, shard: int, num_shards: int, prefix: str
) -> Spilled:
    """The first file has the items, and the second their distinct keys."""
    log = SchemaLog()
    keyed = key_items(log.watch(chunks), key_of, side)
    items = spill.write_partitions(((0, (k, spill.serialize(item))) for k, item in keyed), prefix)
    keys = filter(None, (key for key, _ in _entries(items)))
    distinct = (key for key, _ in itertools.groupby(keys))
    return Spilled((items, send_keys(distinct, side, shard, num_shards, prefix)), log.schemas)


def _entries(file: SpillFile) -> Iterator[spill.Entry]:
    return spill.read_partition([file.path] if file.partitions else [], 0)


@dataclass(frozen=True)
class MergeJoin:
    """The arguments of `sorted_merge_join`, without the datasets."""

    left_key: Function
    right_key: Function
    combiner: Function | None
    keeps_unmatched: bool

    def join_stored(self, sides: Sequence[StoredSide]) -> Chunks:
        left, right = (
            (KeyedItem(key, pickle.loads(data)) for key, data in _entries(side.items))
            for side in sides
        )
        yield Chunk(self._join(left, right), None, self._schema(*(s.schemas for s in sides)))

    def join_chunks(self, left: Chunks, right: Chunks) -> Chunks:
        logs = SchemaLog(), SchemaLog()
        joined = self._join(
            key_items(logs[0].watch(left), self.left_key, "left"),
            key_items(logs[1].watch(right), self.right_key, "right"),
        )
        for schemas, items in itertools.groupby(joined, lambda _: [log.schemas for log in logs]):
            yield Chunk(items, None, self._schema(*schemas))

    def _schema(self, left: SchemaSet, right: SchemaSet) -> Any:
        """Return what is known of the joined records' columns."""
        # A user's combiner, or a right side of unknown columns, may replace any value.
        if self.combiner or NO_SCHEMA in right:
            return common_schema(left | right | {NO_SCHEMA})
        known = [schema for schema in map(common_schema, (left, right)) if schema is not None]
        return common_schema(frozenset(map(serialize_schema, known)))

    def _join(self, left: Iterable[KeyedItem], right: Iterable[KeyedItem]) -> Iterator[Any]:
        combine = self.combiner or _merge_dicts
        kinds: tuple[set[str], set[str]] = set(), set()
        left, right = _noting_kinds(left, kinds[0]), _noting_kinds(right, kinds[1])
        rights = itertools.groupby(((key, item) for key, item in right if key), _first)
        other = next(rights, None)
        matched_key = None
        with tempfile.SpooledTemporaryFile(spill.BUFFER_BYTES) as file:
            matches = _replayable([], file)
            for key, item in left:
                while key and other and other[0] <= key:
                    if other[0] == key:
                        matched_key, matches = key, _replayable((x for _, x in other[1]), file)
                    other = next(rights, None)
                if key and key == matched_key:
                    yield from (combine(item, match) for match in matches())
                elif self.keeps_unmatched:
                    yield combine(item, None)
        # Reading the right side to its end checks that it is sorted, and so that it hides no match.
        collections.deque(rights, maxlen=0)
        if all(kinds) and kinds[0].isdisjoint(kinds[1]):
            raise InputError(
                f"the join's keys can never match: their type is {min(kinds[0])} on the left, and "
                f"{min(kinds[1])} on the right; give them one type with `map`"
            )


def _noting_kinds(keyed: Iterable[KeyedItem], kinds: set[str]) -> Iterator[KeyedItem]:
    for each in keyed:
        if each.key:
            kinds.add(key_kind(each.key))
        yield each


def _replayable(items: Iterable[Any], file: IO[bytes]) -> Callable[[], Iterator[Any]]:
    """Store the items in the file, and return a function that iterates over them afresh."""
    file.seek(0)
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
