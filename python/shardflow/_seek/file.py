"""Reads and writes the seek file, which is a directory of entries and then the entries."""

import bisect
import contextlib
import itertools
import json
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from shardflow._native import MIN_SEEKABLE_BYTES, page_checksums, seek_keys
from shardflow._storage.documents import open_document, write_atomically
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import FormatError, InputError
from shardflow.models.format_options import FormatOptions
from shardflow.models.table import Table

SUFFIX = ".seek"
REMEDY = "write it again with `shardflow index --seek --update`"

_FAMILY = b"shardflow.seek."
_MAGIC = _FAMILY + b"v1\n"
# After the magic: the length of the format options, and the number of entries.
_COUNTS = struct.Struct("<IQ")
_RECORD = struct.Struct("<16sQQQ4s")
# The start of an entry's tables: the stored and the decompressed size, the size of a page, the
# framing, the numbers of marks and of points, and the length of the settings.
ENTRY_HEADER = struct.Struct("<QQIIIII")
# A point: its stored and decompressed offsets, its used bits, and its window's length and checksum.
_POINT = struct.Struct("<QQII4s")
_COPY_BYTES = 8 << 20
_MAX_OPEN_SOURCES = 64


class Location(NamedTuple):
    """A record of the directory."""

    key: bytes
    offset: int
    tables_length: int
    windows_length: int
    tables_checksum: bytes

    @property
    def end(self) -> int:
        return self.offset + self.tables_length + self.windows_length


def checksum(data: bytes) -> bytes:
    """Return the four bytes of a CRC-32C."""
    return page_checksums(data, len(data)) if data else bytes(4)


def encode_options(options: FormatOptions) -> bytes:
    return json.dumps(options.given(), sort_keys=True).encode()


def keys_of(table: Table) -> list[bytes | None]:
    """Return the key of each record's entry, or None for a file that is too small to have one."""
    pairs = zip(table.column("sha256"), table.column("blake3"), strict=True)
    keys = seek_keys(table, [sha256 or blake3 or "" for sha256, blake3 in pairs])
    sizes = table.column("size_bytes")
    return [k if n >= MIN_SEEKABLE_BYTES else None for k, n in zip(keys, sizes, strict=True)]


class SeekFile:
    """The directory of a seek file or of a spool. It keeps no file open."""

    def __init__(self, path: str, options: bytes, directory: bytes, owner: object = None) -> None:
        """The file is removed once its `owner`, if it has one, has gone."""
        self.path, self.options, self._directory, self._owner = path, options, directory, owner

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_owner": None}

    def __deepcopy__(self, memo: object) -> "SeekFile":
        return self

    @classmethod
    def of(
        cls, path: str, options: bytes, locations: Iterable[Location], owner: object = None
    ) -> "SeekFile":
        directory = b"".join(itertools.starmap(_RECORD.pack, sorted(locations)))
        return cls(path, options, directory, owner)

    @classmethod
    def load(cls, path: str) -> "SeekFile":
        name = redact_url(path)
        try:
            with store_for(path).open(path) as file:
                head = file.read(len(_MAGIC) + _COUNTS.size)
                if head.startswith(_FAMILY) and head[: len(_MAGIC)] > _MAGIC:
                    raise FormatError(f"{name}: it is of a later version; upgrade shardflow")
                if len(head) < len(_MAGIC) + _COUNTS.size or not head.startswith(_MAGIC):
                    raise FormatError(f"{name}: it is not a seek file; {REMEDY}")
                options_length, count = _COUNTS.unpack_from(head, len(_MAGIC))
                rest = b"".join(_pieces(file, options_length + count * _RECORD.size + 4))
        except FileNotFoundError:
            raise FormatError(
                f"{name}: the manifest's seek file is missing; copy it beside the manifest, "
                f"or {REMEDY}"
            ) from None
        if checksum(head + rest[:-4]) != rest[-4:]:
            raise FormatError(f"{name}: the seek file is damaged; {REMEDY}")
        return cls(path, rest[:options_length], rest[options_length:-4])

    def find(self, key: bytes) -> Location | None:
        directory, starts = self._directory, range(0, len(self._directory), _RECORD.size)
        at = _RECORD.size * bisect.bisect_left(starts, key, key=lambda n: directory[n : n + 16])
        is_there = directory.startswith(key, at)
        return Location(*_RECORD.unpack_from(directory, at)) if is_there else None

    def without_damage(self) -> "SeekFile":
        """Read all the entries, and return a directory of those that match their checksums."""
        locations = itertools.starmap(Location, _RECORD.iter_unpack(self._directory))
        with open_document(self.path) as file:
            return self.of(self.path, self.options, (n for n in locations if is_sound(file, n)))


class EntryRef(NamedTuple):
    """Where one entry is stored."""

    path: str
    location: Location

    def read(self, start: int, length: int, expected: bytes) -> bytes:
        """Read a part of the entry, which must have this checksum."""
        location: Location | None = self.location
        for is_second_try in (False, True):
            if is_second_try:
                # `index --update` may have replaced the file, and so moved the entry.
                location = SeekFile.load(self.path).find(self.location.key)
            if location is None:
                raise FormatError(
                    f"{redact_url(self.path)}: the seek file has been replaced by one for other "
                    "data; load the manifest again"
                )
            with contextlib.suppress(FileNotFoundError), store_for(self.path).open(self.path) as f:
                f.seek(location.offset + start)
                if checksum(data := b"".join(_pieces(f, length))) == expected:
                    return data
        raise FormatError(f"{redact_url(self.path)}: the seek file is damaged; {REMEDY}")

    def read_tables(self) -> bytes:
        return self.read(0, self.location.tables_length, self.location.tables_checksum)


def find_entry(files: Sequence[SeekFile], key: bytes) -> EntryRef | None:
    """Return the entry from the first file that has it."""
    return next((EntryRef(f.path, found) for f in files if (found := f.find(key))), None)


def is_there(path: str) -> bool:
    try:
        store_for(path).stamp(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def require_replaceable(path: str) -> None:
    """Raise if something other than a seek file has this name."""
    if is_url(path) or os.path.isfile(path):
        # A login that may only write is denied a missing object too.
        with contextlib.suppress(FileNotFoundError, PermissionError), open_document(path) as file:
            if file.read(len(_FAMILY)) not in (_FAMILY, b""):
                raise InputError(
                    f"refusing to overwrite {redact_url(path)}: it is not a seek file; "
                    "choose another name for the manifest, or remove it yourself"
                )


def write_seek_file(path: str, options: bytes, entries: Iterable[EntryRef]) -> None:
    """Write the entries atomically. One whose stored copy is damaged fails the write."""
    # This order reads each source from start to end if it was written by this function.
    ordered = sorted({entry.location.key: entry for entry in entries}.items())
    offset = len(_MAGIC) + _COUNTS.size + len(options) + len(ordered) * _RECORD.size + 4
    head = bytearray(_MAGIC + _COUNTS.pack(len(options), len(ordered)) + options)
    for _, (_, location) in ordered:
        head += _RECORD.pack(*location._replace(offset=offset))
        offset += location.tables_length + location.windows_length

    def pieces(stack: contextlib.ExitStack) -> Iterator[bytes]:
        yield bytes(head) + checksum(bytes(head))
        sources: dict[str, IO[bytes]] = {}
        for _, (source, location) in ordered:
            if source not in sources:
                if len(sources) == _MAX_OPEN_SOURCES:
                    stack.close()
                    sources.clear()
                sources[source] = stack.enter_context(store_for(source).open(source))
            offset = location.offset
            for part in _sound_parts(sources[source], location):
                offset += len(part)
                yield part
            if offset != location.end:
                raise FormatError(f"{redact_url(source)}: the seek file is damaged; {REMEDY}")

    require_replaceable(path)
    with contextlib.ExitStack() as stack:
        write_atomically(path, pieces(stack))


def is_sound(file: IO[bytes], location: Location) -> bool:
    return sum(map(len, _sound_parts(file, location))) == location.end - location.offset


def _sound_parts(file: IO[bytes], location: Location) -> Iterator[bytes]:
    """Yield an entry's tables and then each window, up to the first part that is damaged."""
    file.seek(location.offset)
    if checksum(tables := b"".join(_pieces(file, location.tables_length))) != location[-1]:
        return
    yield tables
    *_, points, settings = ENTRY_HEADER.unpack_from(tables)
    end = len(tables) - settings
    for *_, length, expected in _POINT.iter_unpack(tables[end - points * _POINT.size : end]):
        if checksum(window := b"".join(_pieces(file, length))) != expected:
            return
        yield window


def _pieces(file: IO[bytes], length: int) -> Iterator[bytes]:
    """Read up to `length` bytes. A damaged length may be huge, so memory is taken as it fills."""
    while length and (piece := file.read(min(length, _COPY_BYTES))):
        length -= len(piece)
        yield piece
