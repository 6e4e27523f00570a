"""Notices when a join's two sides keep equal keys in different shards, so that they never meet."""

import zlib
from typing import Any

from shardflow.dataset._shuffle.keys import Ordered, identity

_SAMPLE = 256
_MOST_REMEMBERED = 500_000


class UnmatchedKeys:
    """The keys of one side of one shard that had no match: those with the smallest hashes.

    Every shard prefers the same keys, so a key that strays on both sides is likely to be in both
    samples.
    """

    def __init__(self, join: int, is_left: bool) -> None:
        self.join, self.is_left = join, is_left
        self.keys: dict[tuple[int, bytes], str] = {}
        self._bound = 1 << 32

    def add(self, form: Ordered, key: Any) -> None:
        name = identity(form)
        if (rank := zlib.crc32(name)) <= self._bound:
            self.keys[rank, name] = f"{key!r:.80}"
            if len(self.keys) >= 2 * _SAMPLE:
                self.keys = dict(sorted(self.keys.items())[:_SAMPLE])
                self._bound = max(self.keys)[0]


class StrayFinder:
    def __init__(self) -> None:
        self._shards: dict[tuple[int, bool, bytes], int] = {}
        self._reported: set[int] = set()

    def warnings(self, shard: int, samples: list[UnmatchedKeys]) -> list[str]:
        found = []
        for sample in samples:
            for (_, name), key in sample.keys.items():
                other = self._shards.get((sample.join, not sample.is_left, name))
                if other is not None and sample.join not in self._reported:
                    self._reported.add(sample.join)
                    left, right = (shard, other) if sample.is_left else (other, shard)
                    found.append(
                        f"the join has missed matches: {key} is in shard {left} on the left and "
                        f"shard {right} on the right; group_by the join's key on both sides"
                    )
                if len(self._shards) < _MOST_REMEMBERED:
                    self._shards[sample.join, sample.is_left, name] = shard
        return found
