"""Assigns a manifest's shards to workers, leaving out what a checkpoint has as finished.

The native `plan_table` does the dividing. A shard is known here by its index in the manifest, so
that no Python object is made for a record until a caller asks for a `WorkerPlan`.
"""

import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardflow._layout.partitions import types_of_manifest
from shardflow._layout.table_formats import why_not_read
from shardflow._native import plan_table
from shardflow._storage.paths import StrPath
from shardflow._text import count_noun
from shardflow._threads import in_background
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import ShardTotals
from shardflow.models.record import TABLE_FORMATS, slice_of
from shardflow.models.table import Table, to_records
from shardflow.planner.options import PlanOptions, Strategy
from shardflow.planner.worker_plan import WorkerPlan

if TYPE_CHECKING:
    from shardflow.checkpoint import Checkpoint

# The most rows or bytes in all. It keeps the native planner's 64-bit sums from overflowing.
_MAX_WEIGHT = 1 << 61
# A batch far larger than the data repeats every shard many times. This bounds the memory for that.
_MAX_PADDING_ENTRIES = 10_000_000
_MAX_PATHS_IN_MESSAGE = 10


class ShardRange(NamedTuple):
    """The rows of one shard from `start` up to, but not including, `end`."""

    shard: int
    start: int
    end: int


class _PlanRequest(NamedTuple):
    """The argument of the native `plan_table`, whose stub describes the fields."""

    strategy: Strategy
    seed: bytes | Sequence[int]
    worker_count: int
    worker_id: int | None
    left_out: list[int]
    ranges: list[ShardRange]
    total_rows: int


@dataclass
class FinishedWork:
    """What a checkpoint says need not be planned."""

    # The shards that are done or given up.
    shards: set[int] = field(default_factory=set)
    # For each shard that is partly done, the starts and ends of its finished ranges, in order.
    edges: dict[int, list[int]] = field(default_factory=dict)
    # The shards that have failed `max_attempts` times.
    given_up: set[int] = field(default_factory=set)

    def unfinished(self, shard: int, start: int, end: int) -> list[tuple[int, int]]:
        """Return the parts of a range of a shard's rows that are still to do."""
        if shard in self.shards:
            return []
        if shard not in self.edges or start == end:
            return [(start, end)]
        from shardflow.checkpoint.marks import gaps

        return gaps(self.edges[shard], start, end)


@dataclass
class Assignment:
    """One worker's plan, with indexes into the manifest in place of records.

    `header` is the plan without its records. An exact plan also has a range of rows for each
    shard, in `starts` and `ends`, and its last `repeats` entries are padding.
    """

    header: WorkerPlan
    shards: list[int]
    starts: list[int]
    ends: list[int]
    repeats: int

    def to_plan(self, manifest: ShardManifest) -> WorkerPlan:
        records = manifest._records_at(self.shards)
        if self.header.strategy == "exact":
            records = list(map(slice_of, records, self.starts, self.ends, self._padding_flags()))
        return replace(self.header, records=records)

    def to_document(self, table: Table) -> dict[str, Any]:
        """Return what `to_plan(...).to_dict()` would, but with a native table for the shards."""
        shards = table.take(self.shards)
        totals = self.totals(shards)
        if self.header.strategy == "exact":
            shards = shards.with_numbers("row_start", self.starts).drop_field("repeated")
            shards = shards.with_numbers("row_end", self.ends)
            if self.repeats:
                shards = shards.with_numbers("repeated", self._padding_flags())
                shards = shards.map_field("repeated", lambda flag: "true" if flag == "1" else "")
        return self.header._to_document(shards, totals)

    def totals(self, own_shards: Table) -> ShardTotals:
        """Return the plan's totals, given the table of just its shards."""
        totals = ShardTotals.of_table(own_shards)
        is_exact = self.header.strategy == "exact"
        return totals._replace(total_rows=self.row_count()) if is_exact else totals

    def remaining(self, finished: FinishedWork) -> "Assignment":
        """Return a copy without the finished work, and without any padding."""
        if self.header.strategy != "exact":
            return replace(self, shards=[n for n in self.shards if n not in finished.shards])
        kept = Assignment(self.header, [], [], [], 0)
        own_shards = self.shards[: len(self.shards) - self.repeats]
        for shard, first, last in zip(own_shards, self.starts, self.ends, strict=False):
            for start, end in finished.unfinished(shard, first, last):
                kept.add(shard, start, end)
        return kept

    def last_padding(self, max_rows: int) -> list[ShardRange]:
        """Return the last `max_rows` rows of the padding, or all of it if it is shorter."""
        ranges = []
        for n in range(-1, -1 - self.repeats, -1):
            if count := min(self.ends[n] - self.starts[n], max_rows):
                ranges.append(ShardRange(self.shards[n], self.ends[n] - count, self.ends[n]))
                max_rows -= count
        return ranges[::-1]

    def add(self, shard: int, start: int, end: int) -> None:
        self.shards.append(shard)
        self.starts.append(start)
        self.ends.append(end)

    def row_count(self) -> int:
        """Return the rows of an exact plan."""
        return sum(self.ends) - sum(self.starts)

    def _padding_flags(self) -> list[bool]:
        return [False] * (len(self.shards) - self.repeats) + [True] * self.repeats


def assign_shards(
    manifest: ShardManifest,
    options: PlanOptions,
    worker_id: int | None,
    checkpoint: "Checkpoint | StrPath | None",
    *,
    complete: bool = True,
) -> list[Assignment]:
    """Return one worker's assignment or, if `worker_id` is None, every worker's.

    The caller must have checked the options. `complete` is False if the manifest may hold only some
    of the shards that the checkpoint was made for.
    """
    table = manifest._table()
    require_plannable(to_records(table.take(table.rows_with_field("table_format"))))
    fingerprint = in_background(table.fingerprint)
    finished = FinishedWork()
    if checkpoint is not None:
        finished = _read_checkpoint(checkpoint, manifest, options, complete)
        is_one_of_several = worker_id is not None and options.worker_count > 1
        if options.stable is None:
            options = replace(options, stable=is_one_of_several)
        elif is_one_of_several and not options.stable:
            _warn(
                "this plan is not stable, so if anything is marked before every worker has "
                "planned, they repeat some shards and miss others"
            )

    # A stable plan divides all the work, and drops what is finished afterwards.
    resumes = options.stable and bool(finished.shards or finished.edges)
    left_out, ranges, rows = _work_to_divide(
        table, options, FinishedWork() if options.stable else finished
    )
    planned_rows = options.rows_to_plan(rows)
    _check_remainder(options, rows, planned_rows, len(table) - len(left_out) + len(ranges))
    # How much padding a worker has left can depend on the others, so all are planned.
    wanted_id = None if resumes and planned_rows > rows else worker_id
    request = _PlanRequest(
        strategy=options.strategy,
        seed=options.native_seed(),
        worker_count=options.worker_count,
        worker_id=wanted_id,
        left_out=left_out,
        ranges=ranges,
        total_rows=planned_rows,
    )
    plan = plan_table(table, request)
    loads, format = plan.loads, manifest._format_options()
    has_no_header = format.header is False
    header = WorkerPlan(
        options.seed,
        options.worker_count,
        0,
        [],
        strategy=options.strategy,
        epoch=operator.index(options.epoch),
        stable=bool(options.stable),
        batch_size=options.batch_size,
        remainder=options.remainder,
        dropped_rows=max(rows - planned_rows, 0),
        repeated_rows=max(planned_rows - rows, 0),
        cut_shards=plan.cut_shards,
        imbalance=round(max(loads) * len(loads) / sum(loads), 6) if any(loads) else 1.0,
        fingerprint=fingerprint(),
        root=manifest.root or None,
        seek_points=manifest._seek_path() if options.strategy == "exact" else None,
        _manifest_file=manifest._file,
        _seek_files=manifest._seek_files if manifest.seek_points else (),
        has_headers=False if has_no_header else None,
        format_options=(format._replace(header=None) if has_no_header else format).given() or None,
        # A worker sees only its own shards, from which it might infer other types.
        partitions=[{"name": k, "type": t} for k, t in types_of_manifest(manifest).items()] or None,
    )
    shares = [
        Assignment(
            replace(header, worker_id=n), share.shards, share.starts, share.ends, share.repeats
        )
        for n, share in enumerate(plan.shares, wanted_id or 0)
    ]
    if resumes:
        shares = _drop_finished(shares, finished, options.batch_size or 1)
    return [share for share in shares if worker_id in (None, share.header.worker_id)]


def _drop_finished(
    shares: list[Assignment], finished: FinishedWork, batch: int
) -> list[Assignment]:
    """Remove the finished work from each assignment, and work out how much padding is left.

    A checkpoint cannot say whether padding is done, as the same rows are also in another entry.
    Padding comes last, so a worker that has rows of its own left has not begun it. Any other
    worker keeps as much as it needs to stay in step with the one that has the most left.
    """
    left = [share.remaining(finished) for share in shares]
    max_left = max(kept.row_count() for kept in left)
    for share, kept in zip(shares, left, strict=True):
        if share.repeats:
            wanted = share.row_count() if kept.row_count() else max_left + -max_left % batch
            for shard, start, end in share.last_padding(wanted):
                if shard not in finished.given_up:
                    kept.add(shard, start, end)
                    kept.repeats += 1
    return left


def _read_checkpoint(
    checkpoint: "Checkpoint | StrPath",
    manifest: ShardManifest,
    options: PlanOptions,
    complete: bool,
) -> FinishedWork:
    from shardflow.checkpoint.operations import read_marks
    from shardflow.checkpoint.progress import JobProgress

    name, marks = read_marks(checkpoint)
    progress = JobProgress(marks, manifest, complete=complete)
    progress.warn(name)
    given_up = progress.exhausted(options.max_attempts) if options.max_attempts else []
    if given_up:
        shards = count_noun(len(given_up), "shard")
        times = count_noun(options.max_attempts or 0, "time")
        names = first_paths(manifest._table(), given_up)
        _warn(f"{name}: leaving out {shards} that failed {times} or more: {names}")
    return FinishedWork(progress.done.union(given_up), progress.edges, set(given_up))


def require_plannable(records: Sequence[ShardRecord]) -> None:
    for record in records:
        if record.table_format in TABLE_FORMATS:
            raise InputError(f"{record.path}: {why_not_read(record.table_format)}")


def _work_to_divide(
    table: Table, options: PlanOptions, finished: FinishedWork
) -> tuple[list[int], list[ShardRange], int]:
    """Return the shards not to plan whole, their unfinished ranges, and an exact plan's rows."""
    unplanned = finished.shards.union(table.companion_rows())
    left_out = list(unplanned)
    if options.strategy == "shuffle":
        return left_out, [], 0
    key = "size_bytes" if options.strategy == "bytes" else "row_count"
    unknown = table.rows_with_unknown(key)
    if needed := [shard for shard in unknown if shard not in unplanned]:
        what = "size" if options.strategy == "bytes" else "row count"
        fault = f"the strategy {options.strategy} needs every {what}, but there is none for"
        raise InputError(
            f"{fault} {count_noun(len(needed), 'shard')}: {first_paths(table, needed)}"
        )

    ranges: list[ShardRange] = []
    if options.strategy == "exact":
        begun = [shard for shard in finished.edges if shard not in unplanned]
        for shard, count in zip(begun, table.take(begun).column("row_count"), strict=True):
            ranges += [
                ShardRange(shard, start, end) for start, end in finished.unfinished(shard, 0, count)
            ]
        left_out += begun
    weight = _weight(table, options.strategy) - _weight(table.take(left_out), options.strategy)
    weight += sum(end - start for _, start, end in ranges)
    if options.rows_to_plan(weight) > _MAX_WEIGHT or weight > _MAX_WEIGHT:
        raise InputError("the shards' rows or bytes are past the limit of 2^61")
    return left_out, ranges, weight if options.strategy == "exact" else 0


def _weight(table: Table, strategy: Strategy) -> int:
    """Return the sum of what a strategy balances: the bytes, or the rows."""
    totals = table.totals()
    return totals["size_bytes"] if strategy == "bytes" else totals["known_rows"]


def _check_remainder(options: PlanOptions, rows: int, planned_rows: int, entries: int) -> None:
    """Warn if `drop` leaves nothing, and refuse a `pad` that would not fit in memory."""
    if rows and not planned_rows:
        batches = (
            f"a batch of {options.batch_size:,} for {count_noun(options.worker_count, 'worker')}"
        )
        _warn(f"every row is dropped: {rows:,} are too few for {batches}")
    if rows and (planned_rows - rows) // rows * entries > _MAX_PADDING_ENTRIES:
        raise InputError(f"the padding is past the limit of {_MAX_PADDING_ENTRIES:,} entries")


def first_paths(table: Table, shards: list[int]) -> str:
    """Return the paths of the first few of these shards, for a message."""
    shown = table.take(shards[:_MAX_PATHS_IN_MESSAGE]).column("path")
    more = f" and {len(shards) - len(shown):,} more" if len(shards) > len(shown) else ""
    return ", ".join(shown) + more


def _warn(message: str) -> None:
    warnings.warn(message, ShardflowWarning, stacklevel=5)
