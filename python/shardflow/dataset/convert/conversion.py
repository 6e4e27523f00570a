"""Recuts an indexed collection into shards of one size and format, in one pass over the data.

Each output is a run of rows, known in advance from the counts. So nothing is spilled, and an
interrupted job resumes by the outputs' receipts.
"""

import bisect
import functools
import itertools
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shardflow._native import format_from_suffix
from shardflow._rows.chunks import Chunks
from shardflow._rows.operations import select_columns
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.writers.registry import MEDIA_TYPES, TABLE_FORMATS, OutputFormat
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow.dataset._plan.inputs import Input, open_input
from shardflow.dataset._plan.listing import Listing, inputs_of
from shardflow.dataset._plan.ops import MOST_SHARDS, LoadFileOp, MapBatchesOp, WriteOp
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.receipts import Origin
from shardflow.dataset._run.compiler import require_safe_outputs
from shardflow.dataset._run.run import Run
from shardflow.dataset._run.stages import SourceStage
from shardflow.dataset._run.writing import WrittenStage
from shardflow.dataset._shuffle.shuffles import cut
from shardflow.dataset.convert._row_offsets import Landmarks
from shardflow.dataset.convert._sampling import Sampler
from shardflow.errors import InputError, ShardflowWarning
from shardflow.manifest.base import Base
from shardflow.models import ShardManifest, ShardRecord


class MatchedFiles(NamedTuple):
    """The files that a pattern matched."""

    pattern: str
    # By path, as they were before they were read.
    stamps: dict[str, Stamp]
    # Those that have a row count.
    manifest: ShardManifest


def format_of(pattern: str) -> OutputFormat:
    media_type, _ = format_from_suffix(pattern)
    for name, media_types in MEDIA_TYPES.items():
        if media_type in media_types and media_type != "text/plain":
            return name
    raise InputError(f"{pattern}: the output must end in .jsonl, .jsonl.gz, .parquet or .vortex")


def conversion(
    source: MatchedFiles, op: WriteOp, columns: tuple[str, ...] | None, shard_size: int
) -> WrittenStage:
    manifest = source.manifest
    records = [record for record in manifest.records if record.row_count]
    sampler = Sampler(op, columns)
    weights = sampler.output_bytes(records)
    known = sampler.seen.union(name for schema in manifest.schemas.values() for name, _ in schema)
    if columns and records:
        _check_columns(columns, known.intersection(columns))
    _warn_of_losses(records, sampler, columns is None)
    count = max(1, math.ceil(sum(weights) / shard_size))
    rows = [record.row_count or 0 for record in records]
    if min(count, sum(rows)) > MOST_SHARDS:
        raise InputError(f"that size would make more than {MOST_SHARDS:,} shards")
    inputs = inputs_of(records, Base(None), "size", True, counts_matter=True)
    inputs = [replace(whole, pinned=source.stamps[whole.item]) for whole in inputs]
    shares = cut(zip(inputs, rows, strict=True), _even_counts(records, weights, count))
    stage = _RunsStage([[_part(*part) for part in share] for share in shares], source, columns)
    stage.steps.append(LoadFileOp(Loader(keeps_place=True), columns))
    if columns and op.format in TABLE_FORMATS:
        present = tuple(name for name in columns if name in known)
        stage.steps.append(MapBatchesOp(functools.partial(_padded, columns, present)))
    written = WrittenStage(op, stage)
    require_safe_outputs(written)
    return written


def _part(whole: Input, start: int, stop: int) -> Input:
    assert whole.path
    return replace(whole, item=InputFileSpec(whole.path, row_start=start, row_end=stop))


def _even_counts(records: list[ShardRecord], weights: Sequence[float], shards: int) -> list[int]:
    """Return each shard's rows."""
    rows_before = [0, *itertools.accumulate(record.row_count or 0 for record in records)]
    weight_before = [0, *itertools.accumulate(weights)]
    landmarks = functools.lru_cache(1)(lambda file: Landmarks(records[file]))
    shards = min(shards, rows_before[-1])
    ends = {0, rows_before[-1]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShardflowWarning)  # indexing has given them
        for number in range(1, shards):
            target = weight_before[-1] * number / shards
            file = bisect.bisect_right(weight_before, target) - 1
            share = (target - weight_before[file]) / weights[file]
            ends.add(rows_before[file] + landmarks(file).row_at(share))
    return [end - start for start, end in itertools.pairwise(sorted(ends))] or [0]


def _check_columns(columns: tuple[str, ...], seen: set[str]) -> None:
    missing = ", ".join(repr(name) for name in columns if name not in seen)
    if missing and not seen:
        raise InputError(f"the records have none of the columns {missing}; `head` shows them")
    if missing:
        _warn(f"the first records have no {missing}")


def _warn_of_losses(records: list[ShardRecord], sampler: Sampler, is_whole: bool) -> None:
    """Other tools show these as part of the data, though no record holds them."""
    folders = {os.path.dirname(record.path) for record in records}
    parts = {part for folder in folders for part in folder.split("/") if "=" in part[1:]}
    keys = sorted({part.partition("=")[0] for part in parts} - sampler.seen)
    if keys and is_whole:
        _warn(
            f"the values of {', '.join(map(repr, keys))} are only in folders' names, so the "
            "outputs will lack them; convert each folder by itself to keep them apart"
        )
    if b"huggingface" in sampler.metadata:
        _warn("the outputs will lack Hugging Face's features, such as the names of class labels")


def _warn(message: str) -> None:
    warnings.warn(message, ShardflowWarning, stacklevel=3)


def _padded(columns: tuple[str, ...], present: tuple[str, ...], batch: Any) -> Any:
    """A table cannot hold records with no columns, as those before a late one would be."""
    import pyarrow as pa

    for name in present:
        if batch.schema.get_field_index(name) < 0:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
    return select_columns(batch, columns)


def _open_all(parts: list[Input]) -> Chunks:
    for part in parts:
        yield from open_input(part)


class _RunsStage(SourceStage):
    """Each shard is several inputs, end to end."""

    has_all_inputs = True

    def __init__(
        self, runs: list[list[Input]], source: MatchedFiles, columns: tuple[str, ...] | None
    ) -> None:
        parts, files = [part for run in runs for part in run], tuple(source.stamps)
        fingerprint = source.manifest.fingerprint
        super().__init__(
            Listing("convert", parts, fingerprint, glob=source.pattern, documents=files)
        )
        self.total, self.head, self._runs, self._columns = len(runs), _open_all, runs, columns

    def arguments(self, run: Run) -> Sequence[Any]:
        return self._runs

    def first_provenances(self, run: Run) -> list[str]:
        # The digests have just been checked, so a file that was only touched is still done.
        return [digest([(part.item, part.expected) for part in parts]) for parts in self._runs]

    def origin(self, run: Run, index: int) -> Origin | None:
        return None

    def origins(self, run: Run) -> list[Origin]:
        """With other columns it is another conversion, which would replace data with less."""
        paths = dict.fromkeys(part.path or "" for part in self.inputs)
        return [Origin(digest(store_for(path).canonical(path), self._columns)) for path in paths]

    def label(self, index: int) -> str | None:
        parts = self._runs[index]
        return parts[0].label() + (", and on" if parts[1:] else "") if parts else None

    def stem(self, index: int) -> str | None:
        return None

    def weight(self, index: int) -> int:
        return 0
