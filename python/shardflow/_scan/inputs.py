"""Sorts the arguments into files, folders and patterns."""

import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shardflow._native import are_files
from shardflow._scan.patterns import expand_braces, has_wildcard, normalize_path, split_at_wildcard
from shardflow._scan.selection import Reasons
from shardflow._storage.urls import bucket_of, is_url, normalize_url, redact_url
from shardflow.errors import InputError

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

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
    # If the inputs are URLs: what is known of their store, and each bucket or repository, pinned.
    objects: "ObjectListing | None" = None
    tops: dict[str, str] = field(default_factory=dict)
    has_local: bool = False

    def add_paths(self, paths: Iterable[str]) -> None:
        """Add files and folders, whatever their names look like."""
        for path in self._add_files(self._add_urls(paths, may_be_patterns=False)):
            self._add_other(path)

    def add_arguments(self, arguments: Iterable[str]) -> None:
        """Add paths and, where there is no such path, patterns."""
        for argument in self._add_files(self._add_urls(arguments, may_be_patterns=True)):
            if os.path.lexists(argument):
                self._add_other(argument)
            else:
                self._add_pattern(argument)

    def pinned(self, url: str) -> str:
        """Give a repository's URL the commit that the inputs have."""
        top = bucket_of(url)
        return redact_url(self.tops[top]) + url[len(top) :] if top in self.tops else url

    def anchors(self) -> set[str]:
        """Return the folders that the inputs lie in, or are."""
        searched = (folder for search in self.searches.values() for folder in search)
        return {*self.folders, *searched, *map(os.path.dirname, self.files)}

    def _add_urls(self, names: Iterable[str], *, may_be_patterns: bool) -> list[str]:
        """Return the others."""
        urls: list[str] = []
        paths: list[str] = []
        for name in map(normalize_url, names):
            (urls if is_url(name) else paths).append(name)
        self.has_local |= bool(paths)
        if self.has_local and (urls or self.objects):
            raise InputError("local paths and URLs cannot be in one manifest; index them apart")
        if urls:
            from shardflow._scan.remote_inputs import add_urls

            add_urls(self, urls, may_be_patterns=may_be_patterns)
        return paths

    def _add_files(self, paths: Iterable[str]) -> list[str]:
        """Add the regular files, asking about many at once, and return the other paths."""
        paths = list(paths)
        pairs = list(zip(paths, are_files(paths), strict=True))
        self.files += [normalize_path(path) for path, is_file in pairs if is_file]
        return [path for path, is_file in pairs if not is_file]

    def _add_pattern(self, argument: str) -> None:
        choices = expand_braces(argument)
        if any(map(is_url, choices)):
            raise InputError(f"{argument}: a URL's scheme cannot be in braces; name each URL")
        for choice in self._add_files(choices):
            if has_wildcard(choice) and not os.path.lexists(choice):
                folder, pattern = split_at_wildcard(choice)
                self.searches.setdefault(argument, {}).setdefault(
                    normalize_path(folder), []
                ).append(pattern)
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
            self.folders.append(normalize_path(path))
        elif stat.S_ISREG(mode):
            self.files.append(normalize_path(path))
        else:
            self.skipped.append((path, "a FIFO, socket or device"))
