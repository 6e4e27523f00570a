"""Finds the files that the inputs name."""

import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from shardflow._native import NOT_UTF8
from shardflow._scan.inputs import NO_MATCH, Inputs
from shardflow._scan.options import ScanOptions
from shardflow._scan.roots import folder_namer
from shardflow._scan.selection import Filters, Reasons, Search, anchor_filters
from shardflow._storage.paths import locate, stored_name
from shardflow._storage.urls import is_url, name_below
from shardflow.models.table import Table


@dataclass
class FoundFiles:
    """The files that the inputs name, and the selection that found them.

    `files` has each stored path once, in order. `skipped` and `unreadable` have local paths.
    """

    files: Table
    skipped: Reasons
    unreadable: Reasons
    searches: list[Search]
    filters: Filters
    # The stored paths of the files that were named one by one, and of the bookkeeping.
    named: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def find_files(
    inputs: Inputs, root: str | None, filters: Filters, options: ScanOptions
) -> FoundFiles:
    """Walk the input folders and patterns, and add the files that were named one by one."""
    base, stored_folder = root or "", folder_namer(root)
    filters = anchor_filters(filters, base, set(map(stored_folder, inputs.anchors())))
    found = FoundFiles(
        Table.of_paths([]), list(inputs.skipped), list(inputs.unreadable), [], filters
    )
    found.named = _stored_files(inputs.files, stored_folder, base, found)
    tables = [Table.of_paths(found.named)]

    def exists(folder: str) -> bool:
        return inputs.objects is not None or os.path.lexists(folder or ".")

    def walk(folders: Iterable[tuple[str, list[str]]]) -> bool:
        """Add what these folders hold. Return whether all exist and anything matched."""
        searches = {
            Search(stored_folder(folder), tuple(map(stored_name, patterns)))
            for folder, patterns in folders
        }
        present = {search for search in searches if exists(locate(base, search.folder))}
        files, skipped, unreadable, left_out = filters.walk(base, present, options, inputs.objects)
        tables.append(files)
        found.searches += searches
        found.skipped += skipped
        found.unreadable += unreadable
        found.left_out += left_out
        return bool(len(files) or skipped or unreadable) and present == searches

    walk((folder, []) for folder in inputs.folders)
    for argument, search in inputs.searches.items():
        if not walk(search.items()):
            absent = [folder for folder in search if len(search) > 1 and not exists(folder)]
            names = [os.path.join(folder, search[folder][0]) for folder in absent] or [argument]
            found.unreadable += [(name, NO_MATCH) for name in names]
    found.files = Table.concat(tables).sorted_unique()
    return found


def count_left_out(found: FoundFiles, base: str, limit: int) -> int:
    """Count the files, up to `limit`, that the selection would have taken but for bookkeeping."""
    paths = set(found.left_out)
    for folder in () if is_url(base) else sorted(paths):
        # A link is not followed, since this is only a count.
        if not os.path.islink(local := locate(base, folder)) and os.path.isdir(local):
            paths.remove(folder)
            walk = (os.path.join(at, name) for at, _, names in os.walk(local) for name in names)
            below = itertools.islice(walk, max(0, limit - len(paths)))
            paths.update(folder + stored_name(path[len(local) :]) for path in below)
    selected = set(replace(found.filters, left_out="nothing").select(found.searches, list(paths)))
    return min(limit, len(selected) - len(found.files.find_rows("path", list(selected))))


def _stored_files(
    files: list[str], stored_folder: Callable[[str], str], base: str, found: FoundFiles
) -> list[str]:
    """Return the stored paths of the named files that pass the filters."""
    stored = []
    for path in files:
        folder, slash, name = path.rpartition("/")
        stored_path = os.path.join(
            stored_folder(folder or slash), stored_name(name_below(base, name))
        )
        if path.isascii() or _is_utf8(locate(base, stored_path)):
            stored.append(stored_path)
        else:
            found.unreadable.append((path, NOT_UTF8))
    if not (found.filters.include or found.filters.exclude):
        return stored
    return [path for path, kept in zip(stored, found.filters.admit(stored), strict=True) if kept]


def _is_utf8(path: str) -> bool:
    try:
        os.fsencode(path).decode()
    except UnicodeError:
        return False
    return True
