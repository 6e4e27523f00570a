"""Gives a manifest's rows to a training run: as a stream that resumes, or by their numbers.

These terms are used throughout the package:

- A *reader* is one process that iterates: a rank, or one of its DataLoader's workers.
- A *step* is what an iteration yields: one row, or one batch.
- A *global batch* is one step of every rank.
- A *round* is a part of an epoch with fixed settings. Resuming with others starts a new one.

`_mixed` has the usual order of rows, and `_by_shards` that of `shuffle="shards"`.
"""

from shardflow.stream._random_access import Rows
from shardflow.stream._stream import RowStream, TokenStream
from shardflow.stream.mixture import Mixture

__all__ = ["Mixture", "RowStream", "Rows", "TokenStream"]
