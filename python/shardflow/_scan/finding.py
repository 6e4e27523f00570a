"""Finds the files that the inputs name."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from shardflow._native import NOT_UTF8
from shardflow._scan.inputs import NO_MATCH, Inputs
from shardflow._scan.options import ScanOptions
from shardflow._scan.roots import folder_namer
from shardflow._scan.selection import Filters, Reasons, Search, anchor_filters
from shardflow._storage.paths import locate, stored_name
from shardflow._storage.urls import name_below
from shardflow.models.table import Table


@dataclass
class FoundFiles:
    """`files` has each stored path once, in order. The others are local paths."""

    files: Table
    skipped: Reasons
    unreadable: Reasons
    searches: list[Search]
    filters: Filters


def find_files(
    inputs: Inputs, root: str | None, filters: Filters, request: ScanOptions
) -> FoundFiles:
    base, name_folder = root or "", folder_namer(root)
    filters = anchor_filters(filters, base, set(map(name_folder, inputs.anchors())))
    found = FoundFiles(
        Table.of_paths([]), list(inputs.skipped), list(inputs.unreadable), [], filters
    )
    tables = [Table.of_paths(_named_files(inputs.files, name_folder, base, found))]

    def exists(folder: str) -> bool:
        return inputs.objects is not None or os.path.lexists(folder or ".")

    def walk(folders: Iterable[tuple[str, list[str]]]) -> bool:
        searches = {(name_folder(f), tuple(map(stored_name, patterns))) for f, patterns in folders}
        present = {search for search in searches if exists(locate(base, search[0]))}
        files, skipped, unreadable = filters.walk(base, present, request, inputs.objects)
        tables.append(files)
        found.searches += searches
        found.skipped += skipped
        found.unreadable += unreadable
        return bool(len(files) or skipped or unreadable) and present == searches

    walk((folder, []) for folder in inputs.folders)
    for argument, search in inputs.searches.items():
        if not walk(search.items()):
            absent = [f for f in search if len(search) > 1 and not exists(f)]
            names = [os.path.join(folder, search[folder][0]) for folder in absent] or [argument]
            found.unreadable += [(name, NO_MATCH) for name in names]
    found.files = Table.concat(tables).sorted_unique()
    return found


def _named_files(
    files: list[str], name_folder: Callable[[str], str], base: str, found: FoundFiles
) -> list[str]:
    stored = []
    for path in files:
        folder, slash, name = path.rpartition("/")
        stored_path = os.path.join(
            name_folder(folder or slash), stored_name(name_below(base, name))
        )
        if path.isascii() or _is_utf8(locate(base, stored_path)):
            stored.append(stored_path)
        else:
            found.unreadable.append((path, NOT_UTF8))
    if replace(found.filters, below="") == Filters():
        return stored
    return [path for path, kept in zip(stored, found.filters.admit(stored), strict=True) if kept]


def _is_utf8(path: str) -> bool:
    try:
        os.fsencode(path).decode()
    except UnicodeError:
        return False
    return True
