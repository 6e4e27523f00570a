"""One output file: compressed as its name asks, hashed as it is written, and made atomically."""

import io
from dataclasses import dataclass, replace
from typing import Any

from shardflow._native import Compressor, format_from_suffix
from shardflow._rows.task import current_task
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow_native import Scanner

_JSON_LINES = "application/x-ndjson"
_PIECE = 256 << 10


@dataclass(frozen=True)
class WriteResult:
    """What `index` would record of an output, and the items that went into it."""

    count: int
    sha256: str
    row_count: int | None
    media_type: str
    compression: str | None
    schema: list[list[str]] | None
    problem: dict[str, str] | None
    stamp: Stamp


class Output(io.RawIOBase):
    """Use it in a `with` block. Unless it is committed, nothing is left."""

    def __init__(self, path: str, *, holds_lines: bool = False) -> None:
        self.path = path
        self._packer = Compressor.for_name(path)
        # Counting what we know would mean unpacking it again.
        self._rows_known = holds_lines and format_from_suffix(path)[0] == _JSON_LINES
        self._scanner = Scanner(path, rows=not self._rows_known)
        self._held = bytearray()
        self.draft = store_for(path).open_atomic(path)

    def __exit__(self, *_: object) -> None:
        self.draft.__exit__()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._held and type(data) is bytes and len(data) >= _PIECE // 4:
            self._pass_on(data)
            return len(data)
        before = len(self._held)
        self._held += memoryview(data)
        size = len(self._held) - before
        if len(self._held) >= _PIECE:
            self._pass_held()
        return size

    def end(self) -> None:
        """Make the draft whole."""
        self._pass_held()
        if self._packer is not None:
            self._store(self._packer.finish())
            self._packer = None
        self.draft.flush()

    def adopt_draft(self) -> None:
        """Take in what a library has written to the draft's own path."""
        with open(self.draft.path, "rb") as file:
            while piece := file.read(_PIECE):
                self._scanner.update(piece)

    def commit(self, count: int, schema: Any = None) -> WriteResult:
        """`schema` is for a format that the scanner cannot count."""
        self.end()
        found = self._scanner.finish()
        assert found.sha256
        assert found.media_type
        columns = found.schema if schema is None else schema
        written = WriteResult(
            count,
            found.sha256,
            count if self._rows_known or schema is not None else found.row_count,
            found.media_type,
            found.compression,
            None if columns is None else [list(column) for column in columns],
            found.problem,
            Stamp(found.size_bytes or 0, 0, 0),
        )
        if task := current_task():
            task.require_fit_to_commit()
            if self.path in task.before_commit:
                task.before_commit[self.path](written)
        return replace(written, stamp=self.draft.commit())

    def _pass_held(self) -> None:
        self._pass_on(bytes(self._held))
        self._held.clear()

    def _pass_on(self, data: bytes) -> None:
        self._store(data if self._packer is None else self._packer.compress(data))

    def _store(self, data: bytes) -> None:
        self._scanner.update(data)
        self.draft.write(data)
