"""Helpers for paths. A manifest stores them in UTF-8, whatever the locale's encoding is."""

import os
import sys
from typing import TypeAlias

from shardflow._native import sha256_hex
from shardflow._storage.urls import is_url, join_url

StrPath: TypeAlias = str | os.PathLike[str]

# The folder beside a checkpoint file that holds its logs.
LOGS_FOLDER = ".shardflow/checkpoints"

_SYSTEM_IS_UTF8 = sys.getfilesystemencoding() == "utf-8"


def stored_name(path: str) -> str:
    """Convert a local path to a manifest's form. Bytes that are not UTF-8 become surrogates."""
    return path if _SYSTEM_IS_UTF8 else os.fsencode(path).decode("utf-8", "surrogateescape")


def local_name(path: str) -> str:
    """Convert a manifest's path to the local form."""
    return path if _SYSTEM_IS_UTF8 else os.fsdecode(path.encode("utf-8", "surrogateescape"))


def locate(base: str, path: str) -> str:
    """Join a manifest's path to a base folder or URL."""
    return join_url(base, path) if is_url(base) else os.path.join(base, local_name(path))


def is_within(path: str, folder: str) -> bool:
    """Return whether a path is the folder or below it. Both must be absolute and normalised."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def name_digest(path: str) -> str:
    """Hash a file's name, for use inside another name that must not grow too long."""
    return sha256_hex(os.fsencode(os.path.basename(path)))[:24]
