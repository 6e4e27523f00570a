"""Tells what an existing file is, so that a manifest, plan or checkpoint spares other kinds.

No test here parses the whole file. A damaged manifest must still be recognised, so that a new one
can replace it, and a shard may be huge.
"""

import contextlib
import os
import re
from collections.abc import Collection
from enum import Enum
from typing import BinaryIO

from shardflow import _native
from shardflow._storage.documents import MANIFEST_KEY, PARQUET_MAGIC, compression_of, open_document
from shardflow._storage.paths import LOGS_FOLDER
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import InputError
from shardflow_native import Scanner


class FileKind(Enum):
    """What is at a path. Each value completes a sentence that begins with "it"."""

    # There is no file, or there is a pipe or a device, which a write does not replace.
    ABSENT = "does not exist"
    EMPTY = "is empty"
    MANIFEST = "is a manifest"
    RESULT = "is a plan or an export"
    CHECKPOINT = "is a checkpoint"
    CHECKPOINT_LOG = "is part of a checkpoint"
    SHARD = "looks like a shard"
    OTHER_JSON = "is JSON of another kind"
    OTHER = "is a file of another kind"


# How much of a file to read. It is enough for the first block of a zstd frame, which cannot be
# decompressed in part.
_HEAD_BYTES = 256 << 10
# How much of a compressed file to unpack. The head always gives this much.
_UNPACKED_BYTES = 64 << 10
# How much of the head shows whether it is a shard.
_SNIFFED_BYTES = 4096
_MAX_FOOTER_BYTES = 256 << 20

# A file of any other media type is taken for a shard.
_NON_SHARD_TYPES = ("application/json", "application/octet-stream", "text/plain")
_JSON_OBJECT = rb"\W*\{"
_JSON_LINES = rb'\s*\{\s?"[^\n]*\}\s*\n\s*\{'
_JSON_ARRAY_OF_ROWS = rb"\s*\[\s*[\[{]"
_BINARY = rb"[\0-\x08]"
_MANIFEST_OPENING = rb'\W*\{(\s*"\w*count\w*": *[0-9]+,)*\s*"fingerprint": *"[0-9a-f]{64}",'
_CHECKPOINT_KEY = rb'"(checkpoint_format"\s*:\s*"|failed"\s*:\s*\{|processed"\s*:\s*\[)'
# The key of a manifest's header in a Parquet footer, as Thrift encodes it.
_PARQUET_MANIFEST_KEY = b"%c%s\x18" % (len(MANIFEST_KEY), MANIFEST_KEY.encode())
# How each of our results begins that could otherwise be taken for a shard or for other JSON.
_RESULTS = (
    # One plan, or all workers'.
    rb'(?s)\{\n  "(0": \{\n    ")?(batch_size|cut_shards|epoch|seed)": .*?"shards": \[',
    # The paths from `plan -0`, few or many. UTF-16 has zeros too, but after single letters.
    rb"([^\0-\x08]{2,}\0)+\Z|([^\0-\x08]{2,}\0){50}",
    rb'\{\n  "(_type": "https://in-toto|@context": )',  # in-toto or Croissant
    rb"path,size_bytes,sha256,blake3,",  # CSV
    rb'\{[^\n]*"media_type": [^\n]*"path": [^\n]*"shard_id": "\w{16}", "size_bytes": ',  # JSONL
)


def kind_of(path: str) -> FileKind:
    """Return the kind of the file at a path or URL, from its name and its first bytes."""
    if not (is_url(path) or os.path.isfile(path)):
        return FileKind.ABSENT
    try:
        with open_document(path) as file:
            return _classify(path, file)
    except FileNotFoundError:
        return FileKind.ABSENT
    except PermissionError:
        # A login that may only write gets this answer for a missing object too.
        return FileKind.ABSENT if is_url(path) else FileKind.OTHER


def require_replaceable(path: str, kind: FileKind, allowed: Collection[FileKind]) -> None:
    """Raise unless the file is absent, empty or of one of these kinds."""
    if kind not in (FileKind.ABSENT, FileKind.EMPTY, *allowed):
        remedy = "choose another name, or remove it yourself"
        raise InputError(f"refusing to overwrite {redact_url(path)}: it {kind.value}; {remedy}")


def looks_like_shard(path: str, head: bytes = b"") -> bool:
    if re.match(_JSON_ARRAY_OF_ROWS, head) or re.search(_BINARY, head):
        return True
    for name in _names_of(path):
        scanner = Scanner(name, rows=False)
        scanner.update(head)
        result = scanner.finish()
        if result.compression or result.media_type not in _NON_SHARD_TYPES:
            return True
    return False


def _classify(path: str, file: BinaryIO) -> FileKind:
    if any(f"/{LOGS_FOLDER}/" in name for name in _names_of(path)):
        return FileKind.CHECKPOINT_LOG
    if not (head := file.read(_HEAD_BYTES)):
        return FileKind.EMPTY
    if head.startswith(PARQUET_MAGIC):
        return FileKind.MANIFEST if _PARQUET_MANIFEST_KEY in _footer(file) else FileKind.SHARD
    if codec := compression_of(head):
        with contextlib.suppress(ValueError):
            head = _native.decompress(codec, head, _UNPACKED_BYTES)
        return FileKind.MANIFEST if _json_kind(head) is FileKind.MANIFEST else FileKind.SHARD
    if (kind := _json_kind(head)) is FileKind.MANIFEST:
        return kind
    if any(re.match(pattern, head) for pattern in _RESULTS):
        return FileKind.RESULT
    if kind is not FileKind.CHECKPOINT and looks_like_shard(path, head[:_SNIFFED_BYTES]):
        return FileKind.SHARD
    return kind


def _json_kind(head: bytes) -> FileKind:
    text = head.replace(b"\0", b"")  # makes UTF-16 and UTF-32 searchable
    if not re.match(_JSON_OBJECT, text):
        return FileKind.OTHER
    if re.match(_JSON_LINES, text):
        return FileKind.SHARD
    has_records = re.search(rb'"records"\s*:\s*\[', text)
    if has_records and (
        re.match(_MANIFEST_OPENING, text) or b'"shard_id"' in text or b'"shardflow.manifest' in text
    ):
        return FileKind.MANIFEST
    is_checkpoint = text.strip() == b"{}" or re.search(_CHECKPOINT_KEY, text)
    return FileKind.CHECKPOINT if is_checkpoint else FileKind.OTHER_JSON


def _names_of(path: str) -> set[str]:
    """Writing to a link replaces its target, and either name may show what the file is."""
    return {path, os.path.realpath(path)}


def _footer(file: BinaryIO) -> bytes:
    # A Parquet file ends with the footer, four bytes of its length, and four of magic.
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 8, 0))
    length = int.from_bytes(file.read(4), "little")
    if length >= min(size - 8, _MAX_FOOTER_BYTES):
        return b""
    file.seek(size - 8 - length)
    return file.read(length)
