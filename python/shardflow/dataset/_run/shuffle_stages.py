"""The stages in which each shard may depend on every shard of the stage before."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, is_batch, iter_items
from shardflow._rows.column_types import union
from shardflow._storage.registry import store_for
from shardflow.dataset._plan import ops
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.kept_spills import Spiller
from shardflow.dataset._run.stages import Stage
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task import running_task
from shardflow.dataset._run.task_runner import Sink, TaskArguments
from shardflow.dataset._shuffle import keyed, reshard, spill
from shardflow.dataset._shuffle.spill import Partition, Spilled


class AllToAllStage(Stage):
    def __init__(self, op: ops.Op, num_shards: int, *parents: Stage) -> None:
        super().__init__(repr(op), num_shards, parents)
        self._op = op
        # Those of the parents' spill files, once they are written.
        self._checksums: list[int] = []

    def shuffle_digest(self, execution: Execution) -> str:
        self.arguments(execution)
        return digest(self._checksums)

    def input_provenances(self, execution: Execution) -> list[str]:
        inputs = [parent.provenances(execution) for parent in self.parents]
        combined = execution.digest(inputs, self._op, self.num_shards)
        return [digest(combined, index) for index in range(self.num_shards)]

    def _spill(
        self, execution: Execution, parent: Stage, title: str, spiller: Spiller
    ) -> list[Spilled]:
        sent = parent.spill(execution, title, spiller)
        self._checksums += [file.checksum for each in sent for file in each.files]
        return sent


class ReshardStage(AllToAllStage):
    def __init__(self, op: ops.ReshardOp, parent: Stage) -> None:
        super().__init__(op, op.num_shards, parent)
        parent.ends_in_arrow = True

    def opener(self) -> Opener:
        return reshard.read_spill

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        sent = self._spill(execution, self.parents[0], "reshard", reshard.write_spill)
        return reshard.split_evenly(sent, self.num_shards)


class KeyedStage(AllToAllStage):
    """The stage after `group_by` or `deduplicate`."""

    def __init__(self, op: ops.GroupByOp | ops.DeduplicateOp, parent: Stage) -> None:
        super().__init__(op, op.num_output_shards or parent.num_shards, parent)
        self._shuffle = (
            keyed.GroupByShuffle(op, self.num_shards)
            if isinstance(op, ops.GroupByOp)
            else keyed.DeduplicateShuffle(op, self.num_shards)
        )

    def opener(self) -> Opener:
        return self._shuffle.receive

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        send = functools.partial(_send_by_key, self._shuffle)
        sent = self._spill(execution, self.parents[0], "shuffle", send)
        return gather(execution, sent, self.num_shards)


def _send_by_key(
    shuffle: keyed.GroupByShuffle | keyed.DeduplicateShuffle, chunks: Chunks, prefix: str
) -> Spilled:
    return shuffle.send(chunks, prefix, running_task().info.shard_idx)


class RandomOrderStage(AllToAllStage):
    """The stage after `shuffle`."""

    def __init__(self, op: ops.ShuffleOp, parent: Stage) -> None:
        super().__init__(op, op.num_output_shards or parent.num_shards, parent)
        self._seed, parent.ends_in_arrow = op.seed, True

    def opener(self) -> Opener:
        return _receive_at_random

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        send = functools.partial(_send_at_random, self._seed, self.num_shards)
        sent = self._spill(execution, self.parents[0], "shuffle", send)
        return gather(execution, sent, self.num_shards)


# These two import NumPy and pyarrow in the workers only.
def _send_at_random(seed: int, num_shards: int, chunks: Chunks, prefix: str) -> Spilled:
    from shardflow.dataset._shuffle.random_order import send

    return send(chunks, seed, running_task().info.shard_idx, num_shards, prefix)


def _receive_at_random(partition: Partition) -> Chunks:
    from shardflow.dataset._shuffle.random_order import receive

    return receive(partition)


def gather(execution: Execution, sent: list[Spilled], count: int) -> list[Partition]:
    """Return the partitions of each task's last file."""
    files, folder = [each.files[-1] for each in sent], execution.scratch_folder()
    if groups := spill.plan_merges(files):
        tasks = [
            TaskArguments(n, paths, os.path.join(folder, "")) for n, paths in enumerate(groups)
        ]
        work = StageWork(Program(_open_list), len(groups))
        merged = execution.run("merge", work, _merge, tasks)
        files = [merged[index] for index in range(len(groups))]
        # Files outside the scratch folder are being kept for a later run.
        for path in (path for paths in groups for path in paths if path.startswith(folder)):
            store_for(path).remove(path)
    return spill.gather_partitions(files, count, folder, union(each.schemas for each in sent))


def _open_list(items: list[Any]) -> Chunks:
    yield Chunk(items)


def _merge(paths: Chunks, prefix: str) -> spill.SpillFile:
    return spill.merge_files(iter_items(paths), prefix)


class ReduceStage(AllToAllStage):
    """The stage after `reduce` or `count`. It has one shard, which combines the parent's values."""

    def __init__(self, op: ops.ReduceOp | ops.CountOp, parent: Stage) -> None:
        super().__init__(op, 1, parent)
        self._sink: Sink = _count
        self._combine: ops.Function = sum
        if isinstance(op, ops.ReduceOp):
            self._sink = functools.partial(_reduce_shard, op.local_reducer)
            self._combine = op.global_reducer

    def opener(self) -> Opener:
        return functools.partial(_reduce_values, self._combine)

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return [self.parents[0].run_all(execution, "reduce", self._sink)]


def _count(chunks: Chunks, _: None) -> int:
    return sum(c.rows.num_rows if is_batch(c.rows) else sum(1 for _ in c.rows) for c in chunks)


def _reduce_shard(reducer: ops.Function, chunks: Chunks, _: None) -> Any:
    return reducer(iter_items(chunks))


def _reduce_values(reducer: ops.Function, values: list[Any]) -> Chunks:
    yield Chunk([reducer(iter(values))])
