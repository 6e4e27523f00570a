"""Finds what has changed since an older manifest, however its paths were spelled."""

import os
from typing import NamedTuple

from shardflow._scan.selection import input_folder
from shardflow._storage.paths import is_within, local_name, locate, stored_name
from shardflow._storage.urls import is_url, redact_url
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of


class Changes(NamedTuple):
    """The paths of an older manifest whose content has changed, and those that are gone."""

    changed: list[str]
    removed: list[str]


def find_changes(old: ShardManifest, new: ShardManifest) -> Changes:
    """Compare sizes and shared digests. With no digest in common, only sizes can show a change."""
    before, after = (manifest._table() for manifest in align_paths(old, new))
    digests = [name for name in digests_of(before) if name in digests_of(after)]
    removed, _, pairs = before.compare(after, ["size_bytes", *digests])
    changed = before.take([row for row, _ in pairs]).column("path")
    return Changes(changed, before.take(removed).column("path"))


def align_paths(old: ShardManifest, new: ShardManifest) -> tuple[ShardManifest, ShardManifest]:
    """Return both manifests with one path for each file, however their inputs were spelled.

    If one input folder lies inside the other, files are matched by where they really are.
    Otherwise one folder is taken for a copy of the other.
    """
    old_folder, new_folder = (input_folder(m.selection, m._table()) for m in (old, new))
    if old.root == new.root and old_folder == new_folder:
        return old, new
    old_real, new_real = _real_folder(old, old_folder), _real_folder(new, new_folder)
    if is_within(new_real, old_real):
        old_folder += stored_name(new_real.removeprefix(old_real))
    elif is_within(old_real, new_real):
        inside = new_folder + stored_name(old_real.removeprefix(new_real))
        return old._with_table(old._table(whole=True).rebased(old_folder, inside)), new
    return old, new._with_table(new._table(whole=True).rebased(new_folder, old_folder))


def _real_folder(manifest: ShardManifest, stored_folder: str) -> str:
    folder = locate(local_name(manifest.root or ""), stored_folder)
    return os.path.join(redact_url(folder) if is_url(folder) else os.path.realpath(folder), "")
