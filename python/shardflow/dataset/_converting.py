"""Recuts an indexed collection into shards of one size and format, in one pass over the data.

Each output is a run of rows, known in advance from the counts. So nothing is spilled, and an
interrupted job resumes by the outputs' receipts.
"""

import bisect
import itertools
import math
import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from shardflow.dataset._chunks import Chunk, Chunks, is_batch
from shardflow.dataset._compiling import require_safe_outputs
from shardflow.dataset._digest import digest
from shardflow.dataset._inputs import Input, open_input
from shardflow.dataset._listing import inputs_of
from shardflow.dataset._ops import MOST_SHARDS, LoadFileOp, WriteOp
from shardflow.dataset._running import Run
from shardflow.dataset._shuffles import cut
from shardflow.dataset._stages import Identity, SourceStage
from shardflow.dataset._writing import WrittenStage
from shardflow.dataset.readers._loading import Loader
from shardflow.dataset.readers._request import InputFileSpec
from shardflow.dataset.writers._formats import MEDIA_TYPES, OutputFormat, write
from shardflow.errors import InputError, ShardflowWarning
from shardflow.manifest._base import Base
from shardflow.models import ShardManifest, ShardRecord
from shardflow_native._native import _claim

_SAMPLED_FILES = 3
_SAMPLED_BYTES = 2 << 20


def format_of(pattern: str) -> OutputFormat:
    media_type, _ = _claim(pattern)
    for name, media_types in MEDIA_TYPES.items():
        if media_type in media_types and media_type != "text/plain":
            return name
    raise InputError(f"{pattern}: the output must end in .jsonl, .jsonl.gz, .parquet or .vortex")


def conversion(
    manifest: ShardManifest,
    pattern: str,
    columns: tuple[str, ...] | None,
    shard_size: int,
    manifest_path: str | None,
) -> WrittenStage:
    """Every record of the manifest must have a count."""
    op = WriteOp(format_of(pattern), pattern, skip_existing=True, manifest=manifest_path)
    records = [record for record in manifest.records if record.row_count]
    weights = _output_bytes(records, op, columns)
    count = max(1, math.ceil(sum(weights) / shard_size))
    rows = [record.row_count or 0 for record in records]
    if min(count, sum(rows)) > MOST_SHARDS:
        raise InputError(f"that size would make more than {MOST_SHARDS:,} shards")
    inputs = inputs_of(records, Base(None, explicit=False), "size", True, counts_matter=True)
    shares = cut(zip(inputs, rows, strict=True), _even_counts(rows, weights, count))
    stage = _RunsStage([[_part(*part) for part in share] for share in shares], manifest)
    stage.steps.append(LoadFileOp(Loader(keeps_place=True), columns))
    written = WrittenStage(op, stage)
    require_safe_outputs(written)
    return written


def _part(whole: Input, start: int, stop: int) -> Input:
    assert whole.path
    return replace(whole, item=InputFileSpec(whole.path, row_start=start, row_end=stop))


def _even_counts(rows: Sequence[int], weights: Sequence[float], shards: int) -> list[int]:
    """Return each shard's rows, taking all the rows of a file to weigh the same."""
    rows_before = [0, *itertools.accumulate(rows)]
    weight_before = [0, *itertools.accumulate(weights)]
    shards = min(shards, rows_before[-1])
    ends = {0, rows_before[-1]}
    for number in range(1, shards):
        target = weight_before[-1] * number / shards
        file = bisect.bisect_right(weight_before, target) - 1
        ends.add(
            rows_before[file] + round(rows[file] * (target - weight_before[file]) / weights[file])
        )
    return [end - start for start, end in itertools.pairwise(sorted(ends))] or [0]


def _output_bytes(
    records: list[ShardRecord], op: WriteOp, columns: tuple[str, ...] | None
) -> list[float]:
    """Estimate what each file will come to, by converting the start of a few of each kind."""
    kinds = defaultdict(list)
    for record in records:
        kinds[record.media_type, record.compression, record.schema_id].append(record)
    ratios, seen = {}, set[str]()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, os.path.basename(str(op.pattern)))

        def size_of(chunks: Iterable[Any]) -> int:
            return write(op.format, map(Chunk, chunks), path, None).stamp.size

        for kind, alike in kinds.items():
            read = written = 0.0
            for record in sorted(alike, key=lambda record: -record.size_bytes)[:_SAMPLED_FILES]:
                share = min(1, _SAMPLED_BYTES / record.size_bytes)
                rows = math.ceil(share * (record.row_count or 0))
                spec = InputFileSpec(
                    record.path, columns=list(columns) if columns else None, row_end=rows
                )
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ShardflowWarning)  # indexing has given them
                    sample = [_noting(each, seen) for each in Loader().load(spec)]
                read += record.size_bytes * rows / (record.row_count or 1)
                if columns is None or seen:
                    written += size_of(sample)
            ratios[kind] = max(written, 1) / read
    _check_columns(columns if records else None, seen)
    return [r.size_bytes * ratios[r.media_type, r.compression, r.schema_id] for r in records]


def _noting(rows: Any, seen: set[str]) -> Any:
    if is_batch(rows):
        seen.update(rows.schema.names)
        return rows
    rows = list(rows)
    seen.update(name for row in rows if isinstance(row, dict) for name in row)
    return rows


def _check_columns(columns: tuple[str, ...] | None, seen: set[str]) -> None:
    missing = ", ".join(repr(name) for name in columns or () if name not in seen)
    if missing and not seen:
        raise InputError(f"the first records have none of the columns {missing}; `head` shows them")
    if missing:
        warnings.warn(f"the first records have no {missing}", ShardflowWarning, stacklevel=2)


def _open_all(parts: list[Input]) -> Chunks:
    for part in parts:
        yield from open_input(part)


class _RunsStage(SourceStage):
    """Each shard is several inputs, end to end."""

    def __init__(self, runs: list[list[Input]], manifest: ShardManifest) -> None:
        super().__init__("convert", [part for run in runs for part in run], manifest.fingerprint)
        self.total, self.head, self._runs = len(runs), _open_all, runs

    def arguments(self, run: Run) -> Sequence[Any]:
        return self._runs

    def first_identities(self, run: Run) -> list[Identity]:
        # The digests have just been checked, so a file that was only touched is still done.
        return [
            Identity("convert", None, digest([(part.item, part.expected) for part in parts]))
            for parts in self._runs
        ]

    def label(self, index: int) -> str | None:
        parts = self._runs[index]
        return parts[0].label() + (", and on" if parts[1:] else "") if parts else None

    def stem(self, index: int) -> str | None:
        return None

    def weight(self, index: int) -> int:
        return 0
