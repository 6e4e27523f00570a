"""Writes a command's result to `-o` or stdout, and refuses to overwrite the user's data."""

import functools
import os
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from shardflow._storage.documents import prepare_output, write_atomically
from shardflow._storage.file_kinds import FileKind, kind_of, looks_like_shard, require_replaceable
from shardflow._storage.overwrite import OutputGuard
from shardflow._storage.urls import is_url, normalize_url, redact_url
from shardflow.cli._console import emit_pieces, warn
from shardflow.manifest.files import encode_manifest, write_manifest
from shardflow.models import ShardManifest
from shardflow.models.table import Table

if TYPE_CHECKING:
    from shardflow._scan.options import Excluded

# Some results, such as a list of paths, cannot be told from other text.
_EARLIER_RESULTS = (FileKind.RESULT, FileKind.OTHER)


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
        if self.path and is_url(self.path):
            self.file = redact_url(self.path)
        elif self.path and os.path.isfile(self.path):
            self.file = status

    @functools.cached_property
    def kind(self) -> FileKind:
        """The kind of the file that would be replaced."""
        return kind_of(self.path) if self.path else FileKind.ABSENT

    @property
    def can_have_seek_file(self) -> bool:
        """Whether it is a file or an object, and not stdout, a pipe or a device."""
        return bool(self.path and (self.file or not os.path.exists(self.path)))

    def refuse_any_of(self, paths: Iterable[str | None], role: str) -> None:
        """Raise if the output is one of these inputs. `role` says what they are, for the error."""
        if self.path and self.kind is not FileKind.ABSENT:
            OutputGuard([self.path]).refuse(filter(None, paths), role)

    def prepare(
        self, shards: Table, base: str, replaces: Collection[FileKind] = _EARLIER_RESULTS
    ) -> None:
        """Refuse to replace a shard or a file of another kind, and check that it can be written.

        `shards` are those that the command knows of, with paths relative to `base`.
        """
        if self.path is None:
            return
        kind = self.kind
        if kind is FileKind.EMPTY and looks_like_shard(self.path):
            kind = FileKind.SHARD
        # A scan may have found the manifest's own file, or an empty one from `mktemp`.
        is_own_file = FileKind.MANIFEST in replaces and kind in (FileKind.MANIFEST, FileKind.EMPTY)
        if kind is not FileKind.ABSENT and not is_own_file:
            OutputGuard([self.path]).refuse_shards(shards, base)
        require_replaceable(self.path, kind, replaces)
        prepare_output(self.path)

    def write(self, chunks: Iterable[bytes], ending: bytes = b"\n") -> None:
        """Write the result. `ending` is added only on stdout."""
        if self.path is None:
            emit_pieces(chunks, ending)
        else:
            write_atomically(self.path, chunks)

    def write_manifest(self, manifest: ShardManifest) -> None:
        if self.can_have_seek_file:
            write_manifest(manifest, self.path or "")
            return
        if manifest.seek_points:
            warn("the seek points are left out, as they need a file after -o to lie beside")
            manifest = manifest._with_table(manifest._table(whole=True))
            manifest.seek_points = None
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
