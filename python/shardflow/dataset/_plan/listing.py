"""Lists the shards of each kind of source."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from shardflow._layout.partitions import partition_of, types_of_manifest, types_of_paths
from shardflow._rows.readers.contexts import ContextOf, manifest_contexts
from shardflow._rows.readers.loader import as_spec
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.task import FileContext
from shardflow._scan.selection import Filters, input_folder
from shardflow._seek.file import SeekFile, encode_options, find_entry, is_there, keys_of
from shardflow._storage.paths import local_name
from shardflow._threads import concurrently
from shardflow.dataset._plan.glob import resolve_glob
from shardflow.dataset._plan.inputs import ExpectedFile, InputShard
from shardflow.dataset._plan.ops import LoadFileOp
from shardflow.dataset._plan.sources import GlobSource, ManifestSource, PlanSource, Verify
from shardflow.errors import FormatError, ShardflowError
from shardflow.manifest.base import Base, base_of
from shardflow.manifest.files import load_valid_manifest
from shardflow.models import ShardManifest, ShardRecord, ShardSlice
from shardflow.models.record import COMPANION
from shardflow.models.table import from_records

if TYPE_CHECKING:
    from shardflow.planner import WorkerPlan

# Bounds the Parquet footers that are fetched at once.
_FOOTER_THREADS = 16
# A longer text is a record, and not a path.
_MAX_PATH_LENGTH = 4096


@dataclass
class SourceListing:
    """A source's shards, and what else a write needs to know about the source."""

    # How `explain` shows the source.
    title: str
    inputs: list[InputShard]
    # The fingerprint of the manifest, if the shards come from a manifest or a plan.
    fingerprint: str | None = None
    is_plan: bool = False
    # The pattern that found the inputs, which no output may match.
    glob: str | None = None
    # Further files that no output may replace, such as the manifest that named the inputs.
    protected_paths: tuple[str, ...] = ()


def list_source(source: Any) -> SourceListing:
    match source:
        case GlobSource():
            return _list_glob(source)
        case ManifestSource():
            return _list_manifest(source)
        case PlanSource():
            return _list_plan(source)
    return _list_items(source)


def _list_items(items: Iterable[Any]) -> SourceListing:
    """Any item may be a path, so those that look partitioned are typed together."""
    inputs = list(map(InputShard, items))
    names = (s.item.path if isinstance(s.item, InputFileSpec) else s.item for s in inputs)
    paths = [os.fspath(name) for name in names if isinstance(name, str | os.PathLike)]
    if all(len(path) <= _MAX_PATH_LENGTH for path in paths) and (types := types_of_paths(paths)):
        inputs = [
            replace(s, context=FileContext(partition=partition_of(s.path, types))) if s.path else s
            for s in inputs
        ]
    return SourceListing("from_list", inputs)


def _list_glob(source: GlobSource) -> SourceListing:
    inputs = [
        InputShard(
            entry.path,
            is_file=True,
            size=entry.size,
            context=FileContext(partition=entry._partition),
            listed_stamp=entry._stamp,
        )
        for entry in resolve_glob(source)
    ]
    return SourceListing(f"from_files({source.pattern!r})", inputs, glob=source.pattern)


def _list_manifest(source: ManifestSource) -> SourceListing:
    manifest = load_valid_manifest(source.manifest)
    return list_manifest(manifest, base_of(manifest, source.base_dir), source.verify)


def list_manifest(
    manifest: ShardManifest, base: Base, verify: Verify, filters: Filters | None = None
) -> SourceListing:
    context_of = manifest_contexts(
        manifest._format_options(), types_of_manifest(manifest), manifest.root
    )
    table = manifest._table()
    rows: Sequence[int] = range(len(table))
    if filters is not None:
        filters = replace(filters, below=input_folder(manifest.selection, table))
        rows = list(itertools.compress(rows, filters.admit(table.column("path"))))
    return SourceListing(
        f"from_manifest(verify={verify!r})",
        inputs_from_records(manifest._records_at(rows), base, verify, context_of),
        manifest.fingerprint,
        protected_paths=(manifest._file,) if manifest._file else (),
    )


def _list_plan(source: PlanSource) -> SourceListing:
    from shardflow.planner import load_plan

    given = source.plan
    plan = load_plan(given, source.worker_id) if isinstance(given, str) else given
    manifest = ShardManifest(plan.records, root=plan.root, _file=plan._manifest_file)
    types = {column["name"]: column["type"] for column in plan.partitions or ()}
    base = base_of(manifest, source.base_dir)
    context_of = manifest_contexts(plan._format_options(), types, plan.root)
    inputs = inputs_from_records(plan.records, base, source.verify, context_of)
    return SourceListing(
        f"from_plan(verify={source.verify!r})",
        _with_seek_points(inputs, plan),
        plan.fingerprint,
        is_plan=True,
        protected_paths=(given,) if isinstance(given, str) else (),
    )


def _with_seek_points(inputs: list[InputShard], plan: "WorkerPlan") -> list[InputShard]:
    """Give each part of a file its seek points. Where they cannot be had, it is read without."""
    files = cast(Sequence[SeekFile], plan._seek_files)
    if not any(shard.plan_rows for shard in inputs):
        return inputs
    if plan.seek_points and is_there(path := local_name(plan.seek_points)):
        files = [SeekFile.load(path)]
    files = [file for file in files if file.options == encode_options(plan._format_options())]
    records = [record for record in plan.records if record.role != COMPANION]
    keys = keys_of(from_records(records, whole=False)) if files else []
    for index, key in enumerate(keys):
        if key and inputs[index].plan_rows and (entry := find_entry(files, key)):
            inputs[index] = replace(inputs[index], seek=(records[index], entry))
    return inputs


def inputs_from_records(
    records: Iterable[ShardRecord],
    base: Base,
    verify: Verify,
    context_of: ContextOf,
    *,
    check_row_counts: bool = False,
) -> list[InputShard]:
    """Make a shard of each record but the companions.

    A slice's reader always checks the file's row count. `check_row_counts` asks the same for whole
    files, for a caller that is going to cut them.
    """
    inputs = []
    for record in (record for record in records if record.role != COMPANION):
        if refusal := base.refusal(record.path):
            raise FormatError(refusal)
        path, rows, size = base.locate(record.path), record.row_count, record.size_bytes
        is_cut = check_row_counts or isinstance(record, ShardSlice)
        context = replace(context_of(record), rows=rows) if is_cut else context_of(record)
        algorithm = "blake3" if record.blake3 else "sha256"
        expected = ExpectedFile(size, algorithm, getattr(record, algorithm), verify)
        shard = InputShard(path, is_file=True, size=size, expected=expected, context=context)
        if isinstance(record, ShardSlice) and (record.row_start, record.row_end) != (0, rows or 0):
            start, stop = record.row_start, record.row_end
            shard = InputShard(
                InputFileSpec(path, row_start=start, row_end=stop),
                is_file=True,
                size=size * (stop - start) // max(1, rows or 0),
                expected=expected,
                context=context,
                plan_rows=(start, stop),
            )
        inputs.append(shard)
    return inputs


def split_large_files(inputs: list[InputShard], load: LoadFileOp) -> list[InputShard]:
    """Cut Parquet files between their row groups, as `approx_shard_bytes` asks."""
    from shardflow._rows.readers.parquet_arrow import split_points

    def split(shard: InputShard) -> list[InputShard]:
        spec = as_spec(shard.item)
        try:
            points = spec and split_points(
                load.loader.request(spec, shard.context), load.approx_shard_bytes or 0
            )
        except (ShardflowError, OSError):
            points = None  # The shard's task will report the error, with the shard's name.
        return shard.split(points) if points else [shard]

    parts = dict(concurrently(split, inputs, _FOOTER_THREADS))
    return [part for index in range(len(inputs)) for part in parts[index]]
