"""Gives the rows of a manifest to a training run, as a resumable stream or by row number.

A *rank* is one process of a distributed run, and the *world size* is the number of ranks. A *step*
is what one turn of the loop receives: a row, or a batch of rows. A *global batch* is one step of
all the ranks together. An *epoch* is one pass over the data.
"""

# The code in this package uses two more terms:
#
# - A *reader* is one process that iterates: a rank, or one of its DataLoader's workers.
# - A *round* is a part of an epoch with fixed settings. Resuming with others starts a new one.
#
# `_mixed` has the usual order of rows, and `_by_shards` that of `shuffle="shards"`.

from shardflow.stream._random_access import Rows
from shardflow.stream._stream import RowStream, TokenStream
from shardflow.stream.mixture import Mixture

__all__ = ["Mixture", "RowStream", "Rows", "TokenStream"]
