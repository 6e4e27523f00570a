"""Counters that a pipeline's functions can add to, such as the number of rows dropped.

`Context.execute` returns the total of each counter over all the shards, in `counters`.
"""

from shardflow._rows.task import update_counter

__all__ = ["pipeline"]


class _PipelineCounters:
    def update_counter(self, name: str, n: int = 1) -> None:
        """Add `n` to the counter with this name."""
        update_counter(name, n)


pipeline = _PipelineCounters()
"""The counters of the pipeline that is running.

Call `pipeline.update_counter(name, n)` to add `n`, by default 1, to the counter with that name. If
a shard is retried, only its successful attempt counts. Outside a pipeline, the call does nothing.
"""
