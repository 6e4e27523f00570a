"""Decides which rows go into each output, and builds the stages that write them."""

import bisect
import functools
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shardflow._rows.chunks import Chunks
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.task import FileContext
from shardflow._rows.writers.registry import TABLE_FORMATS
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.listing import SourceListing, inputs_from_records
from shardflow.dataset._plan.ops import MAX_SHARDS, FillColumnsOp, LoadFileOp, WriteOp
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run.column_check import UsedColumns, require_columns
from shardflow.dataset._run.execution import Execution
from shardflow.dataset._run.output_checks import require_safe_outputs
from shardflow.dataset._run.stages import SourceStage
from shardflow.dataset._run.steps import Opener
from shardflow.dataset._run.writing import WriteStage
from shardflow.dataset._shuffle.reshard import ItemRange, split_into_ranges
from shardflow.dataset.convert._folders import output_folders, without_folder_columns
from shardflow.dataset.convert._indexing import IndexedInputs
from shardflow.dataset.convert._options import ConvertOptions
from shardflow.dataset.convert._row_offsets import RowOffsets
from shardflow.dataset.convert._sampling import InputSampler
from shardflow.errors import InputError, ShardflowWarning
from shardflow.manifest.base import Base
from shardflow.models import ShardRecord


def plan_conversion(inputs: IndexedInputs, op: WriteOp, options: ConvertOptions) -> WriteStage:
    """Return the last stage of the job, with its output paths checked."""
    columns, folders = options.columns, output_folders(inputs.contexts, options)
    contexts = without_folder_columns(inputs.contexts, folders, columns or ())
    # Every output format needs records with columns.
    loader = Loader(token_column="tokens", on_error=options.on_error)

    records = [record for record in inputs.manifest.records if record.row_count]
    sizes = InputSampler(loader, op, columns, contexts).estimate_output_sizes(records)
    groups: dict[str, list[tuple[ShardRecord, float]]] = {} if records else {"": []}
    for record, size in zip(records, sizes, strict=True):
        groups.setdefault(folders[record.path], []).append((record, size))
    shards: list[_Shard] = []
    for folder, group in groups.items():
        cut = _cut(group, options.shard_size, inputs._replace(contexts=contexts), len(shards))
        shards += (_Shard(folder, parts) for parts in cut)

    used = UsedColumns(loader, frozenset([*(columns or ()), *options.as_json]))
    source = _RowRangeStage(shards, inputs, used, columns)
    source.steps.append(LoadFileOp(replace(loader, keeps_place=True), columns))
    if columns and op.format in TABLE_FORMATS:
        source.steps.append(FillColumnsOp(columns))
    stage = WriteStage(op, source)
    require_safe_outputs(stage)
    return stage


def _cut(
    group: list[tuple[ShardRecord, float]], shard_size: int, inputs: IndexedInputs, earlier: int
) -> list[list[InputShard]]:
    """Cut files, each with its likely size in the outputs, into the parts of each shard.

    `earlier` is the number of shards that other folders have.
    """
    records, sizes = [record for record, _ in group], [size for _, size in group]
    num_shards = max(1, math.ceil(sum(sizes) / shard_size))
    row_counts = [record.row_count or 0 for record in records]
    if earlier + min(num_shards, sum(row_counts)) > MAX_SHARDS:
        raise InputError(f"that size would make more than {MAX_SHARDS:,} shards")
    files = inputs_from_records(
        records,
        Base(None),
        "size",
        lambda record: inputs.contexts[record.path],
        check_row_counts=True,
    )
    rows = _rows_per_shard(records, sizes, num_shards, inputs.contexts)
    return [
        [_part_of(files[part.file_index], part, inputs.stamps) for part in shard]
        for shard in split_into_ranges(row_counts, rows)
    ]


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


def _open_parts(parts: list[InputShard]) -> Chunks:
    for part in parts:
        yield from open_input(part)


class _Shard(NamedTuple):
    # What `{dir}` stands for.
    folder: str
    parts: list[InputShard]


class _RowRangeStage(SourceStage):
    """A source in which each shard is row ranges of one or more files, end to end."""

    lists_all_inputs = True

    def __init__(
        self,
        shards: list[_Shard],
        inputs: IndexedInputs,
        used: UsedColumns,
        columns: tuple[str, ...] | None,
    ) -> None:
        listing = SourceListing(
            "convert",
            [part for shard in shards for part in shard.parts],
            inputs.listing.fingerprint or inputs.manifest.fingerprint,
            glob=inputs.listing.glob,
            protected_paths=(*inputs.stamps, *inputs.listing.protected_paths),
        )
        super().__init__(listing, len(shards))
        self._shards, self._used, self._columns = shards, used, columns

    def opener(self) -> Opener:
        return _open_parts

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return [shard.parts for shard in self._shards]

    def require_columns(self, execution: Execution) -> None:
        files = {part.path: replace(part, item=part.path) for part in self.listing.inputs}
        require_columns(self._used, list(files.values()), execution)

    def folder(self, index: int) -> str:
        return self._shards[index].folder

    def input_provenances(self, execution: Execution) -> list[str]:
        # The files have just been hashed, so stamps are left out: a touched file is still done.
        return [
            digest([(part.item, part.expected, part.context) for part in parts])
            for _, parts in self._shards
        ]

    def origins(self, execution: Execution) -> list[Origin]:
        # The columns are included so that a job with other columns needs `overwrite`. It could
        # otherwise replace outputs with ones that hold less data.
        paths = dict.fromkeys(part.path or "" for part in self.listing.inputs)
        return [Origin(digest(store_for(path).canonical(path), self._columns)) for path in paths]

    def label(self, index: int) -> str | None:
        if not (parts := self._shards[index].parts):
            return None
        return parts[0].label() + (", and on" if len(parts) > 1 else "")
