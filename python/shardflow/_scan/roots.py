"""Decides a manifest's root, and how each local path is stored."""

import functools
import itertools
import os
from collections.abc import Callable, Collection

from shardflow._storage.paths import is_within, stored_name
from shardflow._storage.urls import bucket_of, is_url, name_below, normalize_url, redact_url
from shardflow.errors import InputError


def default_root(anchors: Collection[str]) -> str | None:
    """Return the deepest folder that holds all the input folders.

    Return None if all are relative paths without `..`, which are stored as they are, or if they
    lie in different buckets.
    """
    if anchors and is_url(bucket := bucket_of(min(anchors))):
        if any(bucket_of(folder) != bucket for folder in anchors):
            return None
        columns = zip(*(folder.split("/") for folder in anchors), strict=False)
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, columns)
        return "/".join(names[0] for names in shared)
    if any(os.path.isabs(folder) or ".." in folder.split("/") for folder in anchors):
        return os.path.commonpath([absolute_path(folder) for folder in anchors])
    return None


def absolute_path(path: str) -> str:
    """Like `os.path.abspath`, but `..` after a link is resolved as the system would do it."""
    if is_url(path := normalize_url(path)):
        return redact_url(path).rstrip("/")
    names = path.split("/")
    if ".." not in names:
        return "/" + os.path.abspath(path).lstrip("/")
    last = len(names) - names[::-1].index("..")
    return os.path.normpath(os.path.join(os.path.realpath("/".join(names[:last])), *names[last:]))


def _real_path(path: str) -> str:
    return absolute_path(path) if is_url(path) else os.path.realpath(path)


def folder_namer(root: str | None) -> Callable[[str], str]:
    """Return a function from a local folder to its stored path, which is empty for the root."""

    @functools.cache
    def stored_folder(folder: str) -> str:
        if root is None:
            return stored_name(folder)
        # The root and the input may reach one folder through different links.
        for path in (absolute_path(folder), _real_path(folder)):
            for base in (root, _real_path(root)):
                if is_within(path, base):
                    return stored_name(name_below(base, path[len(base) :].lstrip("/")))
        raise InputError(f"{folder or '.'} is not inside the root, {root}")

    return stored_folder
