"""Runs a conversion of inputs that have been indexed, and checks its result."""

import warnings
from dataclasses import dataclass

from shardflow._native import format_from_suffix
from shardflow._rows.writers.registry import MEDIA_TYPES, OutputFormat
from shardflow._storage.urls import normalize_url
from shardflow.dataset._context import Context
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset._plan.output_patterns import pattern_fields
from shardflow.dataset._run.writing import SHARDS_SKIPPED_COUNTER
from shardflow.dataset.convert._indexing import ByteProgress, IndexedInputs
from shardflow.dataset.convert._planning import plan_conversion
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.models import ShardManifest


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """What to write. A bad pattern is refused at once, so before any input is indexed."""

    # Its suffix picks the format and the compression.
    output_pattern: str
    # Roughly the most bytes that one output may take on disk.
    shard_size: int
    # The columns to keep, in order. None keeps them all.
    columns: tuple[str, ...] | None = None
    # Where to save the manifest of the outputs.
    manifest: str | None = None
    overwrite: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        pattern = self.output_pattern
        if "stem" in pattern_fields(pattern):
            raise InputError(f"{pattern}: an output may hold several inputs, so it has no stem")
        _output_format(pattern)


@dataclass(frozen=True)
class ConvertResult:
    # The manifest of the outputs.
    manifest: ShardManifest
    # How many of the outputs an earlier run had finished.
    shards_already_done: int


def convert_files(
    inputs: IndexedInputs, options: ConvertOptions, progress: ByteProgress
) -> ConvertResult:
    """Write the outputs, or those that an interrupted conversion has left to do."""
    op = WriteOp(
        _output_format(options.output_pattern),
        normalize_url(options.output_pattern),
        skip_existing=True,
        manifest=options.manifest and normalize_url(options.manifest),
        overwrite=options.overwrite,
    )
    stage = plan_conversion(inputs, op, options.columns, options.shard_size)
    size, rows = inputs.manifest.total_size_bytes, inputs.manifest.total_rows
    result = Context(options.workers)._execute_stage(
        stage, progress=lambda _, done, total: progress(size * done // total, size)
    )
    outputs = result.manifest
    assert outputs
    if outputs.total_rows != rows:
        raise FormatError(f"{outputs.total_rows} rows were written, but {rows} indexed")
    if len(outputs.schemas) > 1:
        message = "the outputs differ in their columns or types; `inspect` shows how"
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    return ConvertResult(outputs, result.counters.get(SHARDS_SKIPPED_COUNTER, 0))


def _output_format(pattern: str) -> OutputFormat:
    media_type, _ = format_from_suffix(pattern)
    for name, media_types in MEDIA_TYPES.items():
        if media_type in media_types and media_type != "text/plain":
            return name
    raise InputError(f"{pattern}: the output must end in .jsonl, .jsonl.gz, .parquet or .vortex")
