"""Paths as a manifest stores them, which is in UTF-8 whatever the locale."""

import os
import sys
from typing import TypeAlias

from shardflow._storage.urls import is_url, join_url

StrPath: TypeAlias = str | os.PathLike[str]

# Beside a checkpoint, this holds its logs.
LOGS_FOLDER = ".shardflow/checkpoints"

_SYSTEM_IS_UTF8 = sys.getfilesystemencoding() == "utf-8"


def stored_name(path: str) -> str:
    """Return a local path as a manifest has it. Bytes that are not UTF-8 become surrogates."""
    return path if _SYSTEM_IS_UTF8 else os.fsencode(path).decode("utf-8", "surrogateescape")


def local_name(path: str) -> str:
    """Undo `stored_name`."""
    return path if _SYSTEM_IS_UTF8 else os.fsdecode(path.encode("utf-8", "surrogateescape"))


def locate(base: str, path: str) -> str:
    """Return where a stored path is, below a folder or a URL."""
    return join_url(base, path) if is_url(base) else os.path.join(base, local_name(path))


def is_within(path: str, folder: str) -> bool:
    """Compare two normalised absolute paths as text."""
    return path == folder or path.startswith(os.path.join(folder, ""))
