"""Turns a source into its shards."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shardflow._rows.readers.loader import as_spec
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.task import ManifestEntry
from shardflow._threads import concurrently
from shardflow.dataset._plan.glob import resolve_glob
from shardflow.dataset._plan.inputs import Expected, Input
from shardflow.dataset._plan.ops import LoadFileOp
from shardflow.dataset._plan.sources import GlobSource, ManifestSource, PlanSource, Verify
from shardflow.errors import FormatError, ShardflowError
from shardflow.manifest.base import Base, base_of
from shardflow.manifest.files import load_valid_manifest
from shardflow.models import ShardManifest, ShardRecord, ShardSlice


@dataclass
class Listing:
    title: str
    inputs: list[Input]
    fingerprint: str | None = None
    is_plan: bool = False
    # The pattern that found the inputs, or else the manifest or plan that named them.
    glob: str | None = None
    documents: tuple[str, ...] = ()


def list_source(source: Any) -> Listing:
    match source:
        case GlobSource(pattern):
            found = [
                Input(entry.path, True, entry.size, listed=entry._stamp)
                for entry in resolve_glob(source)
            ]
            return Listing(f"from_files({pattern!r})", found, glob=pattern)
        case ManifestSource(given, base_dir, verify):
            manifest = load_valid_manifest(given)
            header = manifest._has_headers()
            inputs = inputs_of(
                manifest._records_at(range(len(manifest._table()))),
                base_of(manifest, base_dir),
                verify,
                header,
            )
            title, files = (
                f"from_manifest(verify={verify!r})",
                tuple(filter(None, [manifest._file])),
            )
            return Listing(title, inputs, manifest.fingerprint, documents=files)
        case PlanSource(named, base_dir, verify, worker_id):
            from shardflow.planner import load_plan

            plan = load_plan(named, worker_id) if isinstance(named, str) else named
            base = base_of(
                ShardManifest(plan.records, root=plan.root, _file=plan._manifest_file), base_dir
            )
            inputs = inputs_of(plan.records, base, verify, plan.has_headers is not False)
            title, files = (
                f"from_plan(verify={verify!r})",
                (named,) if isinstance(named, str) else (),
            )
            return Listing(title, inputs, plan.fingerprint, is_plan=True, documents=files)
    return Listing("from_list", [Input(item) for item in source])


def inputs_of(
    records: Iterable[ShardRecord],
    base: Base,
    verify: Verify,
    header: bool,
    *,
    counts_matter: bool = False,
) -> list[Input]:
    inputs = []
    for record in records:
        if refusal := base.refusal(record.path):
            raise FormatError(refusal)
        path, rows = base.locate(record.path), record.row_count
        start, stop = (
            (record.row_start, record.row_end) if isinstance(record, ShardSlice) else (0, rows or 0)
        )
        is_sliced = counts_matter or isinstance(record, ShardSlice)
        algorithm = "blake3" if record.blake3 else "sha256"
        indexed = ManifestEntry(header, rows if is_sliced else None)
        expected = Expected(
            record.size_bytes, algorithm, getattr(record, algorithm), verify, indexed
        )
        if (start, stop) == (0, rows or 0):
            inputs.append(Input(path, True, record.size_bytes, expected))
        else:
            spec = InputFileSpec(path, row_start=start, row_end=stop)
            size = record.size_bytes * (stop - start) // max(1, rows or 0)
            inputs.append(Input(spec, True, size, expected, (start, stop)))
    return inputs


def split_large(inputs: list[Input], load: LoadFileOp) -> list[Input]:
    """Cut Parquet files between their row groups, as `approx_shard_bytes` asks."""
    from shardflow._rows.readers.parquet_arrow import split_points

    def parts(shard: Input) -> list[Input]:
        spec = as_spec(shard.item)
        try:
            points = spec and split_points(load.loader.request(spec), load.approx_shard_bytes or 0)
        except (ShardflowError, OSError):
            points = None  # its task will say what is wrong
        return shard.split(points) if points else [shard]

    found = dict(concurrently(parts, inputs, 16))
    return [part for index in range(len(inputs)) for part in found[index]]
