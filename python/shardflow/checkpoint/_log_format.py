"""The lines of a log: a CRC-32, a space, and a JSON list of marks that count together."""

import itertools
import json
import zlib
from collections.abc import Iterable, Iterator

from shardflow.checkpoint.marks import Mark
from shardflow.errors import FormatError

_MARKS_A_LINE = 1000


def encode_line(marks: Iterable[Mark]) -> bytes:
    text = json.dumps([mark.to_dict() for mark in marks], separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def encode_snapshot(marks: Iterable[Mark]) -> Iterator[bytes]:
    """An empty list ends it, so that a cut between two lines shows."""
    rest = iter(marks)
    while batch := list(itertools.islice(rest, _MARKS_A_LINE)):
        yield encode_line(batch)
    yield encode_line([])


def decode_log(data: bytes) -> list[Mark]:
    """An unfinished last line was never acknowledged, so it is no fault."""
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
