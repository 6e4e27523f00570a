"""Applies the rules and a checkpoint to a manifest, without an object for each record."""

import operator
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from shardflow._storage.paths import StrPath
from shardflow._text import count_noun
from shardflow._threads import in_background
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models.record import slice_of
from shardflow.models.table import Table
from shardflow.planner._plan import WorkerPlan
from shardflow.planner.rules import PlanOptions

if TYPE_CHECKING:
    from shardflow.checkpoint import Checkpoint

_MOST_WEIGHT = 1 << 61
_MOST_PADDING = 10_000_000
_NAMED = 10

# A row of the manifest, and a range of that shard's rows.
Part = tuple[int, int, int]


@dataclass
class Assignment:
    """A plan that has no records yet, and their rows in the manifest.

    An exact plan also has a range for each, of which the last `repeats` are padding.
    """

    header: WorkerPlan
    rows: list[int]
    starts: list[int]
    ends: list[int]
    repeats: int

    def to_plan(self, manifest: ShardManifest) -> WorkerPlan:
        records = manifest._at(self.rows)
        if self.header.strategy == "exact":
            records = list(map(slice_of, records, self.starts, self.ends, self._repeated()))
        return replace(self.header, records=records)

    def describe(self, table: Table) -> dict[str, Any]:
        """Return what `to_plan(...).to_dict()` would, with a table for the shards."""
        shards = table.take(self.rows)
        totals = shards.totals()
        rows = None if totals["without_rows"] else totals["known_rows"]
        if self.header.strategy == "exact":
            rows = self.row_count()
            shards = shards.with_numbers("row_start", self.starts).without("repeated")
            shards = shards.with_numbers("row_end", self.ends)
            if self.repeats:
                shards = shards.with_numbers("repeated", self._repeated())
                shards = shards.mapped("repeated", lambda flag: "true" if flag == "1" else "")
        return self.header._describe(shards, totals["size_bytes"], rows)

    def without(self, done: "Done") -> "Assignment":
        """Leave out what is done, and all the padding."""
        if self.header.strategy != "exact":
            return replace(self, rows=[row for row in self.rows if row not in done.shards])
        kept = Assignment(self.header, [], [], [], 0)
        for row, first, last in self._parts()[: len(self.rows) - self.repeats]:
            for start, end in done.left_of(row, first, last):
                kept.add(row, start, end)
        return kept

    def padding(self, most_rows: int) -> list[Part]:
        """Return the end of the padding."""
        parts = []
        for row, start, end in reversed(self._parts()[len(self.rows) - self.repeats :]):
            if count := min(end - start, most_rows):
                parts.append((row, end - count, end))
                most_rows -= count
        return parts[::-1]

    def add(self, row: int, start: int, end: int) -> None:
        self.rows.append(row)
        self.starts.append(start)
        self.ends.append(end)

    def row_count(self) -> int:
        return sum(self.ends) - sum(self.starts)

    def _parts(self) -> list[Part]:
        return list(zip(self.rows, self.starts, self.ends, strict=True))

    def _repeated(self) -> list[bool]:
        return [False] * (len(self.rows) - self.repeats) + [True] * self.repeats


@dataclass
class Done:
    """The rows of the manifest to leave out, and the ranges that are done in others."""

    shards: set[int]
    edges: dict[int, list[int]]
    given_up: set[int] = field(default_factory=set)

    def left_of(self, row: int, start: int, end: int) -> list[tuple[int, int]]:
        if row in self.shards:
            return []
        if row not in self.edges or start == end:
            return [(start, end)]
        from shardflow.checkpoint.marks import gaps

        return gaps(self.edges[row], start, end)


def listed(records: Iterable[ShardRecord]) -> list[ShardRecord]:
    if isinstance(records, str | bytes | os.PathLike):
        raise TypeError(
            f"expected a manifest or records, not the path {records}; use load_manifest"
        )
    return list(records)


def plans_for(
    records: Iterable[ShardRecord] | ShardManifest,
    rules: PlanOptions,
    worker_id: int | None,
    checkpoint: "Checkpoint | StrPath | None",
) -> list[WorkerPlan]:
    rules.check(worker_id, has_checkpoint=checkpoint is not None)
    manifest = records if isinstance(records, ShardManifest) else ShardManifest(listed(records))
    columns = manifest._holding(manifest._table())
    if manifest._unopened() is None and any(isinstance(r, ShardSlice) for r in manifest.records):
        raise InputError("slices cannot be planned again; plan from the manifest and a checkpoint")
    shares = assign_shards(columns, rules, worker_id, checkpoint, complete=manifest is records)
    return [share.to_plan(manifest) for share in shares]


def assign_shards(
    manifest: ShardManifest,
    rules: PlanOptions,
    worker_id: int | None,
    checkpoint: "Checkpoint | StrPath | None",
    *,
    complete: bool = True,
) -> list[Assignment]:
    """Return one worker's share or, for None, each worker's. The rules have been checked."""
    table = manifest._table()
    fingerprint = in_background(table.fingerprint)
    done = Done(set(), {})
    if checkpoint is not None:
        done = _read(checkpoint, manifest, rules, complete)
        is_one_of_several = worker_id is not None and rules.worker_count > 1
        if rules.stable is None:
            rules = replace(rules, stable=is_one_of_several)
        elif is_one_of_several and not rules.stable:
            _warn(
                "this plan is not stable, so if anything is marked before every worker has "
                "planned, they repeat some shards and miss others"
            )

    resumes = rules.stable and bool(done.shards or done.edges)
    left_out, parts, rows = _work(table, rules, Done(set(), {}) if rules.stable else done)
    planned_rows = rules.rows_to_plan(rows)
    _check_remainder(rules, rows, planned_rows, len(table) - len(left_out) + len(parts))
    # How much padding a worker has left can depend on the others.
    asked = None if resumes and planned_rows > rows else worker_id
    planned, loads, cut = table.plan(
        rules.strategy, rules.chance(), rules.worker_count, asked, left_out, parts, planned_rows
    )
    header = WorkerPlan(
        rules.seed,
        rules.worker_count,
        0,
        [],
        strategy=rules.strategy,
        epoch=operator.index(rules.epoch),
        stable=bool(rules.stable),
        batch_size=rules.batch_size,
        remainder=rules.remainder,
        dropped_rows=max(rows - planned_rows, 0),
        repeated_rows=max(planned_rows - rows, 0),
        cut_shards=cut,
        imbalance=round(max(loads) * len(loads) / sum(loads), 6) if any(loads) else 1.0,
        fingerprint=fingerprint(),
        root=manifest.root or None,
        _manifest_file=manifest._file,
        has_headers=None if manifest._has_headers() else False,
    )
    workers = enumerate(planned, asked or 0)
    shares = [
        Assignment(replace(header, worker_id=worker), *columns) for worker, columns in workers
    ]
    if resumes:
        shares = _resumed(shares, done, rules.batch_size or 1)
    return [share for share in shares if worker_id in (None, share.header.worker_id)]


def _resumed(shares: list[Assignment], done: Done, batch: int) -> list[Assignment]:
    """Leave out what is done. Marks say nothing of padding, whose rows are another entry's.

    Padding comes last, so a worker that has rows of its own left has not begun it. Any other
    keeps as much as it needs to stay in step with the worker that has most left.
    """
    left = [share.without(done) for share in shares]
    most = max(kept.row_count() for kept in left)
    for share, kept in zip(shares, left, strict=True):
        if share.repeats:
            wanted = share.row_count() if kept.row_count() else most + -most % batch
            for row, start, end in share.padding(wanted):
                if row not in done.given_up:
                    kept.add(row, start, end)
                    kept.repeats += 1
    return left


def _read(
    checkpoint: "Checkpoint | StrPath", manifest: ShardManifest, rules: PlanOptions, complete: bool
) -> Done:
    from shardflow.checkpoint.operations import read_marks
    from shardflow.checkpoint.progress import JobProgress

    name, marks = read_marks(checkpoint)
    progress = JobProgress(marks, manifest, complete=complete)
    progress.warn(name)
    given_up = progress.exhausted(rules.max_attempts) if rules.max_attempts else []
    if given_up:
        shards, times = (
            count_noun(len(given_up), "shard"),
            count_noun(rules.max_attempts or 0, "time"),
        )
        names = named(manifest._table(), given_up)
        _warn(f"{name}: leaving out {shards} that failed {times} or more: {names}")
    return Done(progress.done.union(given_up), progress.edges, set(given_up))


def _work(table: Table, rules: PlanOptions, done: Done) -> tuple[list[int], list[Part], int]:
    """Return the shards not to plan whole, the parts of them to plan, and an exact plan's rows."""
    left_out = list(done.shards)
    if rules.strategy == "shuffle":
        return left_out, [], 0
    key = "size_bytes" if rules.strategy == "bytes" else "row_count"
    unknown = table.uncounted(key)
    if needed := [row for row in unknown if row not in done.shards]:
        what = "size" if rules.strategy == "bytes" else "row count"
        fault = f"the strategy {rules.strategy} needs every {what}, but there is none for"
        raise InputError(f"{fault} {count_noun(len(needed), 'shard')}: {named(table, needed)}")

    parts: list[Part] = []
    if rules.strategy == "exact":
        begun = [row for row in done.edges if row not in done.shards]
        for row, count in zip(begun, table.take(begun).column("row_count"), strict=True):
            parts += [(row, start, end) for start, end in done.left_of(row, 0, count)]
        left_out += begun
    total = "size_bytes" if rules.strategy == "bytes" else "known_rows"
    weight = table.totals()[total] - table.take(left_out).totals()[total]
    weight += sum(end - start for _, start, end in parts)
    if rules.rows_to_plan(weight) > _MOST_WEIGHT or weight > _MOST_WEIGHT:
        raise InputError("the shards' rows or bytes are past the limit of 2^61")
    return left_out, parts, weight if rules.strategy == "exact" else 0


def _check_remainder(rules: PlanOptions, rows: int, planned_rows: int, entries: int) -> None:
    if rows and not planned_rows:
        batches = f"a batch of {rules.batch_size:,} for {count_noun(rules.worker_count, 'worker')}"
        _warn(f"every row is dropped: {rows:,} are too few for {batches}")
    if rows and (planned_rows - rows) // rows * entries > _MOST_PADDING:
        raise InputError(f"the padding is past the limit of {_MOST_PADDING:,} entries")


def named(table: Table, rows: list[int]) -> str:
    more = f" and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else ""
    return ", ".join(table.take(rows[:_NAMED]).column("path")) + more


def _warn(message: str) -> None:
    warnings.warn(message, ShardflowWarning, stacklevel=5)
