"""`Mixture`, several datasets with a weight for each."""

import math
import numbers
from collections.abc import Iterable, Mapping
from fractions import Fraction

from shardflow._arguments import require_count
from shardflow._storage.paths import StrPath
from shardflow.errors import InputError
from shardflow.models import ShardManifest

Dataset = ShardManifest | StrPath
# Each source takes some memory on every rank.
MAX_SOURCES = 1000


class Mixture:
    """Datasets that a stream draws from in fixed proportions. It goes wherever a manifest does.

    Every global batch holds each source in proportion, as nearly as whole rows allow. A source that
    runs out begins again in a new order, and the stream's `repeats` says how often.

    Args:
        weights: The path of each manifest, with its share of the rows. The shares need not add up
            to 1. For manifests that are already loaded, give a list of pairs.
        rows: The rows in an epoch. By default it ends when the last source has been read once.
    """

    def __init__(
        self,
        weights: Mapping[StrPath, float] | Iterable[tuple[Dataset, float]],
        *,
        rows: int | None = None,
    ) -> None:
        pairs = list(weights.items() if isinstance(weights, Mapping) else weights)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError('give each manifest a weight, as in {"web.json": 3, "code.json": 1}')
        for _, weight in pairs:
            if isinstance(weight, bool) or not isinstance(weight, numbers.Real):
                raise TypeError(f"a weight must be a number, not {weight!r:.60}")
            if not 0 <= float(weight) < math.inf:
                raise InputError(f"a weight must be finite and not negative, not {weight}")
        # A source of no weight is not even opened.
        kept = [(dataset, Fraction(str(weight))) for dataset, weight in pairs if weight]
        if not 0 < len(kept) <= MAX_SOURCES:
            raise InputError(f"a mixture needs from 1 to {MAX_SOURCES:,} sources with a weight")
        total = sum((weight for _, weight in kept), Fraction())
        self.sources: list[Dataset] = [dataset for dataset, _ in kept]
        self.shares = [weight / total for _, weight in kept]
        self.rows = None if rows is None else require_count("rows", rows)
