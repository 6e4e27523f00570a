"""Which shards a job has finished."""

from shardflow.checkpoint._checkpoint import Checkpoint

__all__ = ["Checkpoint"]
