"""The folders, patterns and filters that pick a manifest's files, in a form that can be stored."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shardflow._native import filter_paths, match_paths, walk_folders
from shardflow._scan.options import ScanOptions
from shardflow._scan.patterns import escape_glob, expand_braces, literal_start
from shardflow._scan.scan import stop_if_exhausted
from shardflow._storage.atomic import TEMP_FILE_PATTERN
from shardflow._storage.paths import is_within, local_name, locate, stored_name
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

Reasons = list[tuple[str, str]]
# A stored folder, and the patterns below it if there are any. The base itself is the empty path.
Search = tuple[str, tuple[str, ...]]

_NO_PATH = "no file could have this key as its path; rename it, or exclude it"
_OUR_OWN_FILES = (TEMP_FILE_PATTERN, "*.shardflow-cache", ".shardflow")


@dataclass(frozen=True)
class Filters:
    """Conditions on the paths below one folder, at any depth unless they begin with `/` or `./`."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    hidden: bool = True
    below: str = ""

    def __post_init__(self) -> None:
        if "" in self.include + self.exclude:
            raise InputError("an include or exclude pattern is empty")

    def admit(self, paths: Iterable[str]) -> list[bool]:
        """Return whether each stored path passes."""
        return filter_paths([local_name(self._lead(path)) for path in paths], self._patterns(""))

    def walk(
        self,
        base: str,
        searches: Iterable[Search],
        request: ScanOptions,
        objects: "ObjectListing | None",
    ) -> tuple[Table, Reasons, Reasons]:
        """Return the stored paths found, and the local paths that were skipped and unreadable."""
        if objects is not None:
            return self._sift(base, searches, objects)
        roots = [
            (
                local_name(folder),
                [local_name(pattern) for pattern in patterns],
                local_name(self._lead(folder)),
                self._patterns(self._lead(folder)),
            )
            for folder, patterns in searches
        ]
        files, skipped, unreadable = walk_folders(base, roots, request.threads, request.io_depth)
        stop_if_exhausted(unreadable)
        return files, skipped, unreadable

    def _sift(
        self, base: str, searches: Iterable[Search], objects: "ObjectListing"
    ) -> tuple[Table, Reasons, Reasons]:
        paths: list[str] = []
        unreadable: Reasons = []
        for folder, patterns in searches:
            url, lead = locate(base, folder), self._lead(folder)
            names = objects.under(url, literal_start(patterns))
            if patterns:
                whole = [*patterns, *(f"{pattern}/**" for pattern in patterns)]
                names = list(itertools.compress(names, match_paths(whole, names)))
            admitted = filter_paths(
                [f"{lead}/{name}".lstrip("/") for name in names], self._patterns(lead)
            )
            for name in itertools.compress(names, admitted):
                if {"", ".", ".."}.isdisjoint(name.split("/")):
                    paths.append(os.path.join(folder, name))
                else:
                    unreadable.append((f"{redact_url(url).rstrip('/')}/{name}", _NO_PATH))
        return Table.of_paths(paths), [], unreadable

    def _lead(self, path: str) -> str:
        return path[len(self.below) :].lstrip("/") if is_within(path, self.below) else ""

    def _patterns(self, lead: str) -> tuple[list[str], list[str]]:
        include, exclude = (
            [
                choice if choice.startswith(("/", "./")) else f"**/{choice}"
                for pattern in patterns
                for choice in expand_braces(local_name(pattern))
            ]
            for patterns in (self.include, self.exclude)
        )
        # An input that lies in a hidden folder was still asked for.
        inside = escape_glob(local_name(lead))
        unwanted = [*_OUR_OWN_FILES, *([] if self.hidden else [".*"])]
        return include, exclude + [f"{inside}/**/{name}" for name in unwanted]


def anchor_filters(filters: Filters, base: str, folders: set[str]) -> Filters:
    """Set the filters below the folder that all the inputs share."""
    mixed = len(set(map(os.path.isabs, folders))) != 1
    below = "" if mixed else os.path.commonpath(folders)
    local = os.path.join(base, local_name(below))
    spellings = {local or ".", os.path.abspath(local), os.path.relpath(local or ".")}
    prefixes = [os.path.join(s, "") for s in {*spellings, "./" + os.path.relpath(local or ".")}]

    def anchored(patterns: tuple[str, ...]) -> Iterator[str]:
        """A pattern may begin with that folder's own path, which a moved copy will not have."""
        for pattern in patterns:
            yield stored_name(pattern)
            rests = {pattern[len(p) :] or "**" for p in prefixes if pattern.startswith(p)}
            yield from sorted(f"/{stored_name(rest)}" for rest in rests)

    include, exclude = tuple(anchored(filters.include)), tuple(anchored(filters.exclude))
    return Filters(include, exclude, filters.hidden, below)


def input_folder(selection: Mapping[str, Any] | None, records: Table) -> str:
    """Return the folder, with its slash, that holds all of a manifest's inputs and records."""
    folders = [os.path.join(folder, "") for folder, _ in decode_selection(selection)[0]]
    return Table.of_paths([*folders, records.common_folder()]).common_folder()


def encode_selection(
    searches: Iterable[Search], filters: Filters, request: ScanOptions
) -> dict[str, Any]:
    """Describe what a later run would have to look through, and how rows were counted."""
    inputs = [
        {"folder": folder or os.curdir, **({"patterns": list(patterns)} if patterns else {})}
        for folder, patterns in sorted(set(searches))
    ]
    filled = {
        "inputs": inputs,
        "include": list(filters.include),
        "exclude": list(filters.exclude),
        "filters_below": (filters.include or filters.exclude) and filters.below,
        "deep": request.deep,
    }
    switches = {"hidden": filters.hidden, "rows": request.rows, "header": request.header}
    return {k: v for k, v in filled.items() if v} | {k: v for k, v in switches.items() if not v}


def decode_selection(
    selection: Mapping[str, Any] | None, below: str = ""
) -> tuple[list[Search], Filters]:
    """Undo `encode_selection`, and take `below` off its folders. Any other shape has nothing to search."""

    def inside(folder: str) -> str:
        rest = os.path.join(folder, "").removeprefix(below).rstrip("/") if below else folder
        return "" if rest == os.curdir else rest

    stored = selection or {}
    try:
        searches = [(each["folder"], _texts(each, "patterns")) for each in stored.get("inputs", [])]
        anchor = stored.get("filters_below", "")
        if not all(isinstance(text, str) for text in [anchor, *(f for f, _ in searches)]):
            raise TypeError
        hidden = stored.get("hidden") is not False
        filters = Filters(
            _texts(stored, "include"), _texts(stored, "exclude"), hidden, inside(anchor)
        )
    except (KeyError, TypeError, InputError):
        return [], Filters()
    return [(inside(folder), found) for folder, found in searches], filters


def _texts(stored: Mapping[str, Any], key: str) -> tuple[str, ...]:
    texts = stored.get(key, [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise TypeError
    return tuple(texts)
