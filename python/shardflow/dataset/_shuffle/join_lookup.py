"""Finds the rows of a block by their keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardflow._rows.arrays import flat
from shardflow.dataset._shuffle.blocks import Block

# Bounds the pairs of row numbers that exist at one time.
_PAIRS_PER_STEP = 1 << 16


class Lookup:
    """Searches the distinct keys in the order of their hashes.

    Arrow's `index_in` would do, but it builds its table anew in every call.
    """

    def __init__(self, block: Block) -> None:
        self.block = block.take(block.hashes.argsort(kind="stable"))
        # The codes are given in order of appearance, and so in the order of the hashes.
        encoded = self.block.keys.dictionary_encode()
        codes = flat.to_numpy(encoded.indices)
        self._keys, self._rows = encoded.dictionary, codes.argsort(kind="stable")
        # The last entries are for a key that is not there.
        self._counts = np.bincount(codes, minlength=len(self._keys) + 1)
        self._starts = self._counts.cumsum() - self._counts
        self._hashes = self.block.hashes[self._rows[self._starts[:-1]]]

    def find(self, other: Block) -> tuple[Any, Any]:
        """Return where each of another block's rows has its matches, and how many there are."""
        absent = len(self._keys)
        codes, rows = np.full(len(other), absent), np.arange(len(other))
        candidates = self._hashes.searchsorted(other.hashes)
        # Different keys may share a hash, so each round tries the next key for the rows left over.
        while len(rows):
            same_hash = self._hashes.take(candidates, mode="clip") == other.hashes[rows]
            is_open = same_hash & (candidates < absent)
            rows, candidates = rows[is_open], candidates[is_open]
            ours, theirs = flat.from_numpy(candidates), flat.from_numpy(rows)
            is_same = pc.equal(self._keys.take(ours), other.keys.take(theirs))
            matched = flat.to_numpy(pc.indices_nonzero(is_same))
            codes[rows[matched]] = candidates[matched]
            rows, candidates = np.delete(rows, matched), np.delete(candidates, matched) + 1
        return self._starts[codes], self._counts[codes]

    def pairs(self, starts: Any, counts: Any) -> Iterator[tuple[Any, Any]]:
        """Given what `find` returned, yield the matching row numbers of that block and of this."""
        ends = counts.cumsum()
        for first in range(0, int(ends[-1]), _PAIRS_PER_STEP):
            numbers = np.arange(first, min(first + _PAIRS_PER_STEP, ends[-1]))
            others = ends.searchsorted(numbers, "right")
            yield others, self._rows[starts[others] + numbers - (ends[others] - counts[others])]
