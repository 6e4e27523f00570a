"""Where tasks run. Private to shardflow."""

from shardflow.executors._running import Executor, GaveUp, executor_named, run_all

__all__ = ["Executor", "GaveUp", "executor_named", "run_all"]
