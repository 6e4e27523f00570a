"""Finds the files that the inputs name."""

import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from shardflow.errors import InputError
from shardflow.index._patterns import expand_braces, filters_below, has_wildcard, split_at_wildcard
from shardflow.storage import TEMPORARY_FILES, stored_name
from shardflow_native._native import _admit, _walk

Reasons = list[tuple[str, str]]

NO_MATCH = "no file matches this pattern"
NO_SUCH_INPUT = os.strerror(errno.ENOENT)


@dataclass(frozen=True)
class Filters:
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    hidden: bool = True

    def __post_init__(self) -> None:
        if "" in self.include + self.exclude:
            raise InputError("an include or exclude pattern is empty")

    def below(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the include and exclude patterns for the paths below `folder`."""
        include, exclude = (
            filters_below(folder, (p for pattern in patterns for p in expand_braces(pattern)))
            for patterns in (self.include, self.exclude)
        )
        unwanted = [TEMPORARY_FILES, ".shardflow", *([] if self.hidden else [".*"])]
        return include, exclude + [f"**/{name}" for name in unwanted]

    def to_dict(self) -> dict[str, Any]:
        lists = {"include": self.include, "exclude": self.exclude}
        chosen: dict[str, Any] = {k: list(map(stored_name, v)) for k, v in lists.items() if v}
        return chosen if self.hidden else {**chosen, "hidden": False}


@dataclass
class Inputs:
    """The arguments, sorted by kind. The working folder is the empty path."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    # For each argument with wildcards: the folders to walk, and the patterns below each.
    searches: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    skipped: Reasons = field(default_factory=list)
    unreadable: Reasons = field(default_factory=list)

    def add_path(self, path: str) -> None:
        """Add a file or folder, whatever its name looks like."""
        try:
            mode = os.stat(path).st_mode
        except (OSError, ValueError) as error:
            dangling = isinstance(error, FileNotFoundError) and os.path.lexists(path)
            cause = (
                "a link whose target is missing" if dangling else getattr(error, "strerror", None)
            )
            self.unreadable.append((path, cause or "no file can have this name"))
            return
        if stat.S_ISDIR(mode):
            self.folders.append(_tidy(path))
        elif stat.S_ISREG(mode):
            self.files.append(_tidy(path))
        else:
            self.skipped.append((path, "a FIFO, socket or device"))

    def add_argument(self, argument: str) -> None:
        """Add a path or, if there is no such path, a pattern."""
        if "://" in argument and not os.path.lexists(argument):
            scheme = argument.partition("://")[0]
            raise InputError(f"{scheme}:// is a URL; only local paths can be indexed")
        for choice in [argument] if os.path.lexists(argument) else expand_braces(argument):
            if has_wildcard(choice) and not os.path.lexists(choice):
                folder, pattern = split_at_wildcard(choice)
                self.searches.setdefault(argument, {}).setdefault(_tidy(folder), []).append(pattern)
            else:
                self.add_path(choice)

    def walked(self) -> list[tuple[str, list[str]]]:
        """Return each folder to be walked, with its patterns if it has any."""
        searched = (pair for search in self.searches.values() for pair in search.items())
        return [*((folder, []) for folder in self.folders), *searched]

    def anchors(self) -> set[str]:
        """Return the folders that the inputs lie in, or are."""
        return {*(folder for folder, _ in self.walked()), *map(os.path.dirname, self.files)}


@dataclass
class Found:
    files: set[str]
    skipped: Reasons
    unreadable: Reasons


def find_files(
    inputs: Inputs, filters: Filters, threads: int | None, io_depth: int | None
) -> Found:
    found = Found(_admitted(inputs.files, filters), list(inputs.skipped), list(inputs.unreadable))

    def walk(roots: Iterable[tuple[str, list[str]]]) -> bool:
        filtered = [(folder, patterns, *filters.below(folder)) for folder, patterns in roots]
        files, skipped, unreadable = _walk(filtered, threads, io_depth)
        found.files.update(files)
        found.skipped += skipped
        found.unreadable += unreadable
        return bool(files or skipped or unreadable)

    walk((folder, []) for folder in set(inputs.folders))
    for argument, search in inputs.searches.items():
        if not walk(root for root in search.items() if os.path.lexists(root[0] or ".")):
            found.unreadable.append((argument, NO_MATCH))
    return found


def _admitted(files: list[str], filters: Filters) -> set[str]:
    """Filter the files that were named one by one, as if found in the folder that they share."""
    if not files or filters == Filters():
        return set(files)
    absolute = [os.path.abspath(path) for path in files]
    folder = os.path.commonpath(set(map(os.path.dirname, absolute)))
    start = len(os.path.join(folder, ""))
    verdicts = _admit([path[start:] for path in absolute], *filters.below(folder))
    return {path for path, admitted in zip(files, verdicts, strict=True) if admitted}


def _tidy(path: str) -> str:
    """Drop `.` and repeated slashes. `..` stays: after a link, it does not undo the name before."""
    names = "/".join(name for name in path.split("/") if name not in ("", "."))
    return "/" + names if path.startswith("/") else names
