"""Makes a folder or a bucket match a manifest.

The *target* is the place that is made to match, and each *source* is a mirror to copy from. `job`
finds what the target lacks, `transfer` copies that from one source, and `targets` gives the copies
their names. `places` reads from either.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardflow._scan.options import ProgressCallback, ScanOptions
from shardflow._storage.options import StorageOptions, scope_options, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._sync.job import SyncOptions, SyncResult, run_sync
from shardflow.errors import FormatError, SyncError
from shardflow.manifest.validate import validate_manifest
from shardflow.manifest.verify import find_planned_rows
from shardflow.models import ShardManifest
from shardflow.models.manifest import require_manifest
from shardflow.models.part import Part

if TYPE_CHECKING:
    from shardflow.planner import WorkerPlan

__all__ = ["SyncResult", "sync_manifest"]


def sync_manifest(
    manifest: ShardManifest,
    source: StrPath | Sequence[StrPath],
    target: StrPath,
    *,
    overwrite: bool = False,
    dry_run: bool = False,
    quick: bool = False,
    plan: "WorkerPlan | None" = None,
    part: tuple[int, int] | None = None,
    threads: int | None = None,
    io_depth: int | None = None,
    progress: ProgressCallback | None = None,
    storage_options: StorageOptions | None = None,
) -> SyncResult:
    """Copy the files that the target lacks or has wrong, checking each against its digest.

    If no source has some file right, the rest are copied and then `SyncError` is raised.

    Args:
        source: A folder or URL that the manifest's paths are below, or a list of such mirrors.
        overwrite: Replace a file that differs. By default it is first set aside.
        dry_run: Write nothing, and return what would be copied.
        quick: Take a file in the target to be right if its size is, without reading it.
        plan: Sync only the shards of this plan.
        part: `(i, n)` syncs only share `i` of `n`, counted from 0.
        progress: Called with the bytes read so far and the bytes to read in all.
    """
    require_manifest(manifest)
    if faults := validate_manifest(manifest):
        raise FormatError(f"the manifest is not valid: {faults[0]}")
    if plan is not None and not hasattr(plan, "records"):
        raise TypeError("plan must be a WorkerPlan; `load_plan` reads one from a file")
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    options = SyncOptions(
        scan=ScanOptions(threads=threads, io_depth=io_depth),
        overwrite=overwrite,
        dry_run=dry_run,
        quick=quick,
        rows=None if plan is None else find_planned_rows(manifest, plan.records),
        part=Part.given(part),
    )
    with using_scopes(scope_options(storage_options, *sources, target)):
        result = run_sync(
            manifest, [os.fspath(s) for s in sources], os.fspath(target), options, progress
        )
    if result.failed:
        raise SyncError(result.failed, result)
    return result
