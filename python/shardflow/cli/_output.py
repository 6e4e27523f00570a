"""Writes a command's result, and keeps `-o` off the user's data."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable

from shardflow.cli._console import emit
from shardflow.errors import InputError
from shardflow.storage import prepare_output, write_atomically
from shardflow_native import Scanner

_HEAD = 4096
# What a result may replace without more ado, when it is not one of the inputs.
_ORDINARY_TYPES = ("application/json", "application/octet-stream", "text/plain")


class Destination:
    """The file named by `-o`, or stdout."""

    def __init__(self, path: str | None) -> None:
        self._stdout = _stdout_status()
        existing = _status(path) if path else None
        is_stdout = path == "-" or (
            existing and self._stdout and os.path.samestat(existing, self._stdout)
        )
        self.path = None if is_stdout else path
        self._existing = existing if self.path and os.path.isfile(self.path) else None
        self._head = b""
        if self.path and self._existing:
            with contextlib.suppress(PermissionError), open(self.path, "rb") as file:
                self._head = file.read(_HEAD)

    def files(self) -> list[os.stat_result]:
        """Return the existing file that the result will replace or go to, if there is one."""
        return list(filter(None, [self._existing if self.path else self._stdout]))

    def holds_manifest(self) -> bool:
        """Judge by the first bytes, so that a damaged manifest can be replaced too."""
        text = self._head.replace(b"\0", b"")
        first_key = rb'\W*"(fingerprint|records|schema_version)"\s*:'
        marks = (b'"shard_id"', b'"shardflow.manifest.')
        return bool(re.match(first_key, text)) and any(mark in text for mark in marks)

    def is_placeholder(self) -> bool:
        """True for an empty file with no shard's suffix, as `mktemp` leaves."""
        return not self._head and not self._looks_like_a_shard()

    def refuse_any_of(self, paths: Iterable[str], role: str) -> None:
        if self._existing is not None:
            for status in filter(None, map(_status, paths)):
                if os.path.samestat(status, self._existing):
                    raise InputError(f"refusing to overwrite {self.path}: it is {role}")

    def prepare(self) -> None:
        """Refuse a shard, make the folder, and see that it can be written."""
        if self._existing and not self.holds_manifest() and self._looks_like_a_shard():
            raise InputError(f"refusing to overwrite {self.path}: it looks like a shard")
        if self.path is not None:
            prepare_output(self.path)

    def write(self, text: str) -> None:
        if self.path is None:
            emit(text)
        else:
            write_atomically(self.path, text)

    def _looks_like_a_shard(self) -> bool:
        # A link's target is what would be replaced, and either name may have the telling suffix.
        names = {self.path or "", os.path.realpath(self.path or "")}
        return any(map(self._would_be_a_shard_named, names))

    def _would_be_a_shard_named(self, name: str) -> bool:
        scanner = Scanner(name, rows=False)
        scanner.update(self._head)
        result = scanner.finish()
        # Every JSON result of ours is indented, so its first line is a lone brace.
        is_json_lines = re.match(rb'\s*\{\s?"[^\n]*\}\s*\n\s*\{', self._head)
        is_ours = re.match(rb'\{\n  "(0|seed)": ', self._head)
        typed = result.compression or result.media_type not in _ORDINARY_TYPES
        return bool(is_json_lines or (typed and not is_ours))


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
