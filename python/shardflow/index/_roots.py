"""Decides a manifest's root, and how each local path is stored."""

import functools
import os
from collections.abc import Callable, Collection

from shardflow.errors import InputError
from shardflow.storage import is_within, stored_name


def default_root(anchors: Collection[str]) -> str | None:
    """Return the deepest common folder, unless every input lies plainly below the working one."""
    if any(os.path.isabs(folder) or ".." in folder.split("/") for folder in anchors):
        return os.path.commonpath([absolute(folder) for folder in anchors])
    return None


def absolute(path: str) -> str:
    """Like `os.path.abspath`, but `..` after a link leads where the system would go."""
    names = path.split("/")
    if ".." not in names:
        return "/" + os.path.abspath(path).lstrip("/")
    last = len(names) - names[::-1].index("..")
    return os.path.normpath(os.path.join(os.path.realpath("/".join(names[:last])), *names[last:]))


def folder_namer(root: str | None) -> Callable[[str], str]:
    """Return a function from a local folder to its stored path, which is empty for the root."""

    @functools.cache
    def name(folder: str) -> str:
        if root is None:
            return stored_name(folder)
        # The root and the input may reach one folder through different links.
        for path in (absolute(folder), os.path.realpath(folder or ".")):
            for base in (root, os.path.realpath(root)):
                if is_within(path, base):
                    return stored_name(path[len(base) :].lstrip("/"))
        raise InputError(f"{folder or '.'} is not inside the root, {root}")

    return name
