"""The stages after `join` and `sorted_merge_join`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardflow._rows.chunks import Chunks
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.inputs import InputShard
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.shuffle_stages import AllToAllStage, gather
from shardflow.dataset._run.stages import Stage
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task import ShardInfo, running_task
from shardflow.dataset._run.task_runner import TaskArguments
from shardflow.dataset._shuffle import merge_join_check
from shardflow.dataset._shuffle.join_layout import JoinLayout, plan_layout
from shardflow.dataset._shuffle.merge_join import MergeJoin, StoredSide, store_side
from shardflow.dataset._shuffle.spill import Partition, Spilled
from shardflow.errors import InputError


class HashJoinStage(AllToAllStage):
    def __init__(self, op: ops.HashJoinOp, left: Stage, right: Stage) -> None:
        # The right side is digested through its stage, and not as a dataset.
        self._join = replace(op, right=None)  # type: ignore[arg-type]
        super().__init__(self._join, op.num_output_shards or left.num_shards, left, right)
        left.ends_in_arrow = right.ends_in_arrow = True

    def opener(self) -> Opener:
        return _receive_sides

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        op, count = self._join, self.num_shards
        if not count:
            return []
        senders = (
            functools.partial(_send_side, op.on, count, keeps_nulls=op.how != "inner"),
            functools.partial(_send_side, op.right_on, count, keeps_rows=op.how != "anti"),
        )
        left, right = (
            self._spill(execution, side, "join", send)
            for side, send in zip(self.parents, senders, strict=True)
        )
        layout = plan_layout(op, [s.summary for s in left], [s.summary for s in right])
        pairs = zip(gather(execution, left, count), gather(execution, right, count), strict=True)
        return [(layout, *pair) for pair in pairs]


# These two import NumPy and pyarrow in the workers only.
def _send_side(
    key: ops.JoinKey,
    num_shards: int,
    chunks: Chunks,
    prefix: str,
    *,
    keeps_rows: bool = True,
    keeps_nulls: bool = False,
) -> Spilled:
    from shardflow.dataset._shuffle.hash_join import Sender

    shard = running_task().info.shard_idx
    sender = Sender(key, shard, keeps_rows=keeps_rows, keeps_nulls=keeps_nulls)
    return sender.send(chunks, num_shards, prefix)


def _receive_sides(shard: tuple[JoinLayout, Partition, Partition]) -> Chunks:
    from shardflow.dataset._shuffle.hash_join import Receiver

    return Receiver(*shard).receive()


class MergeJoinStage(Stage):
    """A single shard runs the steps of both sides itself.

    With more, both sides are stored first, so that their keys are known to line up before any item
    is given or written.
    """

    def __init__(self, op: ops.JoinOp, left: Stage, right: Stage) -> None:
        if left.num_shards != right.num_shards:
            raise InputError(
                f"sorted_merge_join needs as many shards on each side, not {left.num_shards} and "
                f"{right.num_shards}; use `join`, or give both sides' group_by the same "
                "num_output_shards"
            )
        super().__init__(f"JoinOp(how={op.how!r})", left.num_shards, [left, right])
        self._join = MergeJoin(op.left_key, op.right_key, op.combiner, op.how == "left")

    def opener(self) -> Opener:
        if self.num_shards == 1:
            programs = [side.program() for side in self.parents]
            return functools.partial(_join_directly, self._join, programs)
        return self._join.join_stored

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        if self.num_shards == 1:
            return [[side.arguments(execution)[0] for side in self.parents]]
        keys = (self._join.left_key, self._join.right_key)
        left, right = (
            side.spill(execution, "join", functools.partial(_store_side, key, name))
            for side, key, name in zip(self.parents, keys, ("left", "right"), strict=True)
        )
        partitions = gather(execution, left + right, self.num_shards)
        work = StageWork(Program(merge_join_check.receive_keys), self.num_shards)
        tasks = [TaskArguments(each.number, each, None) for each in partitions]
        missed = execution.run("check join", work, merge_join_check.find_missed_match, tasks)
        if message := next(filter(None, map(missed.get, sorted(missed))), None):
            raise InputError(message)
        pairs = zip(left, right, strict=True)
        return [[StoredSide(side.files[0], side.schemas) for side in pair] for pair in pairs]

    def input_provenances(self, execution: Execution) -> list[str]:
        join = execution.digest(self._join)
        pairs = zip(*(side.provenances(execution) for side in self.parents), strict=True)
        return [digest(left, right, join) for left, right in pairs]

    def shuffle_digest(self, execution: Execution) -> str:
        return "".join(side.shuffle_digest(execution) for side in self.parents)

    def source(self, index: int) -> InputShard | None:
        return self.parents[0].source(index)


def _store_side(key: ops.Function, side: str, chunks: Chunks, prefix: str) -> Spilled:
    info = running_task().info
    return store_side(chunks, key, side, info.shard_idx, info.total_shards, prefix)


def _join_directly(join: MergeJoin, sides: list[Program], arguments: list[Any]) -> Chunks:
    only = ShardInfo(0, 1)
    return join.join_chunks(sides[0](arguments[0], only), sides[1](arguments[1], only))
