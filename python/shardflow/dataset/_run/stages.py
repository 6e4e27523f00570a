"""A stage is some shards, and the steps that run on each in one pass.

Every kind of stage gets its shards in its own way, most of them by running the stage before.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, iter_items
from shardflow._storage.registry import store_for
from shardflow.dataset._plan import ops
from shardflow.dataset._plan.inputs import Input, open_input
from shardflow.dataset._plan.listing import Listing
from shardflow.dataset._plan.optimiser import optimised
from shardflow.dataset._plan.output_patterns import stem_of
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run import reducing
from shardflow.dataset._run.run import Run, Sink
from shardflow.dataset._run.steps import Head, Program
from shardflow.dataset._shuffle import shuffles, spill
from shardflow.dataset._shuffle.join import Joining
from shardflow.errors import InputError


class Stage:
    def __init__(self, title: str, total: int, head: Head, before: Sequence["Stage"] = ()) -> None:
        self.title, self.total, self.head, self.before = title, total, head, before
        self.steps: list[ops.Op] = []
        # Set by a later stage that can take Arrow batches as they are.
        self.ends_in_arrow = False

    def arguments(self, run: Run) -> Sequence[Any]:
        """Return what the head needs for each shard, running earlier stages to get it."""
        raise NotImplementedError

    def first_provenances(self, run: Run) -> list[str]:
        """Return a digest of each shard as it is before the steps."""
        raise NotImplementedError

    def origin(self, run: Run, index: int) -> Origin | None:
        """Return the one input that a shard comes from, or None if it may come from any."""
        return None

    def label(self, index: int) -> str | None:
        return None

    def stem(self, index: int) -> str | None:
        return None

    def weight(self, index: int) -> int:
        return 0

    def program(self) -> Program:
        return Program(self.head, optimised(self.steps, self.ends_in_arrow))

    def provenances(self, run: Run) -> list[str]:
        steps = run.digest(self.steps, run.shared_digest)
        knows_place = any(isinstance(step, ops.MapShardOp) for step in self.steps)
        return [
            digest(provenance, steps, knows_place and (index, self.total))
            for index, provenance in enumerate(self.first_provenances(run))
        ]

    def run(self, run: Run, title: str, sink: Sink, extras: dict[int, Any]) -> dict[int, Any]:
        """Run the shards that have an argument for the sink, the largest first."""
        arguments = self.arguments(run) if extras else []
        order = sorted(extras, key=self.weight, reverse=True)
        return run.tasks(self, sink, {n: (arguments[n], extras[n]) for n in order}, title)

    def run_all(self, run: Run, title: str, sink: Sink, extra: Any = None) -> list[Any]:
        values = self.run(run, title, sink, dict.fromkeys(range(self.total), extra))
        return [values[index] for index in range(self.total)]

    def results(self, run: Run) -> list[Any]:
        return [item for shard in self.run_all(run, "collect", reducing.collect) for item in shard]

    def lineage(self) -> Iterator["Stage"]:
        """Yield the stages that it needs, and then itself."""
        for stage in self.before:
            yield from stage.lineage()
        yield self


class SourceStage(Stage):
    # Whether no step can open a file that the source does not list.
    has_all_inputs = False

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing.title, len(listing.inputs), open_input)
        self.listing, self.inputs = listing, listing.inputs
        self.fingerprint, self.is_plan = listing.fingerprint, listing.is_plan
        self._origins: list[Origin] = []
        self._provenances: list[str] = []

    def arguments(self, run: Run) -> Sequence[Any]:
        return self.inputs

    def first_provenances(self, run: Run) -> list[str]:
        self._identify(run)
        return self._provenances

    def origin(self, run: Run, index: int) -> Origin | None:
        return self.origins(run)[index]

    def origins(self, run: Run) -> list[Origin]:
        self._identify(run)
        return self._origins

    def _identify(self, run: Run) -> None:
        if self._origins:
            return
        # Equal items are still different shards: a function may draw lots.
        seen = Counter[str]()
        store = store_for(next((s.declared or "" for s in self.inputs), ""))
        for shard, pair in zip(self.inputs, store.each(Input.identity, self.inputs), strict=True):
            origin, state = map(run.digest, pair)
            seen[whole := origin + state] += 1
            self._origins.append(Origin(origin, shard.part))
            self._provenances.append(digest(whole, seen[whole]))

    def label(self, index: int) -> str | None:
        return self.inputs[index].label()

    def stem(self, index: int) -> str | None:
        path, part = self.inputs[index].path, self.inputs[index].part
        return path and stem_of(path) + ("" if part is None else f"-rows-{part[0]}-{part[1]}")

    def weight(self, index: int) -> int:
        return self.inputs[index].size

    def input_paths(self) -> Iterable[str]:
        return [*self.listing.documents, *(shard.path for shard in self.inputs if shard.path)]


class MixedStage(Stage):
    """Each of its shards may depend on all of the stage before."""

    def __init__(self, op: ops.Op, total: int, head: Head, before: Stage) -> None:
        super().__init__(repr(op), total, head, [before])
        self.op = op

    def first_provenances(self, run: Run) -> list[str]:
        whole = run.digest(self.before[0].provenances(run), self.op, self.total)
        return [digest(whole, index) for index in range(self.total)]


class ReshardStage(MixedStage):
    def __init__(self, op: ops.ReshardOp, before: Stage) -> None:
        super().__init__(op, op.num_shards, shuffles.pick_up, before)
        before.ends_in_arrow = True

    def arguments(self, run: Run) -> Sequence[Any]:
        files = self.before[0].run_all(run, "reshard", shuffles.lay_down, run.scratch)
        return shuffles.even_ranges(files, self.total)


class KeyedStage(MixedStage):
    def __init__(self, op: ops.GroupByOp | ops.DeduplicateOp, before: Stage) -> None:
        total = op.num_output_shards or before.total
        self._shuffle = (
            shuffles.Grouping(op, total)
            if isinstance(op, ops.GroupByOp)
            else shuffles.Deduplicating(op, total)
        )
        super().__init__(op, total, self._shuffle.receive, before)

    def arguments(self, run: Run) -> Sequence[Any]:
        files = self.before[0].run_all(run, "shuffle", self._shuffle.send, run.scratch)
        if runs := spill.worth_merging(files):
            files = MergeStage(runs).merged(run)
        paths = defaultdict(list)
        for file in files:
            for number in file.numbers:
                paths[number].append(file.path)
        return [(number, paths[number], run.scratch) for number in range(self.total)]


class MergeStage(Stage):
    """Joins a shuffle's small files, so that its time does not go as inputs times outputs."""

    def __init__(self, runs: list[list[spill.Scattered]]) -> None:
        super().__init__("merge", len(runs), _as_chunks)
        self._paths = [[file.path for file in files if file.numbers] for files in runs]

    def arguments(self, run: Run) -> Sequence[Any]:
        return self._paths

    def merged(self, run: Run) -> list[spill.Scattered]:
        files = self.run_all(run, self.title, _merge, run.scratch)
        for path in (path for paths in self._paths for path in paths):
            store_for(path).remove(path)
        return files


def _as_chunks(paths: list[str]) -> Chunks:
    yield Chunk(paths)


def _merge(chunks: Chunks, folder: str) -> spill.Scattered:
    return spill.merge(iter_items(chunks), folder)


class ReduceStage(MixedStage):
    def __init__(self, op: ops.ReduceOp | ops.CountOp, before: Stage) -> None:
        combine = op.global_reducer if isinstance(op, ops.ReduceOp) else sum
        super().__init__(op, 1, functools.partial(reducing.combined, combine), before)

    def arguments(self, run: Run) -> Sequence[Any]:
        reducer = self.op.local_reducer if isinstance(self.op, ops.ReduceOp) else None
        sink = reducing.count if reducer is None else functools.partial(reducing.reduced, reducer)
        return [self.before[0].run_all(run, "reduce", sink)]


class JoinStage(Stage):
    """Each task runs the steps of both sides, so neither is stored."""

    def __init__(self, op: ops.JoinOp, left: Stage, right: Stage) -> None:
        if left.total != right.total:
            raise InputError(
                f"a join needs as many shards on each side, not {left.total} and {right.total}; "
                "give both sides' group_by the same num_output_shards"
            )
        self._rule = (op.left_key, op.right_key, op.combiner, op.how == "left")
        head = Joining(left.program(), right.program(), *self._rule, id(self))
        super().__init__(f"JoinOp(how={op.how!r})", left.total, head, [left, right])

    def arguments(self, run: Run) -> Sequence[Any]:
        return list(zip(*(side.arguments(run) for side in self.before), strict=True))

    def first_provenances(self, run: Run) -> list[str]:
        rule = run.digest(self._rule)
        pairs = zip(*(side.provenances(run) for side in self.before), strict=True)
        return [digest(left, right, rule) for left, right in pairs]

    def label(self, index: int) -> str | None:
        return self.before[0].label(index)

    def stem(self, index: int) -> str | None:
        return self.before[0].stem(index)
