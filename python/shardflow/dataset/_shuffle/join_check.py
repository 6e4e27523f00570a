"""Warns when the two sides of a join have an equal key in different shards, so it is not matched.

Each task samples the keys that it could not match, and the driver looks for a key that one shard
reports on the left and another on the right.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any

from shardflow.dataset._shuffle.keys import NormalKey, key_id

# A task sends the driver at most twice this many keys for each side.
_SAMPLE_SIZE = 256
# Bounds the keys that the driver holds.
_MAX_REMEMBERED_KEYS = 500_000


class KeySample:
    """Keeps the keys with the smallest hashes, so that every shard prefers the same ones."""

    def __init__(self) -> None:
        # The text to show for each key, by its hash and id.
        self.keys: dict[tuple[int, bytes], str] = {}
        self._max_hash = 1 << 32

    def add(self, normal: NormalKey, key: Any) -> None:
        identifier = key_id(normal)
        if (key_hash := zlib.crc32(identifier)) <= self._max_hash:
            self.keys[key_hash, identifier] = f"{key!r:.80}"
            if len(self.keys) >= 2 * _SAMPLE_SIZE:
                self.keys = dict(sorted(self.keys.items())[:_SAMPLE_SIZE])
                self._max_hash = max(self.keys)[0]


@dataclass
class UnmatchedKeys:
    """Samples of the keys that had no match in one shard of one join."""

    # Tells the join from the job's other joins.
    join_id: int
    left: KeySample = field(default_factory=KeySample)
    right: KeySample = field(default_factory=KeySample)
    # False if a later step stopped reading the join before its end.
    is_complete: bool = False


class MissedMatchDetector:
    """Compares the samples in the driver, and gives at most one warning for each join."""

    def __init__(self) -> None:
        # The shard that reported each key, by the join, whether on the left, and the key's id.
        self._shard_of: dict[tuple[int, bool, bytes], int] = {}
        self._reported_joins: set[int] = set()

    def check(self, shard: int, joins: list[UnmatchedKeys]) -> list[str]:
        """Take in one shard's samples, and return any new warnings."""
        messages = []
        for unmatched in (each for each in joins if each.is_complete):
            messages += self._check_side(shard, unmatched.join_id, unmatched.left, is_left=True)
            messages += self._check_side(shard, unmatched.join_id, unmatched.right, is_left=False)
        return messages

    def _check_side(self, shard: int, join: int, sample: KeySample, *, is_left: bool) -> list[str]:
        messages = []
        for (_, identifier), key in sample.keys.items():
            other = self._shard_of.get((join, not is_left, identifier))
            if other is not None and join not in self._reported_joins:
                self._reported_joins.add(join)
                left, right = (shard, other) if is_left else (other, shard)
                messages.append(
                    f"the join has missed matches: {key} is in shard {left} on the left and "
                    f"shard {right} on the right; group_by the join's key on both sides"
                )
            if len(self._shard_of) < _MAX_REMEMBERED_KEYS:
                self._shard_of[join, is_left, identifier] = shard
        return messages
