"""Checkpoints, which record the shards and rows that a job has finished.

A *mark* is one such record. `Checkpoint` is the public API, and `operations` has what the commands
and the planner call.
"""

from shardflow.checkpoint._checkpoint import Checkpoint

__all__ = ["Checkpoint"]
