"""Counts that a pipeline's functions keep, which `execute` returns summed over the shards."""

from shardflow._rows.task import current_task

__all__ = ["pipeline"]


class _Counters:
    def update_counter(self, name: str, n: int = 1) -> None:
        """Add to a counter. Counts in a failed attempt, or outside a pipeline, are dropped."""
        if task := current_task():
            with task.lock:
                task.counters[name] += n


pipeline = _Counters()
