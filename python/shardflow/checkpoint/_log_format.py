"""The files in a generation's folder: their names, and the lines in them.

A line is a CRC-32 in hex, a space, and a JSON list of marks. It counts whole or not at all.
"""

import itertools
import json
import zlib
from collections.abc import Iterable, Iterator

from shardflow.checkpoint.marks import Mark
from shardflow.errors import FormatError

# These suffixes end the names of the files that hold marks.
LOG = ".log"  # One writer is appending to it.
SINGLE_LINE = ".mark"  # A log of one line, written where a store cannot append.
SEALED = ".sealed"  # A log that a compactor has renamed, so that its writer moves to a new one.
SNAPSHOT = ".snapshot"  # All the marks that a compactor had read.
MARK_FILES = (LOG, SINGLE_LINE, SEALED, SNAPSHOT)

# The other files are empty flags.
# `<id>.location` says that the folder was written to in the place with this id. The checkpoint file
# names one such place, and so can tell its own folder from an earlier copy, or from one made anew.
LOCATION = ".location"
# `<id>.superseded` says that the self-contained checkpoint file with this id has been overwritten.
SUPERSEDED = ".superseded"
# `retired` says that another checkpoint has taken the file's name.
RETIRED = "retired"

# This bounds the size of the JSON text that is encoded or parsed at one time.
_MARKS_PER_SNAPSHOT_LINE = 1000


def encode_line(marks: Iterable[Mark]) -> bytes:
    text = json.dumps([mark.to_dict() for mark in marks], separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def encode_snapshot(marks: Iterable[Mark]) -> Iterator[bytes]:
    """Yield a snapshot's lines. The last is an empty list, so that a reader notices truncation."""
    rest = iter(marks)
    while batch := list(itertools.islice(rest, _MARKS_PER_SNAPSHOT_LINE)):
        yield encode_line(batch)
    yield encode_line([])


def decode_log(data: bytes) -> list[Mark]:
    """Return a log's marks. An unfinished last line was never acknowledged, so it is ignored."""
    lines = data.split(b"\n")
    marks: list[Mark] = []
    for number, line in enumerate(lines, 1):
        text = line[9:].removesuffix(b"\r")
        if line[:9] == b"%08x " % zlib.crc32(text):
            try:
                marks += map(Mark.from_dict, json.loads(text.decode()))
            except (ValueError, TypeError, RecursionError):
                raise FormatError(f"line {number} is not a list of marks") from None
        elif number < len(lines):
            raise FormatError(f"line {number} is damaged; delete it, and its work is done again")
    return marks


def decode_snapshot(data: bytes) -> list[Mark]:
    if not data.rstrip().endswith(encode_line([]).rstrip()):
        raise FormatError("the file is cut short; delete it, and work that only it has is redone")
    return decode_log(data)
