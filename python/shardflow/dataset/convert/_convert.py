"""Runs a conversion of inputs that have been indexed, and checks its result."""

from dataclasses import dataclass

from shardflow._rows.writers.options import TableOptions
from shardflow._rows.writers.registry import TABLE_FORMATS
from shardflow._storage.urls import normalize_url
from shardflow.dataset._context import Context
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset._run.writing import SHARDS_SKIPPED_COUNTER
from shardflow.dataset.convert._indexing import ByteProgress, IndexedInputs
from shardflow.dataset.convert._options import ConvertOptions
from shardflow.dataset.convert._planning import plan_conversion
from shardflow.errors import FormatError
from shardflow.models import ShardManifest


@dataclass(frozen=True)
class ConvertResult:
    # The manifest of the outputs.
    manifest: ShardManifest
    # How many of the outputs an earlier run had finished.
    shards_already_done: int
    # The bad records that were dropped, in this run or an earlier one.
    rows_skipped: int


def convert_files(
    inputs: IndexedInputs, options: ConvertOptions, progress: ByteProgress
) -> ConvertResult:
    """Write the outputs, or those that an interrupted conversion has left to do."""
    table = TableOptions(as_json=options.as_json, on_error=options.on_error)
    op = WriteOp(
        options.output_format(),
        normalize_url(options.output_pattern),
        table if options.output_format() in TABLE_FORMATS else None,
        skip_existing=True,
        manifest=options.manifest and normalize_url(options.manifest),
        overwrite=options.overwrite,
    )
    stage = plan_conversion(inputs, op, options)
    size, rows = inputs.manifest.total_size_bytes, inputs.manifest.total_rows
    result = Context(options.workers)._execute_stage(
        stage, progress=lambda _, done, total: progress(size * done // total, size)
    )
    outputs = result.manifest
    assert outputs
    num_skipped = (rows or 0) - (outputs.total_rows or 0)
    if num_skipped < 0 or (num_skipped and options.on_error == "raise"):
        raise FormatError(f"{outputs.total_rows} rows were written, but {rows} indexed")
    return ConvertResult(outputs, result.counters.get(SHARDS_SKIPPED_COUNTER, 0), num_skipped)
