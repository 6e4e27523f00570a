"""Finds the files that a pattern matches, with the walk that `index` uses."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardflow._native import match_paths
from shardflow._rows.readers.request import InputFileSpec
from shardflow._scan.arguments import add_arguments
from shardflow._scan.finding import FoundFiles, find_files
from shardflow._scan.inputs import NO_MATCH, NO_SUCH_INPUT, Inputs
from shardflow._scan.options import FileSet, ScanOptions
from shardflow._scan.patterns import escape_glob, expand_braces, has_wildcard, split_at_wildcard
from shardflow._scan.roots import default_root
from shardflow._scan.scan import stat_files
from shardflow._scan.selection import Filters
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import local_name
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url, join_url, normalize_url, redact_url
from shardflow.dataset._plan.sources import GlobSource
from shardflow.errors import MissingInputError, ShardflowWarning, UnreadableError


@dataclass(frozen=True)
class FileEntry:
    """A file that a pattern matched."""

    spec: InputFileSpec
    size: int
    # Set for an object, whose stamp comes with the store's listing.
    _stamp: Stamp | None = field(default=None, repr=False, compare=False)

    @property
    def path(self) -> str:
        return self.spec.path


def resolve_glob(
    source: GlobSource | str, *, storage_options: StorageOptions | None = None
) -> list[FileEntry]:
    """Return the files that match, sorted and each once. Naming a folder gives all files in it."""
    glob = source if isinstance(source, GlobSource) else GlobSource(os.fspath(source))
    inputs = Inputs()
    with using_options(glob.storage_options if storage_options is None else storage_options):
        add_arguments(inputs, [glob.pattern])
        found, entries = (_list_local if inputs.objects is None else _list_remote)(inputs)

    absent = sorted({path for path, why in found.unreadable if why in (NO_MATCH, NO_SUCH_INPUT)})
    failures = [failure for failure in found.unreadable if failure[0] not in absent]
    if failures:
        raise UnreadableError(sorted(failures))
    if not glob.empty_glob_ok and (absent or not entries):
        raise MissingInputError([(path, NO_MATCH) for path in absent or [redact_url(glob.pattern)]])
    for path, reason in sorted(set(found.skipped)):
        warnings.warn(f"skipped {path}: {reason}", ShardflowWarning, stacklevel=2)
    return entries


def first_match(pattern: str, paths: Sequence[str]) -> str | None:
    """Return the first of these paths that `resolve_glob` would list if the file existed."""
    patterns = []
    for choice in expand_braces(normalize_url(pattern)):
        folder, below = (choice, "") if is_url(choice) else split_at_wildcard(choice)
        if is_url(choice):
            absolute = redact_url(choice).rstrip("/")
        elif has_wildcard(below) and not os.path.lexists(choice):
            absolute = f"{escape_glob(os.path.realpath(folder))}/{below}"
        else:
            absolute = escape_glob(os.path.realpath(choice))
        # A name with no wildcard may be a folder.
        patterns += [absolute] if has_wildcard(below or absolute) else [absolute, f"{absolute}/**"]
    names = [store_for(path).canonical(path).lstrip("/") for path in paths]
    return next(itertools.compress(paths, match_paths(patterns, names)), None)


def _list_local(inputs: Inputs) -> tuple[FoundFiles, list[FileEntry]]:
    found = find_files(inputs, None, Filters(), ScanOptions())
    paths = _matching_exactly(list(map(local_name, found.files.column("path"))), inputs)
    sizes = stat_files(FileSet(found.files.take(list(paths.values())), ""), ScanOptions())
    if failures := sizes.unreadable(""):
        raise UnreadableError(sorted(failures))
    pairs = zip(paths, sizes.table.column("size_bytes"), strict=True)
    return found, [FileEntry(InputFileSpec(path), size) for path, size in pairs]


def _list_remote(inputs: Inputs) -> tuple[FoundFiles, list[FileEntry]]:
    from shardflow._storage.remote.store import stamp_of

    assert inputs.objects
    root = default_root(inputs.anchors()) or ""
    found = find_files(inputs, root, Filters(), ScanOptions())
    urls = _matching_exactly(
        [redact_url(join_url(root, p)) for p in found.files.column("path")], inputs
    )
    entries = (inputs.objects.entries[url] for url in urls)
    return found, [FileEntry(InputFileSpec(e.url), e.size or 0, stamp_of(e)) for e in entries]


def _matching_exactly(paths: list[str], inputs: Inputs) -> dict[str, int]:
    """Return the paths that the pattern itself matches, each with its index in the list.

    The walk gives more than that: it also lists all the files in a folder that a wildcard matches.
    """
    patterns = [f"{escape_glob(folder) or '.'}/**" for folder in inputs.folders]
    for search in inputs.searches.values():
        patterns += [
            f"{escape_glob(folder)}/{each}" for folder, below in search.items() for each in below
        ]
    named = set(inputs.files)
    matches = match_paths(patterns, [path.lstrip("/") for path in paths])
    return {path: n for n, path in enumerate(paths) if matches[n] or path in named}
