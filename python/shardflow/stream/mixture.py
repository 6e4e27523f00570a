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
    """Several datasets that a stream draws from in fixed proportions.

    Pass it to a stream in place of a manifest. Each dataset in it is called a *source*. Every
    global batch holds the sources in proportion to their weights, as nearly as whole rows allow. A
    source that runs out starts again in a new order, and the stream's `repeats` says how often.

    Args:
        weights: A dict from the path of each manifest to its weight, such as `{"web.json": 3,
            "code.json": 1}`. The weights need not add up to 1, and a source with weight 0 is left
            out. For manifests that are already loaded, give a list of `(manifest, weight)` pairs.
        rows: The number of rows in an epoch. By default, an epoch ends when the source that lasts
            longest has been read once.

    Attributes:
        sources: The manifests or paths whose weight is above 0, in the order given.
        shares: The fraction of the rows that each of `sources` supplies. These add up to 1.
        rows: The `rows` argument.

    Raises:
        InputError: A weight is negative or not finite, no weight is above 0, or there are more than
            1,000 sources.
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
