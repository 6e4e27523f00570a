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
    """Copy files to a folder or bucket until it matches a manifest, as `shardflow sync` does.

    Only the files that are missing or wrong are copied. Each copy is checked against its digest
    before it gets its final name. Files that the manifest does not list are left alone.

    Args:
        manifest: Lists the files that the target should have.
        source: The folder or URL to copy from, which the manifest's paths are relative to. Give a
            list of mirrors to try each in turn.
        target: The folder or URL to copy to.
        overwrite: Discard a wrong file in the target when it is replaced. By default it is moved to
            `.shardflow/set-aside/` in the target.
        dry_run: Write nothing, and return what would be copied.
        quick: Assume that a file in the target is right if its size is, without reading it.
        plan: Copy only the shards in this plan.
        part: `(i, n)` to copy only part `i` of `n`, counted from 0.
        threads: How many threads hash and decompress at once. The default is the number of cores
            that this process may use.
        io_depth: How many reads or requests may wait at once. The default depends on the kind of
            storage.
        progress: A function that is called from time to time with the bytes read so far and the
            total bytes to read.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Returns:
        What was copied, and what was already right.

    Raises:
        SyncError: No source has a correct copy of some files. All the others have been copied.
        FormatError: The manifest is not valid.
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
