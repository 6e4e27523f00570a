"""Streams a manifest's rows to the ranks of a training run."""

from shardflow.stream._stream import RowStream

__all__ = ["RowStream"]
