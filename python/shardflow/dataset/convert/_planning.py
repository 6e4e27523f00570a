"""Decides which rows go into each output, and builds the stages that write them."""

import bisect
import functools
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardflow._rows.chunks import Chunks
from shardflow._rows.operations import select_columns
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.task import FileContext
from shardflow._rows.writers.registry import TABLE_FORMATS
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.listing import SourceListing, inputs_from_records
from shardflow.dataset._plan.ops import MAX_SHARDS, LoadFileOp, MapBatchesOp, WriteOp
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run.execution import Execution
from shardflow.dataset._run.output_checks import require_safe_outputs
from shardflow.dataset._run.stages import SourceStage
from shardflow.dataset._run.writing import WriteStage
from shardflow.dataset._shuffle.reshard import ItemRange, split_into_ranges
from shardflow.dataset.convert._indexing import IndexedInputs
from shardflow.dataset.convert._row_offsets import RowOffsets
from shardflow.dataset.convert._sampling import LOADER, InputSampler
from shardflow.errors import InputError, ShardflowWarning
from shardflow.manifest.base import Base
from shardflow.models import ShardRecord


def plan_conversion(
    inputs: IndexedInputs, op: WriteOp, columns: tuple[str, ...] | None, shard_size: int
) -> WriteStage:
    """Return the last stage of the job, with its output paths checked."""
    manifest = inputs.manifest
    records = [record for record in manifest.records if record.row_count]
    sampler = InputSampler(op, columns, inputs.contexts)
    output_sizes = sampler.estimate_output_sizes(records)
    in_schemas = {column["name"] for schema in manifest.schemas.values() for column in schema}
    known_columns = sampler.seen_columns | in_schemas
    if columns and records:
        _check_columns(columns, known_columns.intersection(columns))
    if b"huggingface" in sampler.seen_metadata_keys:
        _warn("the outputs will lack Hugging Face's features, such as the names of class labels")

    num_shards = max(1, math.ceil(sum(output_sizes) / shard_size))
    row_counts = [record.row_count or 0 for record in records]
    if min(num_shards, sum(row_counts)) > MAX_SHARDS:
        raise InputError(f"that size would make more than {MAX_SHARDS:,} shards")
    files = inputs_from_records(
        records,
        Base(None),
        "size",
        lambda record: inputs.contexts[record.path],
        check_row_counts=True,
    )
    ranges = split_into_ranges(
        row_counts, _rows_per_shard(records, output_sizes, num_shards, inputs.contexts)
    )
    shards = [[_part_of(files[r.file_index], r, inputs.stamps) for r in shard] for shard in ranges]

    source = _RowRangeStage(shards, inputs, columns)
    source.steps.append(LoadFileOp(replace(LOADER, keeps_place=True), columns))
    if columns and op.format in TABLE_FORMATS:
        present = tuple(name for name in columns if name in known_columns)
        source.steps.append(MapBatchesOp(functools.partial(_add_null_columns, columns, present)))
    stage = WriteStage(op, source)
    require_safe_outputs(stage)
    return stage


def _rows_per_shard(
    records: list[ShardRecord],
    output_sizes: Sequence[float],
    num_shards: int,
    contexts: Mapping[str, FileContext],
) -> list[int]:
    """Return row counts that give each shard an equal share of the estimated output bytes."""
    rows_before = [0, *itertools.accumulate(record.row_count or 0 for record in records)]
    bytes_before = [0, *itertools.accumulate(output_sizes)]
    # The cuts come in order, so only the current file's offsets need to be kept.
    offsets_of = functools.lru_cache(1)(
        lambda index: RowOffsets(records[index], contexts[records[index].path].options)
    )
    num_shards = min(num_shards, rows_before[-1])
    cuts = {0, rows_before[-1]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShardflowWarning)  # Indexing has already given them.
        for number in range(1, num_shards):
            target = bytes_before[-1] * number / num_shards
            index = bisect.bisect_right(bytes_before, target) - 1
            fraction = (target - bytes_before[index]) / output_sizes[index]
            cuts.add(rows_before[index] + offsets_of(index).row_at(fraction))
    return [stop - start for start, stop in itertools.pairwise(sorted(cuts))] or [0]


def _part_of(file: InputShard, rows: ItemRange, stamps: dict[str, Stamp]) -> InputShard:
    spec = InputFileSpec(file.item, row_start=rows.start, row_end=rows.stop)
    return replace(file, item=spec, pinned_stamp=stamps[file.item])


def _check_columns(columns: tuple[str, ...], found: set[str]) -> None:
    missing = ", ".join(repr(name) for name in columns if name not in found)
    if missing and not found:
        raise InputError(f"the records have none of the columns {missing}; `head` shows them")
    if missing:
        _warn(f"the first records have no {missing}")


def _warn(message: str) -> None:
    warnings.warn(message, ShardflowWarning, stacklevel=3)


def _add_null_columns(columns: tuple[str, ...], present: tuple[str, ...], batch: Any) -> Any:
    """Add those of `present` that a batch lacks, as a table cannot hold rows with no columns."""
    import pyarrow as pa

    for name in present:
        if batch.schema.get_field_index(name) < 0:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
    return select_columns(batch, columns)


def _open_parts(parts: list[InputShard]) -> Chunks:
    for part in parts:
        yield from open_input(part)


class _RowRangeStage(SourceStage):
    """A source in which each shard is row ranges of one or more files, end to end."""

    lists_all_inputs = True

    def __init__(
        self, shards: list[list[InputShard]], inputs: IndexedInputs, columns: tuple[str, ...] | None
    ) -> None:
        listing = SourceListing(
            "convert",
            [part for parts in shards for part in parts],
            inputs.manifest.fingerprint,
            glob=inputs.pattern,
            protected_paths=tuple(inputs.stamps),
        )
        super().__init__(listing, len(shards), _open_parts)
        self._shards, self._columns = shards, columns

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return self._shards

    def input_provenances(self, execution: Execution) -> list[str]:
        # The files have just been hashed, so stamps are left out: a touched file is still done.
        return [
            digest([(part.item, part.expected, part.context) for part in parts])
            for parts in self._shards
        ]

    def origins(self, execution: Execution) -> list[Origin]:
        # The columns are included so that a job with other columns needs `overwrite`. It could
        # otherwise replace outputs with ones that hold less data.
        paths = dict.fromkeys(part.path or "" for part in self.listing.inputs)
        return [Origin(digest(store_for(path).canonical(path), self._columns)) for path in paths]

    def label(self, index: int) -> str | None:
        if not (parts := self._shards[index]):
            return None
        return parts[0].label() + (", and on" if len(parts) > 1 else "")
