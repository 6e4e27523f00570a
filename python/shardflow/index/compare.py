"""Compares a new index with an earlier manifest, for `--check`, `--update` and `--append-only`."""

import os
from dataclasses import replace
from typing import NamedTuple

from shardflow._scan.arguments import add_arguments, add_paths
from shardflow._scan.inputs import Inputs
from shardflow._scan.options import FileSet, ScanOptions
from shardflow._scan.patterns import escape_glob
from shardflow._scan.scan import MISSING_ERRNOS, stat_files, without_rows
from shardflow._scan.selection import Filters, decode_selection, input_folder
from shardflow._storage.paths import is_within, local_name, locate, stored_name
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import FormatError, InputError
from shardflow.manifest.base import Base
from shardflow.models import ShardManifest
from shardflow.models.manifest import digests_of


class Changes(NamedTuple):
    changed: list[str]
    removed: list[str]


def find_changes(old: ShardManifest, new: ShardManifest) -> Changes:
    """With no digest in common, only sizes can show a change."""
    before, after = (manifest._table() for manifest in align_paths(old, new))
    digests = [name for name in digests_of(before) if name in digests_of(after)]
    removed, _, pairs = before.compare(after, ["size_bytes", *digests])
    changed = before.take([row for row, _ in pairs]).column("path")
    return Changes(changed, before.take(removed).column("path"))


def align_paths(old: ShardManifest, new: ShardManifest) -> tuple[ShardManifest, ShardManifest]:
    """Spell the paths of both alike, however their inputs were spelled.

    Input folders that lie one in the other are compared in place. Any others are copies.
    """
    old_folder, new_folder = (input_folder(m.selection, m._table()) for m in (old, new))
    old_place, new_place = _place(old, old_folder), _place(new, new_folder)
    if old.root == new.root and old_folder == new_folder:
        return old, new
    if is_within(new_place, old_place):
        old_folder += stored_name(new_place.removeprefix(old_place))
    elif is_within(old_place, new_place):
        inside = new_folder + stored_name(old_place.removeprefix(new_place))
        return old._with_table(old._table(whole=True).rebased(old_folder, inside)), new
    return old, new._with_table(new._table(whole=True).rebased(new_folder, old_folder))


def _place(manifest: ShardManifest, folder: str) -> str:
    place = locate(local_name(manifest.root or ""), folder)
    return os.path.join(redact_url(place) if is_url(place) else os.path.realpath(place), "")


def with_settings_of(
    manifest: ShardManifest, filters: Filters, request: ScanOptions
) -> tuple[Filters, ScanOptions]:
    """Fill in what the user did not give from how the manifest was made."""
    stored, selection = decode_selection(manifest.selection)[1], manifest.selection or {}
    filters = Filters(
        filters.include or stored.include,
        filters.exclude or stored.exclude,
        filters.hidden and stored.hidden,
    )
    digests = digests_of(manifest._table())
    is_comparable = request.hash in (*digests, "both") or not digests
    return filters, replace(
        request,
        hash=request.hash if is_comparable else "sha256" if "sha256" in digests else "blake3",
        rows=request.rows and (request.deep or selection.get("rows") is not False),
        header=request.header and manifest._has_headers(),
        deep=request.deep or (request.rows and selection.get("deep") is True),
    )


def inputs_of(manifest: ShardManifest, base: Base) -> Inputs:
    """Return the inputs that made a manifest, less the files that have gone."""
    if manifest.part:
        raise InputError(f"{manifest._file}: it is only a part; `merge` the parts first")
    table, (searches, _) = manifest._table(), decode_selection(manifest.selection)
    unusual = table.take(table.rows_with_unsafe_paths()).column("path")
    for path in [*unusual, *(folder for folder, _ in searches)]:
        if refusal := base.refusal(os.path.join(path, "") if path else path):
            raise FormatError(f"{manifest._file}: {refusal}")

    inputs = Inputs()
    for folder, patterns in searches:
        place = base.locate(os.path.join(folder, "")) or os.curdir
        if patterns:
            add_arguments(
                inputs, (os.path.join(escape_glob(place), local_name(p)) for p in patterns)
            )
        else:
            add_paths(inputs, [place])
    folders = tuple(os.path.join(folder, "") for folder, patterns in searches if not patterns)
    rows = [row for row, path in enumerate(table.column("path")) if not path.startswith(folders)]
    named, folder = table.take(rows).rebased(base.prefix, ""), base.folder or ""
    if len(named):
        from shardflow._storage.listing import ObjectListing

        found = stat_files(
            FileSet(named, folder, ObjectListing() if is_url(folder) else None), ScanOptions()
        )
        gone = [row for row, number, _ in found.failures if number in MISSING_ERRNOS]
        add_paths(
            inputs, (locate(folder, path) for path in without_rows(named, gone).column("path"))
        )
    return inputs
