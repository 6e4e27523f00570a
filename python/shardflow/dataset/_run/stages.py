"""A stage is a set of shards, and the steps that run on each of them in one pass.

Stages are run from the last one backwards. To get the arguments for its own tasks, a stage runs its
parent with a sink of its choice. So a stage whose results nothing needs is never run.
"""

import functools
import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import Chunks, iter_items
from shardflow._storage.registry import store_for
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.listing import SourceListing
from shardflow.dataset._plan.optimiser import optimised
from shardflow.dataset._plan.output_patterns import stem_of
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run.column_check import UsedColumns, require_columns
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.kept_spills import KeptSpills, Spiller, prepare_prefixes, spill_once
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task import ShardInfo
from shardflow.dataset._run.task_runner import Sink, TaskArguments
from shardflow.dataset._shuffle.spill import Spilled


class Stage(ABC):
    """A subclass says where the shards come from. The compiler appends the steps."""

    def __init__(self, title: str, num_shards: int, parents: Sequence["Stage"] = ()) -> None:
        self.title, self.num_shards, self.parents = title, num_shards, parents
        self.steps: list[ops.Op] = []
        # Set by the next stage, if its sink takes Arrow batches as they are.
        self.ends_in_arrow = False
        # Set by a later write, if the rows end in a table, where their types matter.
        self.keeps_types = False
        # Set by a later write while it runs, if spill files are to be kept for its next run.
        self.keeps_spills_in: KeptSpills | None = None
        self._arguments: Sequence[Any] | None = None

    @abstractmethod
    def opener(self) -> Opener:
        """Return the function that makes a shard's first chunks. It may depend on `arguments`."""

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

    def source(self, index: int) -> InputShard | None:
        """Return the item or the file that a shard is named after, if any."""
        return None

    def label(self, index: int) -> str | None:
        """Describe a shard for an error message."""
        source = self.source(index)
        return source.label() if source else None

    def stem(self, index: int) -> str | None:
        """Return what `{stem}` stands for in a shard's output path, if anything."""
        if (source := self.source(index)) is None or (path := source.path) is None:
            return None
        rows = source.plan_rows
        return stem_of(path) + ("" if rows is None else f"-rows-{rows[0]}-{rows[1]}")

    def folder(self, index: int) -> str:
        """Return what `{dir}` stands for in a shard's output path."""
        return ""

    def shard_size(self, index: int) -> int:
        """Return the size of a shard's input in bytes, or 0 if it is not known."""
        source = self.source(index)
        return source.size if source else 0

    def program(self) -> Program:
        return Program(self.opener(), optimised(self.steps, self.ends_in_arrow, self.keeps_types))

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
        return self._run_each(execution, title, sink, [sink_argument] * self.num_shards)

    def spill(self, execution: Execution, title: str, spiller: Spiller) -> list[Spilled]:
        """Like `run_all`, for the first half of a shuffle. A kept shard is not run again."""
        scratch = execution.scratch_folder()
        if self.keeps_spills_in is None:
            return self.run_all(execution, title, spiller, os.path.join(scratch, ""))
        version = sys.modules["shardflow"].__version__
        dealt = execution.digest(version, spiller, self.shuffle_digest(execution))
        keys = [digest(each, n, dealt) for n, each in enumerate(self.provenances(execution))]
        prefixes = prepare_prefixes(*self.keeps_spills_in, keys)
        return self._run_each(execution, title, functools.partial(spill_once, spiller), prefixes)

    def _run_each(
        self, execution: Execution, title: str, sink: Sink, sink_arguments: Sequence[Any]
    ) -> list[Any]:
        values = self.run_shards(execution, title, sink, dict(enumerate(sink_arguments)))
        execution.require_columns_found()
        return [values[index] for index in range(self.num_shards)]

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

    def __init__(self, listing: SourceListing, num_shards: int) -> None:
        super().__init__(listing.title, num_shards)
        self.listing = listing

    @abstractmethod
    def origins(self, execution: Execution) -> list[Origin]:
        """Return the origin of each input."""

    @abstractmethod
    def require_columns(self, execution: Execution) -> None:
        """Raise if the job names a column that none of the input files has."""

    def input_paths(self) -> list[str]:
        """Return the files that the job must not replace or remove."""
        paths = (shard.path for shard in self.listing.inputs)
        return [*self.listing.protected_paths, *filter(None, paths)]


class ItemStage(SourceStage):
    """The first stage of a `Dataset`, in which each item of the source is a shard."""

    def __init__(self, listing: SourceListing, used: UsedColumns | None = None) -> None:
        super().__init__(listing, len(listing.inputs))
        self._inputs, self._used = listing.inputs, used
        self._origins: list[Origin] = []
        self._provenances: list[str] = []

    def opener(self) -> Opener:
        return open_input

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return self._inputs

    def input_provenances(self, execution: Execution) -> list[str]:
        self._identify_inputs(execution)
        return self._provenances

    def require_columns(self, execution: Execution) -> None:
        if self._used:
            require_columns(self._used, self._inputs, execution)

    def origin(self, execution: Execution, index: int) -> Origin | None:
        return self.origins(execution)[index]

    def origins(self, execution: Execution) -> list[Origin]:
        self._identify_inputs(execution)
        return self._origins

    def source(self, index: int) -> InputShard | None:
        return self._inputs[index]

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


class ConcatStage(Stage):
    """The stage after `concat`. Each shard is one of a parent's, and runs that parent's steps."""

    def __init__(self, parents: Sequence[Stage]) -> None:
        self._shards = [
            (side, n) for side, each in enumerate(parents) for n in range(each.num_shards)
        ]
        super().__init__("ConcatOp()", len(self._shards), parents)

    def opener(self) -> Opener:
        return functools.partial(_open_side, [side.program() for side in self.parents])

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        sides = self.parents
        return [
            (side, ShardInfo(n, sides[side].num_shards), sides[side].arguments(execution)[n])
            for side, n in self._shards
        ]

    def input_provenances(self, execution: Execution) -> list[str]:
        provenances = [side.provenances(execution) for side in self.parents]
        return [digest(side, provenances[side][n]) for side, n in self._shards]

    def shuffle_digest(self, execution: Execution) -> str:
        return "".join(side.shuffle_digest(execution) for side in self.parents)

    def origin(self, execution: Execution, index: int) -> Origin | None:
        side, n = self._shards[index]
        return self.parents[side].origin(execution, n)

    def source(self, index: int) -> InputShard | None:
        side, n = self._shards[index]
        return self.parents[side].source(n)


def _open_side(programs: list[Program], shard: tuple[int, ShardInfo, Any]) -> Chunks:
    side, info, argument = shard
    return programs[side](argument, info)
