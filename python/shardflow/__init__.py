"""Index folders of ML shards into a manifest; verify, diff, plan and resume from it.

A *shard* is one data file of a dataset. A *manifest* lists the shards, with the size, digest and
row count of each. Start with `build_manifest`, and pass its result to `save_manifest`,
`verify_manifest`, `build_worker_plan` or `RowStream`.
"""

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names

if TYPE_CHECKING:
    from shardflow._sync import SyncResult, sync_manifest
    from shardflow.checkpoint import Checkpoint
    from shardflow.dataset import (
        Context,
        Dataset,
        InputFileSpec,
        ZephyrContext,
        col,
        lit,
        worker_context,
    )
    from shardflow.doctor import (
        DoctorCheck,
        diagnostics_to_json,
        diagnostics_to_markdown,
        run_diagnostics,
    )
    from shardflow.index import build_manifest
    from shardflow.manifest import (
        diff_manifests,
        load_manifest,
        merge_manifests,
        remaining_records,
        save_manifest,
        validate_manifest,
        verify_manifest,
    )
    from shardflow.models import ShardManifest, ShardRecord, ShardSlice
    from shardflow.planner import (
        WorkerPlan,
        build_worker_plan,
        load_plan,
        plan_all_workers,
        plan_epoch,
    )
    from shardflow.reports import manifest_summary
    from shardflow.stream import Mixture, Rows, RowStream, TokenStream

__version__ = "0.3.0"

__all__ = [
    "Checkpoint",
    "Context",
    "Dataset",
    "DoctorCheck",
    "InputFileSpec",
    "Mixture",
    "RowStream",
    "Rows",
    "ShardManifest",
    "ShardRecord",
    "ShardSlice",
    "SyncResult",
    "TokenStream",
    "WorkerPlan",
    "ZephyrContext",
    "build_manifest",
    "build_worker_plan",
    "col",
    "diagnostics_to_json",
    "diagnostics_to_markdown",
    "diff_manifests",
    "lit",
    "load_manifest",
    "load_plan",
    "manifest_summary",
    "merge_manifests",
    "plan_all_workers",
    "plan_epoch",
    "remaining_records",
    "run_diagnostics",
    "save_manifest",
    "sync_manifest",
    "validate_manifest",
    "verify_manifest",
    "worker_context",
]

# A name is sought in these modules in order, and each one that is tried gets imported. So
# those that load their own names lazily come first.
_MODULES = (
    "errors",
    "dataset",
    "models",
    "manifest",
    "reports",
    "checkpoint",
    "planner",
    "stream",
    "index",
    "doctor",
    "_sync",
)

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(globals(), *_MODULES)
