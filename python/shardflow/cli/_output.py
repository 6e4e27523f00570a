"""Writes a command's result to `-o` or stdout, and refuses to overwrite the user's data."""

import contextlib
import os
import sys
from collections.abc import Iterable

from shardflow._scan.options import Excluded
from shardflow._storage.documents import open_document, prepare_output, write_atomically
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.urls import is_url, normalize_url, redact_url
from shardflow.cli import _file_kinds
from shardflow.cli._console import emit_pieces
from shardflow.errors import InputError
from shardflow.manifest.files import encode_manifest
from shardflow.models import ShardManifest
from shardflow.models.table import Table


class Destination:
    """The file named by `-o`, or stdout. Call `prepare` before the work, and `write` after it."""

    def __init__(self, path: str | None) -> None:
        path, stdout = path and normalize_url(path), _stdout_status()
        status = _status(path) if path else None
        is_stdout = path == "-" or (status and stdout and os.path.samestat(status, stdout))
        # None means stdout.
        self.path = None if is_stdout else path
        # Identifies the file that the result will go to, so that a scan can leave it out.
        self.file: Excluded = None if self.path else stdout
        # These describe the file that would be replaced. Its size is None if there is none.
        self._size: int | None = None
        self._head = b""
        self.holds_manifest = False
        if self.path and is_url(self.path):
            self.file = redact_url(self.path)
        elif self.path and status and os.path.isfile(self.path):
            self.file, self._size = status, status.st_size
        if self.path and self.file:
            with (
                contextlib.suppress(PermissionError, FileNotFoundError),
                open_document(self.path) as file,
            ):
                self._head = file.read(_file_kinds.HEAD_BYTES)
                self._size = file.seek(0, os.SEEK_END)
                self.holds_manifest = _file_kinds.is_manifest(self._head, file, self._size)

    @property
    def has_content(self) -> bool:
        return bool(self._size)

    def refuse_any_of(self, paths: Iterable[str | None], role: str) -> None:
        """Raise if the output is one of these inputs. `role` says what they are, for the error."""
        if self.path and self._size is not None:
            OutputGuard([self.path]).refuse(filter(None, paths), role)

    def prepare(self, shards: Table, base: str, *, for_manifest: bool = False) -> None:
        """Refuse to replace a shard or a checkpoint, then check that the file can be written.

        `shards` are those that the command knows of, with paths relative to `base`.
        """
        if self.path is None:
            return
        if self._size is not None:
            # A manifest may replace a manifest, even one that lies among the shards.
            if not (for_manifest and self.holds_manifest):
                self._refuse_shard(self.path, shards, base, for_manifest)
            if _file_kinds.is_checkpoint(self.path, self._head):
                raise InputError(f"refusing to overwrite {self.path}: it is part of a checkpoint")
        prepare_output(self.path)

    def _refuse_shard(self, path: str, shards: Table, base: str, for_manifest: bool) -> None:
        """Raise if the file is one of the known shards, or looks like a shard of any dataset."""
        is_earlier_result = not for_manifest and (
            self.holds_manifest or _file_kinds.is_plan_or_export(self._head)
        )
        looks_like_shard = not is_earlier_result and _file_kinds.looks_like_shard(path, self._head)
        # `mktemp` leaves an empty file with no shard's suffix, which `index` may find in the data.
        is_placeholder = for_manifest and not self._head and not looks_like_shard
        if not is_placeholder:
            OutputGuard([path]).refuse_shards(shards, base)
        if looks_like_shard:
            raise InputError(f"refusing to overwrite {path}: it looks like a shard")

    def write(self, chunks: Iterable[bytes], ending: bytes = b"\n") -> None:
        """Write the result. `ending` is added only on stdout."""
        if self.path is None:
            emit_pieces(chunks, ending)
        else:
            write_atomically(self.path, chunks)

    def write_manifest(self, manifest: ShardManifest) -> None:
        self.write(encode_manifest(manifest, self.path or ""))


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
