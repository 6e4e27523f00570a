"""The stages after `join` and `sorted_merge_join`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardflow._rows.chunks import Chunks
from shardflow._rows.column_types import SchemaSet
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.inputs import InputShard
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._run.column_watch import note_clash
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.shuffle_stages import AllToAllStage, gather
from shardflow.dataset._run.stages import Stage
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task import ShardInfo, running_task
from shardflow.dataset._run.task_runner import TaskArguments
from shardflow.dataset._shuffle import merge_join_check, spill
from shardflow.dataset._shuffle.join_sides import RightSide
from shardflow.dataset._shuffle.merge_join import MergeJoin, StoredSide, store_side
from shardflow.dataset._shuffle.spill import Partition, Spilled
from shardflow.errors import InputError


class HashJoinStage(AllToAllStage):
    """The right side is spilled first. Its size then decides whether the left side must be too."""

    def __init__(self, op: ops.HashJoinOp, left: Stage, right: Stage, number: int) -> None:
        """`number` tells this join from the job's other watches of columns."""
        # The right side is digested through its stage, and not as a dataset.
        self._join, self._number = replace(op, right=None), number  # type: ignore[arg-type]
        super().__init__(self._join, op.num_output_shards or left.num_shards, left, right)
        left.ends_in_arrow = right.ends_in_arrow = True
        self._broadcast: _BroadcastJoin | None = None

    def opener(self) -> Opener:
        return self._broadcast or functools.partial(_join_partitions, self._number)

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        op, count, (left, right) = self._join, self.num_shards, self.parents
        if not count:
            return []
        send = functools.partial(_send_side, op.right_on, op.how, False, count)
        sent = self._spill(execution, right, "join", send)
        added = RightSide.of(op, [each.summary for each in sent])
        rights = gather(execution, sent, count)
        if count == left.num_shards and sum(each.size for each in rights) <= spill.BUFFER_BYTES:
            arguments = left.arguments(execution)  # This settles its program, if it is a join too.
            paths = list(dict.fromkeys(path for each in rights for path in each.paths))
            self._broadcast = _BroadcastJoin(
                self._number, op.on, added, paths, rights[0].schemas, left.program()
            )
            return [(ShardInfo(n, count), each) for n, each in enumerate(arguments)]
        send = functools.partial(_send_side, op.on, op.how, True, count)
        sent = self._spill(execution, left, "join", send)
        for each in sent:
            added.require_comparable(each.summary.examples)
        return [(added, *pair) for pair in zip(gather(execution, sent, count), rights, strict=True)]

    def shuffle_digest(self, execution: Execution) -> str:
        return super().shuffle_digest(execution) + self.parents[0].shuffle_digest(execution)

    def label(self, index: int) -> str | None:
        return self.parents[0].label(index) if self._broadcast else None


# These import NumPy and pyarrow in the workers only.
def _send_side(
    key: ops.JoinKey, how: str, is_left: bool, num_shards: int, chunks: Chunks, prefix: str
) -> Spilled:
    from shardflow.dataset._shuffle.join_keys import KeyedSide

    side = KeyedSide(key, how, running_task().info.shard_idx, is_left=is_left)
    return side.send(chunks, num_shards, prefix)


def _join_partitions(number: int, shard: tuple[RightSide, Partition, Partition]) -> Chunks:
    from shardflow.dataset._shuffle.hash_join import Matcher

    added, left, right = shard
    observe = functools.partial(note_clash, running_task().sightings, number)
    return Matcher(added, right.schemas, observe).join_partitions(left, right)


@dataclass
class _BroadcastJoin:
    """Runs a shard of the left side, and joins it. A worker loads the right side only once."""

    number: int
    key: ops.JoinKey
    added: RightSide
    right_paths: list[str]
    right_schemas: SchemaSet
    left: Program

    def __call__(self, shard: tuple[ShardInfo, Any]) -> Chunks:
        from shardflow.dataset._shuffle.hash_join import Matcher
        from shardflow.dataset._shuffle.join_keys import KeyedSide

        info, argument = shard
        observe = functools.partial(note_clash, running_task().sightings, self.number)
        side = KeyedSide(self.key, self.added.how, info.shard_idx, is_left=True)
        return Matcher(self.added, self.right_schemas, observe).join_broadcast(
            side, self.left(argument, info), self._lookup, info.total_shards
        )

    @functools.cached_property
    def _lookup(self) -> Any:
        from shardflow.dataset._shuffle.hash_join import load_whole_side

        return load_whole_side(self.right_paths)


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
