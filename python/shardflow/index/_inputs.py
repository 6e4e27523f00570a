"""Sorts the arguments into files, folders and patterns."""

import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardflow._shards._patterns import expand_braces, has_wildcard, split_at_wildcard
from shardflow._shards._selection import Reasons
from shardflow.errors import InputError
from shardflow_native._native import _are_files

NO_MATCH = "no file matches this pattern"
NO_SUCH_INPUT = os.strerror(errno.ENOENT)


@dataclass
class Inputs:
    """The arguments, sorted by kind. The working folder is the empty path."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    # For each argument with wildcards: the folders to walk, and the patterns below each.
    searches: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    skipped: Reasons = field(default_factory=list)
    unreadable: Reasons = field(default_factory=list)

    def add_paths(self, paths: Iterable[str]) -> None:
        """Add files and folders, whatever their names look like."""
        for path in self._add_files(paths):
            self._add_other(path)

    def add_arguments(self, arguments: Iterable[str]) -> None:
        """Add paths and, where there is no such path, patterns."""
        for argument in self._add_files(arguments):
            if os.path.lexists(argument):
                self._add_other(argument)
            elif "://" in argument:
                scheme = argument.partition("://")[0]
                raise InputError(f"{scheme}:// is a URL; only local paths can be indexed")
            else:
                self._add_pattern(argument)

    def anchors(self) -> set[str]:
        """Return the folders that the inputs lie in, or are."""
        searched = (folder for search in self.searches.values() for folder in search)
        return {*self.folders, *searched, *map(os.path.dirname, self.files)}

    def _add_files(self, paths: Iterable[str]) -> list[str]:
        """Add the regular files, asking about many at once, and return the other paths."""
        paths = list(paths)
        pairs = list(zip(paths, _are_files(paths), strict=True))
        self.files += [_tidy(path) for path, is_file in pairs if is_file]
        return [path for path, is_file in pairs if not is_file]

    def _add_pattern(self, argument: str) -> None:
        for choice in self._add_files(expand_braces(argument)):
            if has_wildcard(choice) and not os.path.lexists(choice):
                folder, pattern = split_at_wildcard(choice)
                self.searches.setdefault(argument, {}).setdefault(_tidy(folder), []).append(pattern)
            else:
                self._add_other(choice)

    def _add_other(self, path: str) -> None:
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


def _tidy(path: str) -> str:
    """Drop `.` and repeated slashes. `..` stays: after a link, it does not undo the name before."""
    names = "/".join(name for name in path.split("/") if name not in ("", "."))
    return "/" + names if path.startswith("/") else names
