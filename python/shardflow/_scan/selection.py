"""A *selection* is the folders, patterns and filters that pick a manifest's files.

This module walks one, and converts it to and from the form in which a manifest stores it.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardflow._native import filter_paths, match_paths, walk_folders
from shardflow._scan.bookkeeping import Bookkeeping, LeftOut, bookkeeping
from shardflow._scan.options import ScanOptions
from shardflow._scan.patterns import escape_glob, expand_braces, literal_start
from shardflow._scan.system_errors import raise_if_out_of_resources
from shardflow._storage.atomic import TEMP_FILE_PATTERN
from shardflow._storage.paths import is_within, local_name, locate, stored_name
from shardflow._storage.urls import redact_url
from shardflow.errors import InputError
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

# Paths, each with the reason why it was skipped or could not be read.
Reasons = list[tuple[str, str]]

_KEY_IS_NOT_A_PATH = "no file could have this key as its path; rename it, or exclude it"
_SHARDFLOW_FILES = (TEMP_FILE_PATTERN, "*.shardflow-cache", ".shardflow")
# The fields of `Filters` that are lists of patterns. A selection stores them under these names.
PATTERN_KEYS = ("include", "exclude", "as_shard", "as_companion")


class Search(NamedTuple):
    """A stored folder to look in, and any patterns below it. The base itself is the empty path."""

    folder: str
    patterns: tuple[str, ...]


class WalkResult(NamedTuple):
    """The stored paths that were found, and the local paths that were skipped or unreadable."""

    files: Table
    skipped: Reasons
    unreadable: Reasons
    # The stored paths of the bookkeeping files and folders that the patterns would have taken.
    left_out: list[str]


class _FilterPatterns(NamedTuple):
    include: list[str]
    exclude: list[str]


class _WalkRoot(NamedTuple):
    folder: str
    patterns: list[str]
    filter_prefix: str
    filters: _FilterPatterns
    bookkeeping: Bookkeeping


@dataclass(frozen=True)
class Filters:
    """Which files to take and what to take them as, by their paths below the folder `below`.

    A pattern matches at any depth, unless it begins with `/` or `./`.
    """

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # None, for a user who has not said, stands for `bookkeeping`.
    left_out: LeftOut | None = None
    # These overrule what a file would be taken for. The first wins over the second.
    as_shard: tuple[str, ...] = ()
    as_companion: tuple[str, ...] = ()
    below: str = ""

    def __post_init__(self) -> None:
        if "" in self.include + self.exclude + self.as_shard + self.as_companion:
            raise InputError("a pattern to include, exclude or take files by is empty")

    @classmethod
    def of(cls, hidden: bool | None = None, **patterns: Iterable[str] | str | None) -> "Filters":
        """Take the arguments of a public function, where one pattern may stand for a list."""
        lists: dict[str, Any] = {
            name: (each,) if isinstance(each, str) else tuple(each or ())
            for name, each in patterns.items()
        }
        return cls(
            left_out=None if hidden is None else "nothing" if hidden else "bookkeeping", **lists
        )

    def admit(self, paths: Iterable[str]) -> list[bool]:
        """Return whether each stored path passes `include` and `exclude`."""
        return filter_paths(
            [local_name(self._relative(path)) for path in paths], self._patterns("")
        )

    def matching(self, patterns: tuple[str, ...], files: Table) -> list[str]:
        """Return the paths that match one of these patterns, which are read as `include` is."""
        paths = files.column("path") if patterns else []
        return list(itertools.compress(paths, Filters(patterns, below=self.below).admit(paths)))

    def select(self, searches: Iterable[Search], paths: list[str]) -> list[str]:
        """Return those of these stored paths that a walk would find, if they were files."""
        selected = []
        for search in searches:
            start = os.path.join(search.folder, "")
            names = self._passing(search, [p[len(start) :] for p in paths if p.startswith(start)])
            is_left_out = self._bookkeeping(search).covers(names)
            selected += [
                start + name for name, skip in zip(names, is_left_out, strict=True) if not skip
            ]
        return selected

    def walk(
        self,
        base: str,
        searches: Iterable[Search],
        options: ScanOptions,
        objects: "ObjectListing | None",
    ) -> WalkResult:
        """Find the files that the searches match and the filters pass, on disk or in a store."""
        if objects is not None:
            return self._walk_objects(base, searches, objects)
        roots = [
            _WalkRoot(
                folder=local_name(search.folder),
                patterns=[local_name(pattern) for pattern in search.patterns],
                filter_prefix=local_name(self._relative(search.folder)),
                filters=self._patterns(self._relative(search.folder)),
                bookkeeping=self._bookkeeping(search),
            )
            for search in searches
        ]
        found = walk_folders(base, roots, options)
        raise_if_out_of_resources(found.unreadable)
        left_out = [
            stored_name(path.removeprefix(os.path.join(base, ""))) for path in found.left_out
        ]
        return WalkResult(found.files, found.skipped, found.unreadable, left_out)

    def _walk_objects(
        self, base: str, searches: Iterable[Search], objects: "ObjectListing"
    ) -> WalkResult:
        paths: list[str] = []
        left_out: list[str] = []
        unreadable: Reasons = []
        for search in searches:
            url = locate(base, search.folder)
            names = self._passing(search, objects.under(url, literal_start(search.patterns)))
            for name, is_left_out in zip(
                names, self._bookkeeping(search).covers(names), strict=True
            ):
                if {"", ".", ".."}.isdisjoint(name.split("/")):
                    (left_out if is_left_out else paths).append(os.path.join(search.folder, name))
                else:
                    unreadable.append((f"{redact_url(url).rstrip('/')}/{name}", _KEY_IS_NOT_A_PATH))
        return WalkResult(Table.of_paths(paths), [], unreadable, left_out)

    def _passing(self, search: Search, names: list[str]) -> list[str]:
        """Return the paths, relative to the search's folder, that pass it and the filters."""
        if patterns := search.patterns:
            globs = [*patterns, *(f"{pattern}/**" for pattern in patterns)]
            names = list(itertools.compress(names, match_paths(globs, names)))
        prefix = self._relative(search.folder)
        passes = filter_paths(
            [f"{prefix}/{name}".lstrip("/") for name in names], self._patterns(prefix)
        )
        return list(itertools.compress(names, passes))

    def _bookkeeping(self, search: Search) -> Bookkeeping:
        spelled = (choice for pattern in self.include for choice in expand_braces(pattern))
        return bookkeeping(
            self.left_out or "bookkeeping", map(local_name, (*search.patterns, *spelled))
        )

    def _relative(self, path: str) -> str:
        """Return a stored path as the patterns see it, which is relative to `below`."""
        return path[len(self.below) :].lstrip("/") if is_within(path, self.below) else ""

    def _patterns(self, prefix: str) -> _FilterPatterns:
        """Return the native matcher's patterns, for an input at the relative path `prefix`."""
        include, exclude = (
            [
                choice if choice.startswith(("/", "./")) else f"**/{choice}"
                for pattern in patterns
                for choice in expand_braces(local_name(pattern))
            ]
            for patterns in (self.include, self.exclude)
        )
        # These apply only inside the input, because an input in such a folder was asked for.
        inside = escape_glob(local_name(prefix))
        return _FilterPatterns(
            include, exclude + [f"{inside}/**/{name}" for name in _SHARDFLOW_FILES]
        )


def anchor_filters(filters: Filters, base: str, folders: set[str]) -> Filters:
    """Return the filters, made relative to the deepest folder that holds all of `folders`."""
    mixed = len(set(map(os.path.isabs, folders))) != 1
    below = "" if mixed else os.path.commonpath(folders)
    local = os.path.join(base, local_name(below))
    spellings = {local or ".", os.path.abspath(local), os.path.relpath(local or ".")}
    prefixes = [os.path.join(s, "") for s in {*spellings, "./" + os.path.relpath(local or ".")}]

    def anchored(patterns: tuple[str, ...]) -> Iterator[str]:
        """Yield each pattern and, if it begins with that folder's path, also the rest of it.

        The rest still matches after the folder has moved.
        """
        for pattern in patterns:
            yield stored_name(pattern)
            rests = {pattern[len(p) :] or "**" for p in prefixes if pattern.startswith(p)}
            yield from sorted(f"/{stored_name(rest)}" for rest in rests)

    lists: dict[str, Any] = {key: tuple(anchored(getattr(filters, key))) for key in PATTERN_KEYS}
    return replace(filters, below=below, **lists)


def input_folder(selection: Mapping[str, Any] | None, records: Table) -> str:
    """Return the folder, with its slash, that holds all of a manifest's inputs and records."""
    folders = [os.path.join(folder, "") for folder, _ in decode_selection(selection)[0]]
    return Table.of_paths([*folders, records.common_folder()]).common_folder()


def encode_selection(
    searches: Iterable[Search], filters: Filters, options: ScanOptions
) -> dict[str, Any]:
    """Return a manifest's `selection`: where its files were sought, and how rows were counted."""
    inputs = [
        {"folder": folder or os.curdir, **({"patterns": list(patterns)} if patterns else {})}
        for folder, patterns in sorted(set(searches))
    ]
    patterns = {key: list(getattr(filters, key)) for key in PATTERN_KEYS}
    empty_by_default = {
        "inputs": inputs,
        **patterns,
        "filters_below": any(patterns.values()) and filters.below,
        "deep": options.deep,
    }
    true_by_default = {
        "hidden": filters.left_out == "nothing",
        "bookkeeping": filters.left_out in ("nothing", "dots"),
        "rows": options.rows,
    }
    stored: dict[str, Any] = {key: value for key, value in empty_by_default.items() if value}
    stored |= {key: value for key, value in true_by_default.items() if not value}
    return stored | options.format.given()


def decode_selection(
    selection: Mapping[str, Any] | None, below: str = ""
) -> tuple[list[Search], Filters]:
    """Undo `encode_selection`, and remove the prefix `below` from its folders.

    A selection that is missing or malformed gives no searches.
    """

    def inside(folder: str) -> str:
        rest = os.path.join(folder, "").removeprefix(below).rstrip("/") if below else folder
        return "" if rest == os.curdir else rest

    stored = selection or {}
    try:
        searches = [
            (each["folder"], _strings_at(each, "patterns")) for each in stored.get("inputs", [])
        ]
        anchor = stored.get("filters_below", "")
        if not all(isinstance(text, str) for text in [anchor, *(f for f, _ in searches)]):
            raise TypeError
        left_out: LeftOut = "dots" if stored.get("hidden") is False else "nothing"
        left_out = "bookkeeping" if stored.get("bookkeeping") is False else left_out
        lists: dict[str, Any] = {key: _strings_at(stored, key) for key in PATTERN_KEYS}
        filters = Filters(left_out=left_out, below=inside(anchor), **lists)
    except (KeyError, TypeError, InputError):
        return [], Filters()
    return [Search(inside(folder), patterns) for folder, patterns in searches], filters


def _strings_at(stored: Mapping[str, Any], key: str) -> tuple[str, ...]:
    strings = stored.get(key, [])
    if not isinstance(strings, list) or not all(isinstance(text, str) for text in strings):
        raise TypeError
    return tuple(strings)
