"""The files and folders that other tools keep among a dataset's, and which are no part of it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from shardflow._native import find_bookkeeping

# What a walk leaves out. Manifests of 0.2.0 were made with `dots` or with `nothing`.
LeftOut = Literal["bookkeeping", "dots", "nothing"]

_HEX = "[0-9a-f]"
_NAMES = (
    ".*",
    # Spark and Hadoop: the attempts of unfinished tasks, and a streaming job's log
    *("_temporary", "_spark_metadata"),
    # Operating systems, file servers and editors
    *("__MACOSX", "__pycache__", "lost+found", "@eaDir", "$RECYCLE.BIN", "Thumbs.db"),
    *("desktop.ini", "System Volume Information", "*~", "~$*"),
    # What `datasets` and Megatron cache beside the data that they have read
    *(f"cache-{_HEX * 16}*.arrow", "GPTDataset_indices", "*_indexmap_*_idx.npy"),
    # The seek points of our own manifests
    "*.seek",
)


class Bookkeeping(NamedTuple):
    """Patterns for the names to leave out, and for the exceptions."""

    names: tuple[str, ...]
    wanted: tuple[str, ...] = ()

    def covers(self, paths: list[str]) -> list[bool]:
        """Return whether each relative path is left out, or lies in a folder that is."""
        return find_bookkeeping(paths, self)


def bookkeeping(left_out: LeftOut, patterns: Iterable[str]) -> Bookkeeping:
    """Return what to leave out of a walk. A name that the user's patterns spell out is wanted."""
    if left_out != "bookkeeping":
        return Bookkeeping((".*",) if left_out == "dots" else ())
    parts = [part for pattern in patterns for part in pattern.split("/")]
    spelled = zip(parts, Bookkeeping(_NAMES).covers(parts), strict=True)
    return Bookkeeping(_NAMES, tuple(part for part, is_covered in spelled if is_covered))
