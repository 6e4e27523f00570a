"""Joins two shards that are sorted by their keys."""

import collections
import itertools
import operator
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from shardflow._rows.chunks import Chunks, iter_items
from shardflow.dataset._plan.ops import Function
from shardflow.dataset._shuffle import spill
from shardflow.dataset._shuffle.join_check import send_keys
from shardflow.dataset._shuffle.keys import NormalKey, has_null, normalize_key
from shardflow.dataset._shuffle.spill import PartitionedFile
from shardflow.errors import InputError

_first = operator.itemgetter(0)


class KeyedItem(NamedTuple):
    """The key is None if it is null, and so matches nothing."""

    key: NormalKey | None
    item: Any


class StoredSide(NamedTuple):
    """One shard of one side, on disk."""

    items: PartitionedFile
    keys: PartitionedFile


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


def store_side(
    keyed: Iterable[KeyedItem], side: str, shard: int, num_shards: int, folder: str
) -> StoredSide:
    entries = ((0, (key, spill.serialize(item))) for key, item in keyed)
    items = spill.write_partitions(entries, folder)
    keys = filter(None, (key for key, _ in _entries(items)))
    distinct = (key for key, _ in itertools.groupby(keys))
    return StoredSide(items, send_keys(distinct, side, shard, num_shards, folder))


def load_side(items: PartitionedFile) -> Iterator[KeyedItem]:
    return (KeyedItem(key, pickle.loads(data)) for key, data in _entries(items))


def _entries(file: PartitionedFile) -> Iterator[spill.Entry]:
    return spill.read_partition([file.path] if file.partitions else [], 0)


@dataclass(frozen=True)
class MergeJoin:
    """The arguments of `sorted_merge_join`, without the datasets."""

    left_key: Function
    right_key: Function
    combiner: Function | None
    keeps_unmatched: bool

    def join(self, left: Iterable[KeyedItem], right: Iterable[KeyedItem]) -> Iterator[Any]:
        combine = self.combiner or _merge_dicts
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
