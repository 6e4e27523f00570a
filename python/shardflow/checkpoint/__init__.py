"""Records which shards and rows a job has finished, so that the job can resume.

A *mark* says that a shard, or a range of its rows, is done, or that an attempt at it failed. A
*checkpoint* is the set of all the marks of one job.
"""

# `Checkpoint` is the public API, and `operations` has what the commands and the planner call.

from shardflow.checkpoint._checkpoint import Checkpoint

__all__ = ["Checkpoint"]
