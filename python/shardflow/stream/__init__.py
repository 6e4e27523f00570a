"""Streams a manifest's rows to the ranks of a training run, and resumes on any number of ranks.

These terms are used throughout the package:

- A *reader* is one process that iterates: a rank, or one of its DataLoader's workers.
- A *step* is what an iteration yields: one row, or one batch.
- A *round* is a part of an epoch with fixed settings. Resuming with others starts a new one.
- A round lays its rows end to end, and a row's *position* is its number in that order.
- A rank's range of positions is cut into *segments*, one for each worker.
- A segment is shuffled in fixed *windows*, so a count of rows says exactly which were yielded.

A saved state therefore holds only counts, and `_schedule` works out the rows from them.
"""

from shardflow.stream._stream import RowStream

__all__ = ["RowStream"]
