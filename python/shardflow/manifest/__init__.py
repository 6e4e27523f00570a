"""Saves, loads, checks, compares and merges manifests."""

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import require_manifest
from shardflow.models.record import COMPANION

if TYPE_CHECKING:
    from shardflow._storage.paths import StrPath
    from shardflow.checkpoint import Checkpoint
    from shardflow.manifest.diff import diff_manifests
    from shardflow.manifest.files import load_manifest, save_manifest
    from shardflow.manifest.merge import merge_manifests
    from shardflow.manifest.validate import validate_manifest
    from shardflow.manifest.verify import verify_manifest
else:
    __getattr__, __dir__ = lazy_names(globals(), "files", "validate", "verify", "diff", "merge")

__all__ = [
    "diff_manifests",
    "load_manifest",
    "merge_manifests",
    "remaining_records",
    "save_manifest",
    "validate_manifest",
    "verify_manifest",
]


def remaining_records(
    manifest: ShardManifest, checkpoint: "Checkpoint | StrPath"
) -> list[ShardRecord]:
    """Return the shards that a checkpoint does not have as done, in the manifest's order.

    A shard that has failed, or that has only some of its rows marked, is not done. Companions are
    never returned.

    Args:
        manifest: The manifest of the whole job.
        checkpoint: A `Checkpoint`, or the path of one.
    """
    from shardflow.checkpoint.operations import read_marks
    from shardflow.checkpoint.progress import JobProgress

    require_manifest(manifest)
    name, marks = read_marks(checkpoint)
    shards = [(row, r) for row, r in enumerate(manifest.records) if r.role != COMPANION]
    if not marks.has_paths():
        return [record for _, record in shards if record.shard_id not in marks.ids]
    progress = JobProgress(marks, manifest)
    progress.warn(name)
    return [record for row, record in shards if row not in progress.done]
