"""Counters for a pipeline's functions. `execute` returns each one summed over the shards."""

from shardflow._rows.task import update_counter

__all__ = ["pipeline"]


class _PipelineCounters:
    def update_counter(self, name: str, n: int = 1) -> None:
        """Add to a counter. Counts in a failed attempt, or outside a pipeline, are dropped."""
        update_counter(name, n)


pipeline = _PipelineCounters()
