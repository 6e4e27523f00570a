"""Reads a list of names, for `index --files-from` and `mark -`."""

import os
import sys

from shardflow._storage.documents import open_document
from shardflow._text import strip_bom
from shardflow.errors import InputError

_LARGEST_LIST = 1 << 30


def read_file_list(source: str) -> list[str]:
    """Return the listed paths, without spaces around them unless a file has those."""
    return [os.fsdecode(_without_stray_spaces(name)) for name in read_names(source)]


def read_names(source: str) -> list[bytes]:
    """Return the names in a file, or on stdin for `-`: one a line, or each ended by NUL."""
    if source == "-":
        if sys.stdin is None:
            raise InputError("cannot read the list of files: standard input is closed")
        data = sys.stdin.buffer.read(_LARGEST_LIST + 1)
    else:
        with open_document(source) as file:
            data = file.read(_LARGEST_LIST + 1)
    if len(data) > _LARGEST_LIST:
        raise InputError(f"{source}: the list of files is past the limit of 1 GiB")
    data = strip_bom(data)
    names = data.split(b"\0") if b"\0" in data else data.splitlines()
    return [name for name in names if name.strip()]


def _without_stray_spaces(name: bytes) -> bytes:
    return name if name.strip() == name or os.path.lexists(name) else name.strip()
