"""Pipelines that read files, transform their rows, and write new shards with a manifest.

A `Dataset` describes the steps, and a `Context` runs them on worker processes.

In a pipeline, an *item* is any value that can be pickled, such as a path or a row. The rows of a
file, also called *records*, are usually dicts. A *shard* is a group of items that one worker
processes in order, and that a write turns into one file.
"""

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names

if TYPE_CHECKING:
    from shardflow._rows.expr.nodes import col, lit
    from shardflow.dataset._context import Context, ExecutionResult, ZephyrContext
    from shardflow.dataset._dataset import Dataset
    from shardflow.dataset._plan.glob import FileEntry, resolve_glob
    from shardflow.dataset._plan.ops import (
        ConcatOp,
        CountOp,
        DeduplicateOp,
        FilterOp,
        FlatMapOp,
        GroupByOp,
        HashJoinOp,
        JoinOp,
        LoadFileOp,
        MapBatchesOp,
        MapOp,
        MapShardOp,
        ReduceOp,
        ReshardOp,
        SelectOp,
        ShuffleOp,
        TakePerShardOp,
        WindowByOp,
        WindowOp,
        WriteOp,
    )
    from shardflow.dataset._plan.sources import GlobSource
    from shardflow.dataset._run.task import ShardInfo, worker_context
    from shardflow.dataset.readers import InputFileSpec
else:
    __getattr__, __dir__ = lazy_names(
        globals(),
        *("expr", "counters", "readers", "writers", "_plan.ops", "_plan.sources"),
        *("_dataset", "_run.task", "_plan.glob", "_context"),
    )

__all__ = [
    "ConcatOp",
    "Context",
    "CountOp",
    "Dataset",
    "DeduplicateOp",
    "ExecutionResult",
    "FileEntry",
    "FilterOp",
    "FlatMapOp",
    "GlobSource",
    "GroupByOp",
    "HashJoinOp",
    "InputFileSpec",
    "JoinOp",
    "LoadFileOp",
    "MapBatchesOp",
    "MapOp",
    "MapShardOp",
    "ReduceOp",
    "ReshardOp",
    "SelectOp",
    "ShardInfo",
    "ShuffleOp",
    "TakePerShardOp",
    "WindowByOp",
    "WindowOp",
    "WriteOp",
    "ZephyrContext",
    "col",
    "lit",
    "resolve_glob",
    "worker_context",
]
