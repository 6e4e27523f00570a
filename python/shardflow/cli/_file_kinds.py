"""Tells from an existing file's name and first bytes what it is, so that `-o` can spare data.

No test here parses the whole file. A damaged manifest must still be recognised, so that a new one
can replace it, and a shard may be huge.
"""

import contextlib
import os
import re
from typing import BinaryIO

from shardflow import _native
from shardflow._storage.paths import LOGS_FOLDER
from shardflow.manifest.files import PARQUET_MAGIC, compression_of
from shardflow_native import Scanner

# How much of a file to read. It is enough for the first block of a zstd frame, which cannot be
# decompressed in part.
HEAD_BYTES = 256 << 10
# How much of that, after any decompression, shows whether it is a manifest or a shard.
_SNIFFED_BYTES = 4096
_MAX_FOOTER_BYTES = 256 << 20

# A file of any other media type is taken for a shard.
_NON_SHARD_TYPES = ("application/json", "application/octet-stream", "text/plain")
_JSON_LINES = rb'\s*\{\s?"[^\n]*\}\s*\n\s*\{'
_JSON_ARRAY_OF_ROWS = rb"\s*\[\s*[\[{]"
_BINARY = rb"[\0-\x08]"
_CHECKPOINT = rb'\W*\{\s*"(checkpoint_\w+": *"|failed": *\{|processed": *\[)'
# The key of a manifest's header in a Parquet footer, as Thrift encodes it.
_PARQUET_MANIFEST_KEY = b"\x12shardflow.manifest\x18"
# How each of our results begins that could otherwise be taken for a shard.
_PLANS_AND_EXPORTS = (
    rb'\{\n  "(0": \{\n    ")?(batch_size|cut_shards|epoch|seed)": ',  # one plan, or all workers'
    rb"([^\0-\x08]+\0)+\Z|([^\0-\x08]+\0){50}",  # the paths from `plan -0`, few or many
    rb'\{\n  "(_type|@context)": ',  # in-toto or Croissant
    rb"path,size_bytes,sha256,blake3,",  # CSV
    rb'\{"[^\n]*"media_type": [^\n]*"path": [^\n]*"shard_id": "\w{16}", "size_bytes": ',  # JSONL
)


def is_manifest(head: bytes, file: BinaryIO, size: int) -> bool:
    """Return whether it is a manifest in any format. Only Parquet needs more than the head."""
    if head.startswith(PARQUET_MAGIC):
        return _PARQUET_MANIFEST_KEY in _read_parquet_footer(file, size)
    if codec := compression_of(head):
        with contextlib.suppress(ValueError):
            head = _native.decompress(codec, head, _SNIFFED_BYTES)
    text = head.replace(b"\0", b"")  # makes UTF-16 and UTF-32 searchable
    return bool(
        re.match(rb"\W*\{", text)
        and re.search(rb'"records"\s*:\s*\[', text)
        and (b'"shard_id"' in text or b'"shardflow.manifest.' in text)
        and not re.match(_JSON_LINES, text)
    )


def is_plan_or_export(head: bytes) -> bool:
    return any(re.match(pattern, head) for pattern in _PLANS_AND_EXPORTS)


def is_checkpoint(path: str, head: bytes) -> bool:
    """Return whether it is a checkpoint or one of a checkpoint's logs."""
    is_log = any(f"/{LOGS_FOLDER}/" in name for name in _names_of(path))
    return is_log or bool(re.match(_CHECKPOINT, head))


def looks_like_shard(path: str, head: bytes) -> bool:
    head = head[:_SNIFFED_BYTES]
    if re.match(_JSON_LINES, head) or re.match(_JSON_ARRAY_OF_ROWS, head):
        return True
    if re.search(_BINARY, head):
        return True
    for name in _names_of(path):
        scanner = Scanner(name, rows=False)
        scanner.update(head)
        result = scanner.finish()
        if result.compression or result.media_type not in _NON_SHARD_TYPES:
            return True
    return False


def _names_of(path: str) -> set[str]:
    """Writing to a link replaces its target, and either name may show what the file is."""
    return {path, os.path.realpath(path)}


def _read_parquet_footer(file: BinaryIO, size: int) -> bytes:
    # The file ends with the footer, four bytes of its length, and four of magic.
    file.seek(max(size - 8, 0))
    length = int.from_bytes(file.read(4), "little")
    if length >= min(size - 8, _MAX_FOOTER_BYTES):
        return b""
    file.seek(size - 8 - length)
    return file.read(length)
