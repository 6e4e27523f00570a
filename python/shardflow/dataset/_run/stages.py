"""A stage is a set of shards, and the steps that run on each of them in one pass.

Stages are run from the last one backwards. To get the arguments for its own tasks, a stage runs its
parent with a sink of its choice. So a stage whose results nothing needs is never run.
"""

import functools
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, is_batch, iter_items
from shardflow._storage.registry import store_for
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.listing import SourceListing
from shardflow.dataset._plan.optimiser import optimised
from shardflow.dataset._plan.output_patterns import stem_of
from shardflow.dataset._plan.used_columns import UsedColumns
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run.column_check import require_columns
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task import running_task
from shardflow.dataset._run.task_runner import Sink, TaskArguments
from shardflow.dataset._shuffle import join_check, keyed, reshard, spill
from shardflow.dataset._shuffle.join import MergeJoin, StoredSide, key_items, load_side, store_side
from shardflow.errors import InputError


class Stage(ABC):
    """A subclass says where the shards come from. The compiler appends the steps."""

    def __init__(
        self, title: str, num_shards: int, opener: Opener, parents: Sequence["Stage"] = ()
    ) -> None:
        self.title, self.num_shards, self.opener, self.parents = title, num_shards, opener, parents
        self.steps: list[ops.Op] = []
        # Set by the next stage, if its sink takes Arrow batches as they are.
        self.ends_in_arrow = False
        self._arguments: Sequence[Any] | None = None

    @abstractmethod
    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        """Return the opener's argument for each shard, running earlier stages if need be."""

    @abstractmethod
    def input_provenances(self, execution: Execution) -> list[str]:
        """Return the provenance of each shard as the opener gives it, before the steps."""

    def arguments(self, execution: Execution) -> Sequence[Any]:
        """Return the opener's arguments, running earlier stages only the first time."""
        if self._arguments is None:
            self._arguments = self.opener_arguments(execution)
        return self._arguments

    def shuffle_digest(self, execution: Execution) -> str:
        """Run the shuffles that deal out this stage's items, and digest what they dealt.

        The same inputs and steps may deal other items, if a step uses chance. The result is empty
        if there is no such shuffle.
        """
        return ""

    def origin(self, execution: Execution, index: int) -> Origin | None:
        """Return the one input that a shard comes from, or None if it may come from several."""
        return None

    def label(self, index: int) -> str | None:
        """Describe a shard for an error message."""
        return None

    def stem(self, index: int) -> str | None:
        """Return what `{stem}` stands for in a shard's output path, if anything."""
        return None

    def shard_size(self, index: int) -> int:
        """Return the size of a shard's input in bytes, or 0 if it is not known."""
        return 0

    def program(self) -> Program:
        return Program(self.opener, optimised(self.steps, self.ends_in_arrow))

    def work(self) -> StageWork:
        return StageWork(self.program(), self.num_shards, self.label)

    def provenances(self, execution: Execution) -> list[str]:
        """Return the provenance of each shard after the steps."""
        steps = execution.digest(self.steps, execution.shared_digest)
        # Only `map_shard` can see a shard's index, so without it a renumbered shard is the same.
        sees_index = any(isinstance(step, ops.MapShardOp) for step in self.steps)
        return [
            digest(provenance, steps, sees_index and (index, self.num_shards))
            for index, provenance in enumerate(self.input_provenances(execution))
        ]

    def run_shards(
        self, execution: Execution, title: str, sink: Sink, sink_arguments: dict[int, Any]
    ) -> dict[int, Any]:
        """Run the shards that have an argument for the sink, the largest first."""
        arguments = self.arguments(execution) if sink_arguments else []
        order = sorted(sink_arguments, key=self.shard_size, reverse=True)
        tasks = [TaskArguments(index, arguments[index], sink_arguments[index]) for index in order]
        return execution.run(title, self.work(), sink, tasks)

    def run_all(
        self, execution: Execution, title: str, sink: Sink, sink_argument: Any = None
    ) -> list[Any]:
        """Run every shard, and return the sink's values in the order of the shards."""
        shards = range(self.num_shards)
        values = self.run_shards(execution, title, sink, dict.fromkeys(shards, sink_argument))
        return [values[index] for index in shards]

    def collect(self, execution: Execution) -> list[Any]:
        """Run this as the last stage, and return its items."""
        return [item for shard in self.run_all(execution, "collect", _collect) for item in shard]

    def walk(self) -> Iterator["Stage"]:
        """Yield all the stages that this one depends on, and then itself."""
        for parent in self.parents:
            yield from parent.walk()
        yield self


def _collect(chunks: Chunks, _: None) -> list[Any]:
    return list(iter_items(chunks))


class SourceStage(Stage):
    """A stage with no parent, which reads the inputs of a listing."""

    # True if it is certain that no step opens a file that the listing lacks.
    lists_all_inputs = False

    def __init__(self, listing: SourceListing, num_shards: int, opener: Opener) -> None:
        super().__init__(listing.title, num_shards, opener)
        self.listing = listing

    @abstractmethod
    def origins(self, execution: Execution) -> list[Origin]:
        """Return the origin of each input."""

    def input_paths(self) -> list[str]:
        """Return the files that the job must not replace or remove."""
        paths = (shard.path for shard in self.listing.inputs)
        return [*self.listing.protected_paths, *filter(None, paths)]


class ItemStage(SourceStage):
    """The first stage of a `Dataset`, in which each item of the source is a shard."""

    def __init__(self, listing: SourceListing, used: UsedColumns | None = None) -> None:
        super().__init__(listing, len(listing.inputs), open_input)
        self._inputs, self._used = listing.inputs, used
        self._origins: list[Origin] = []
        self._provenances: list[str] = []

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return self._inputs

    def input_provenances(self, execution: Execution) -> list[str]:
        self._identify_inputs(execution)
        return self._provenances

    def require_columns(self, execution: Execution) -> None:
        # A plan has only a share of the dataset, and a rare column may lie in another share.
        if self._used and not self.listing.is_plan:
            require_columns(self._used, self._inputs, execution)

    def origin(self, execution: Execution, index: int) -> Origin | None:
        return self.origins(execution)[index]

    def origins(self, execution: Execution) -> list[Origin]:
        self._identify_inputs(execution)
        return self._origins

    def label(self, index: int) -> str | None:
        return self._inputs[index].label()

    def stem(self, index: int) -> str | None:
        path, rows = self._inputs[index].path, self._inputs[index].plan_rows
        return path and stem_of(path) + ("" if rows is None else f"-rows-{rows[0]}-{rows[1]}")

    def shard_size(self, index: int) -> int:
        return self._inputs[index].size

    def _identify_inputs(self, execution: Execution) -> None:
        if self._origins:
            return
        # Equal items are numbered to keep them apart, as a step may use random numbers.
        occurrences = Counter[str]()
        store = store_for(next((shard.checkable_path or "" for shard in self._inputs), ""))
        identities = store.each(InputShard.identity, self._inputs)
        for shard, identity in zip(self._inputs, identities, strict=True):
            name = execution.digest(identity.name)
            key = name + execution.digest(identity.version)
            occurrences[key] += 1
            self._origins.append(Origin(name, shard.plan_rows))
            self._provenances.append(digest(key, occurrences[key]))


class AllToAllStage(Stage):
    """A stage in which each shard may depend on every shard of the parent."""

    def __init__(self, op: ops.Op, num_shards: int, opener: Opener, parent: Stage) -> None:
        super().__init__(repr(op), num_shards, opener, [parent])
        self._op, self._parent = op, parent
        # Those of the parent's spill files, once they are written.
        self._checksums: list[int] = []

    def shuffle_digest(self, execution: Execution) -> str:
        self.arguments(execution)
        return digest(self._checksums)

    def input_provenances(self, execution: Execution) -> list[str]:
        combined = execution.digest(self._parent.provenances(execution), self._op, self.num_shards)
        return [digest(combined, index) for index in range(self.num_shards)]


class ReshardStage(AllToAllStage):
    def __init__(self, op: ops.ReshardOp, parent: Stage) -> None:
        super().__init__(op, op.num_shards, reshard.read_spill, parent)
        parent.ends_in_arrow = True

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        folder = execution.scratch_folder()
        files = self._parent.run_all(execution, "reshard", reshard.write_spill, folder)
        self._checksums = [file.checksum for file in files]
        return reshard.split_evenly(files, self.num_shards)


class KeyedStage(AllToAllStage):
    """The stage after `group_by` or `deduplicate`."""

    def __init__(self, op: ops.GroupByOp | ops.DeduplicateOp, parent: Stage) -> None:
        num_shards = op.num_output_shards or parent.num_shards
        self._shuffle = (
            keyed.GroupByShuffle(op, num_shards)
            if isinstance(op, ops.GroupByOp)
            else keyed.DeduplicateShuffle(op, num_shards)
        )
        super().__init__(op, num_shards, self._shuffle.receive, parent)

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        folder, send = execution.scratch_folder(), functools.partial(_send, self._shuffle)
        files = self._parent.run_all(execution, "shuffle", send, folder)
        self._checksums = [file.checksum for file in files]
        return _gather(execution, files, self.num_shards)


def _send(
    shuffle: keyed.GroupByShuffle | keyed.DeduplicateShuffle, chunks: Chunks, folder: str
) -> spill.PartitionedFile:
    return shuffle.send(chunks, folder, running_task().info.shard_idx)


def _gather(
    execution: Execution, files: list[spill.PartitionedFile], num_partitions: int
) -> list[keyed.ShufflePartition]:
    if groups := spill.plan_merges(files):
        files = _merge_spill_files(execution, groups)
    paths = defaultdict(list)
    for file in files:
        for partition in file.partitions:
            paths[partition].append(file.path)
    folder = execution.scratch_folder()
    return [keyed.ShufflePartition(n, paths[n], folder) for n in range(num_partitions)]


def _merge_spill_files(
    execution: Execution, groups: list[list[str]]
) -> list[spill.PartitionedFile]:
    """Have the workers merge each group of files into one, and remove the originals."""
    folder = execution.scratch_folder()
    tasks = [TaskArguments(index, paths, folder) for index, paths in enumerate(groups)]
    merged = execution.run("merge", StageWork(Program(_open_list), len(groups)), _merge, tasks)
    for path in (path for paths in groups for path in paths):
        store_for(path).remove(path)
    return [merged[index] for index in range(len(groups))]


def _open_list(items: list[Any]) -> Chunks:
    yield Chunk(items)


def _merge(paths: Chunks, folder: str) -> spill.PartitionedFile:
    return spill.merge_files(iter_items(paths), folder)


class ReduceStage(AllToAllStage):
    """The stage after `reduce` or `count`. It has one shard, which combines the parent's values."""

    def __init__(self, op: ops.ReduceOp | ops.CountOp, parent: Stage) -> None:
        self._sink: Sink = _count
        combine: ops.Function = sum
        if isinstance(op, ops.ReduceOp):
            self._sink = functools.partial(_reduce_shard, op.local_reducer)
            combine = op.global_reducer
        super().__init__(op, 1, functools.partial(_reduce_values, combine), parent)

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return [self._parent.run_all(execution, "reduce", self._sink)]


def _count(chunks: Chunks, _: None) -> int:
    return sum(rows.num_rows if is_batch(rows) else sum(1 for _ in rows) for rows, _ in chunks)


def _reduce_shard(reducer: ops.Function, chunks: Chunks, _: None) -> Any:
    return reducer(iter_items(chunks))


def _reduce_values(reducer: ops.Function, values: list[Any]) -> Chunks:
    yield Chunk([reducer(iter(values))])


class JoinStage(Stage):
    """The stage after a join. A single shard runs the steps of both sides itself.

    With more, both sides are stored first, so that their keys are known to line up before any item
    is given or written.
    """

    def __init__(self, op: ops.JoinOp, left: Stage, right: Stage) -> None:
        if left.num_shards != right.num_shards:
            raise InputError(
                f"a join needs as many shards on each side, not {left.num_shards} and "
                f"{right.num_shards}; give both sides' group_by the same num_output_shards"
            )
        self._join = MergeJoin(op.left_key, op.right_key, op.combiner, op.how == "left")
        opener: Opener = functools.partial(_join_stored, self._join)
        if left.num_shards == 1:
            opener = functools.partial(_join_directly, self._join, left.program(), right.program())
        super().__init__(f"JoinOp(how={op.how!r})", left.num_shards, opener, [left, right])

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        if self.num_shards == 1:
            return [[side.arguments(execution)[0] for side in self.parents]]
        folder, keys = execution.scratch_folder(), (self._join.left_key, self._join.right_key)
        left, right = (
            side.run_all(execution, "join", functools.partial(_store_side, key, name), folder)
            for side, key, name in zip(self.parents, keys, ("left", "right"), strict=True)
        )
        partitions = _gather(execution, [side.keys for side in left + right], self.num_shards)
        work = StageWork(Program(join_check.receive_keys), self.num_shards)
        tasks = [TaskArguments(each.number, each, None) for each in partitions]
        missed = execution.run("check join", work, join_check.find_missed_match, tasks)
        if message := next(filter(None, map(missed.get, sorted(missed))), None):
            raise InputError(message)
        return [(one.items, other.items) for one, other in zip(left, right, strict=True)]

    def input_provenances(self, execution: Execution) -> list[str]:
        join = execution.digest(self._join)
        pairs = zip(*(side.provenances(execution) for side in self.parents), strict=True)
        return [digest(left, right, join) for left, right in pairs]

    def shuffle_digest(self, execution: Execution) -> str:
        return "".join(side.shuffle_digest(execution) for side in self.parents)

    def label(self, index: int) -> str | None:
        return self.parents[0].label(index)

    def stem(self, index: int) -> str | None:
        return self.parents[0].stem(index)


def _store_side(key: ops.Function, side: str, chunks: Chunks, folder: str) -> StoredSide:
    info = running_task().info
    return store_side(key_items(chunks, key, side), side, info.shard_idx, info.total_shards, folder)


def _join_stored(join: MergeJoin, files: Sequence[spill.PartitionedFile]) -> Chunks:
    yield Chunk(join.join(*map(load_side, files)))


def _join_directly(join: MergeJoin, left: Program, right: Program, arguments: list[Any]) -> Chunks:
    lefts = key_items(left(arguments[0]), join.left_key, "left")
    rights = key_items(right(arguments[1]), join.right_key, "right")
    return iter([Chunk(join.join(lefts, rights))])
