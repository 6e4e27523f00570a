"""Save, load, check and compare manifests."""

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names
from shardflow.models import ShardManifest, ShardRecord

if TYPE_CHECKING:
    from shardflow.manifest._diff import diff_manifests
    from shardflow.manifest._files import load_manifest, save_manifest
    from shardflow.manifest._merge import merge_manifests
    from shardflow.manifest._validate import validate_manifest
    from shardflow.manifest._verify import verify_manifest
    from shardflow.models._marks import Marked
    from shardflow.storage import StrPath
else:
    __getattr__, __dir__ = lazy_names(
        globals(), "_files", "_validate", "_verify", "_diff", "_merge"
    )

__all__ = [
    "diff_manifests",
    "load_manifest",
    "merge_manifests",
    "remaining_records",
    "save_manifest",
    "validate_manifest",
    "verify_manifest",
]


def remaining_records(manifest: ShardManifest, checkpoint: "Marked | StrPath") -> list[ShardRecord]:
    """Return the records that a `Checkpoint`, or the one at a path, lacks, in manifest order.

    A shard with only some rows marked remains.
    """
    from shardflow.models._progress import Progress
    from shardflow.storage._journal import read_marks

    name, marks = read_marks(checkpoint)
    if not marks.has_paths():
        return [record for record in manifest.records if record.shard_id not in marks.ids]
    progress = Progress(marks, manifest)
    progress.warn(name)
    return [record for row, record in enumerate(manifest.records) if row not in progress.done]
