"""Loads and checks the manifest that `--update` or `--append-only` is about to replace."""

import re
from collections.abc import Callable

from shardflow._scan.options import Hash
from shardflow._storage.documents import open_document
from shardflow._threads import in_background
from shardflow.errors import FormatError, InputError
from shardflow.index.indexer import PreviousManifest
from shardflow.manifest.files import load_manifest
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of


def start_loading_previous(path: str, warn: Callable[[str], object]) -> PreviousManifest:
    """Load an update's earlier output in the background, and return a function that waits for it.

    A damaged file gives None if it can be replaced without losing any metadata.
    """
    wait_for_manifest = in_background(lambda: load_manifest(path))

    def wait() -> ShardManifest | None:
        try:
            return wait_for_manifest()
        except FormatError as error:
            if _may_hold_metadata(path):
                remedy = "its metadata would be lost, so mend or remove it and update again"
                raise FormatError(f"{error}; {remedy}") from None
            warn(f"{error}; it is replaced")
            return None

    return wait


def _may_hold_metadata(path: str) -> bool:
    """Search a damaged manifest. Only plain JSON, as we write it, can be shown to have none."""
    with open_document(path) as file:
        text = file.read()
    return not text.startswith(b'{\n  "') or bool(re.search(rb'"metadata": *\{\s*"', text))


def require_comparable(manifest: ShardManifest, hash: Hash) -> None:
    """Raise unless a scan with this hash would have a digest in common with the manifest."""
    if hash not in (*digests_of(manifest._table()), "both"):
        raise InputError(f"it has no {hash} digests to compare; use --hash both")
