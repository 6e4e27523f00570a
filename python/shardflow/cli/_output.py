"""Writes a command's result, and keeps `-o` off the user's data."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from typing import BinaryIO

from shardflow import _native
from shardflow._scan.options import Excluded
from shardflow._storage.documents import open_document, prepare_output, write_atomically
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.paths import LOGS_FOLDER
from shardflow._storage.urls import is_url, normalize_url, redact_url
from shardflow.cli._console import emit_pieces
from shardflow.errors import InputError
from shardflow.manifest.files import PARQUET_MAGIC, compression_of, encode_manifest
from shardflow.models import ShardManifest
from shardflow.models.table import Table
from shardflow_native import Scanner

_HEAD = 4096
# Enough for the first block of a zstd frame.
_PACKED_HEAD = 256 << 10
# What a result may replace without more ado, when it is not one of the inputs.
_ORDINARY_TYPES = ("application/json", "application/octet-stream", "text/plain")
_JSON_LINES = rb'\s*\{\s?"[^\n]*\}\s*\n\s*\{'
_CHECKPOINT = rb'\W*\{\s*"(checkpoint_\w+": *"|failed": *\{|processed": *\[)'
# How a plan begins, or its paths, and each export that a suffix could make look like a shard.
_OUR_RESULTS = (
    rb'\{\n  "(0": \{\n    ")?(batch_size|cut_shards|epoch|seed)": |([^\0-\x08]+\0)+\Z'
    rb'|([^\0-\x08]+\0){50}|\{\n  "(_type|@context)": |path,size_bytes,sha256,blake3,'
    rb'|\{"[^\n]*"media_type": [^\n]*"path": [^\n]*"shard_id": "\w{16}", "size_bytes": '
)


class Destination:
    """The file named by `-o`, or stdout."""

    def __init__(self, path: str | None) -> None:
        path, stdout = path and normalize_url(path), _stdout_status()
        existing = _status(path) if path else None
        is_stdout = path == "-" or (existing and stdout and os.path.samestat(existing, stdout))
        self.path = None if is_stdout else path
        # The file that the result will replace or go to, if there is one already.
        self.file: Excluded = None if self.path else stdout
        self._size: int | None = None
        self._head = b""
        self.holds_manifest = False
        if self.path and is_url(self.path):
            self.file = redact_url(self.path)
        elif self.path and existing and os.path.isfile(self.path):
            self.file, self._size = existing, existing.st_size
        if self.path and self.file:
            with contextlib.suppress(PermissionError, FileNotFoundError):
                self._look_inside(self.path)

    @property
    def is_new(self) -> bool:
        return not self._size

    def _look_inside(self, path: str) -> None:
        with open_document(path) as file:
            self._head, self._size = file.read(_PACKED_HEAD), file.seek(0, os.SEEK_END)
            if self._head.startswith(PARQUET_MAGIC):
                self.holds_manifest = b"\x12shardflow.manifest\x18" in _footer(file, self._size)
            else:
                self.holds_manifest = _begins_a_manifest(self._head)

    def refuse_any_of(self, paths: Iterable[str], role: str) -> None:
        self._targets().refuse(filter(None, paths), role)

    def _targets(self) -> OutputGuard:
        return OutputGuard([] if self._size is None else [self.path or ""])

    def prepare(self, shards: Table, base: str, *, for_manifest: bool = False) -> None:
        """Refuse a shard, make the folder, and see that it can be written."""
        if self._size is not None and not (for_manifest and self.holds_manifest):
            ours = not for_manifest and (self.holds_manifest or re.match(_OUR_RESULTS, self._head))
            looks_like_a_shard = not ours and self._looks_like_a_shard()
            # An empty file with no shard's suffix is what `mktemp` leaves.
            if self._head or looks_like_a_shard or not for_manifest:
                self._targets().refuse_shards(shards, base)
            if looks_like_a_shard:
                raise InputError(f"refusing to overwrite {self.path}: it looks like a shard")
        is_log = any(f"/{LOGS_FOLDER}/" in name for name in self._names())
        if self._size is not None and (is_log or re.match(_CHECKPOINT, self._head)):
            raise InputError(f"refusing to overwrite {self.path}: it is part of a checkpoint")
        if self.path is not None:
            prepare_output(self.path)

    def write(self, pieces: Iterable[bytes], ending: bytes = b"\n") -> None:
        """Only stdout gets the ending."""
        if self.path is None:
            emit_pieces(pieces, ending)
        else:
            write_atomically(self.path, pieces)

    def write_manifest(self, manifest: ShardManifest) -> None:
        self.write(encode_manifest(manifest, self.path or ""))

    def _names(self) -> set[str]:
        """A link's target is what would be replaced, and either name may be the telling one."""
        return {self.path or "", os.path.realpath(self.path or "")}

    def _looks_like_a_shard(self) -> bool:
        head = self._head[:_HEAD]
        if re.match(_JSON_LINES + rb"|\s*\[\s*[\[{]", head) or re.search(rb"[\0-\x08]", head):
            return True
        for name in self._names():
            scanner = Scanner(name, rows=False)
            scanner.update(head)
            result = scanner.finish()
            if result.compression or result.media_type not in _ORDINARY_TYPES:
                return True
        return False


def _begins_a_manifest(head: bytes) -> bool:
    """Judge by the first bytes, so that a damaged manifest can be replaced too."""
    if packing := compression_of(head):
        with contextlib.suppress(ValueError):
            head = _native.decompress(packing, head, _HEAD)
    text = head.replace(b"\0", b"")
    marked = b'"shard_id"' in text or b'"shardflow.manifest.' in text
    has_records = re.search(rb'"records"\s*:\s*\[', text)
    return bool(
        re.match(rb"\W*\{", text) and marked and has_records and not re.match(_JSON_LINES, text)
    )


def _footer(file: BinaryIO, size: int) -> bytes:
    file.seek(max(size - 8, 0))
    length = int.from_bytes(file.read(4), "little")
    if length >= min(size - 8, 256 << 20):
        return b""
    file.seek(size - 8 - length)
    return file.read(length)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _stdout_status() -> os.stat_result | None:
    try:
        return os.fstat(sys.stdout.fileno())
    except (AttributeError, OSError, ValueError):
        return None
