"""A lazy pipeline from raw files to normalised shards and their manifest."""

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
