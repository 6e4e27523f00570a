"""Sorts the user's arguments into the files, folders and patterns of an `Inputs`."""

import os
import stat
from collections.abc import Iterable

from shardflow._native import are_files
from shardflow._scan.inputs import Inputs
from shardflow._scan.patterns import expand_braces, has_wildcard, normalize_path, split_at_wildcard
from shardflow._storage.urls import is_url, normalize_url
from shardflow.errors import InputError


def add_paths(inputs: Inputs, paths: Iterable[str]) -> None:
    """Add files and folders. No name is taken for a pattern."""
    local = _take_urls(inputs, paths, may_be_patterns=False)
    for path in _take_files(inputs, local):
        _add_path(inputs, path)


def add_arguments(inputs: Inputs, arguments: Iterable[str]) -> None:
    """Add files, folders and patterns. An argument is a pattern only if no such path exists."""
    local = _take_urls(inputs, arguments, may_be_patterns=True)
    for argument in _take_files(inputs, local):
        if os.path.lexists(argument):
            _add_path(inputs, argument)
        else:
            _add_pattern(inputs, argument)


def _take_urls(inputs: Inputs, names: Iterable[str], *, may_be_patterns: bool) -> list[str]:
    """Add the URLs, and return the local paths."""
    urls: list[str] = []
    paths: list[str] = []
    for name in map(normalize_url, names):
        (urls if is_url(name) else paths).append(name)
    inputs.has_local |= bool(paths)
    if inputs.has_local and (urls or inputs.objects):
        raise InputError("local paths and URLs cannot be in one manifest; index them apart")
    if urls:
        from shardflow._scan.url_arguments import add_urls

        add_urls(inputs, urls, may_be_patterns=may_be_patterns)
    return paths


def _take_files(inputs: Inputs, paths: list[str]) -> list[str]:
    """Add the regular files, which are checked in parallel, and return the other paths."""
    pairs = list(zip(paths, are_files(paths), strict=True))
    inputs.files += [normalize_path(path) for path, is_file in pairs if is_file]
    return [path for path, is_file in pairs if not is_file]


def _add_pattern(inputs: Inputs, argument: str) -> None:
    choices = expand_braces(argument)
    if any(map(is_url, choices)):
        raise InputError(f"{argument}: a URL's scheme cannot be in braces; name each URL")
    for choice in _take_files(inputs, choices):
        if has_wildcard(choice) and not os.path.lexists(choice):
            folder, pattern = split_at_wildcard(choice)
            search = inputs.searches.setdefault(argument, {})
            search.setdefault(normalize_path(folder), []).append(pattern)
        else:
            _add_path(inputs, choice)


def _add_path(inputs: Inputs, path: str) -> None:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else None
        if isinstance(error, FileNotFoundError) and os.path.lexists(path):
            cause = "a link whose target is missing"
        inputs.unreadable.append((path, cause or "no file can have this name"))
        return
    if stat.S_ISDIR(mode):
        inputs.folders.append(normalize_path(path))
    elif stat.S_ISREG(mode):
        inputs.files.append(normalize_path(path))
    else:
        inputs.skipped.append((path, "a FIFO, socket or device"))
