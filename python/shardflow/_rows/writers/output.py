"""The file that a writer writes to. It compresses by suffix, hashes, and commits atomically."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from shardflow._native import Compressor, format_from_suffix
from shardflow._rows.task import current_task
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow_native import Scanner

_JSON_LINES = "application/x-ndjson"
# Small writes are gathered to this size, so that the cost of each native call is shared.
BUFFER_BYTES = 256 << 10


@dataclass(frozen=True)
class TableFacts:
    """What is needed to give several Parquet or Vortex files one schema."""

    # The Arrow schema that the file's own rows need, and the one that it has, both in base64.
    needed_schema: str
    schema: str
    # An error message for each column that must not keep the type that it has in `needed_schema`.
    # The empty name stands for having rows but no columns.
    unstorable: dict[str, str]


@dataclass(frozen=True)
class WriteResult:
    """What `index` would record of an output, so that its manifest needs no second read."""

    # The number of items that were written.
    count: int
    sha256: str
    row_count: int | None
    media_type: str
    compression: str | None
    schema: list[list[str]] | None
    problem: dict[str, str] | None
    stamp: Stamp
    table: TableFacts | None = None
    token_count: int | None = None
    # For a Megatron `.bin`, its `.idx`.
    index: "WriteResult | None" = None


class OutputFile(io.RawIOBase):
    """Writes to a temporary file, which leaving the `with` block removes unless it is committed."""

    def __init__(self, path: str, *, holds_lines: bool = False, has_rows: bool = True) -> None:
        """`holds_lines` promises that each item is one line of JSON.

        Without `has_rows`, the bytes are only hashed.
        """
        self.path = path
        self._compressor = Compressor.for_name(path)
        # The scanner would have to decompress the output to count rows, which the writer knows.
        self._has_row_per_item = holds_lines and format_from_suffix(path)[0] == _JSON_LINES
        self._scanner = Scanner(path, rows=has_rows and not self._has_row_per_item)
        self._buffer = bytearray()
        self.temp_file = store_for(path).open_atomic(path)

    def __exit__(self, *_: object) -> None:
        self.temp_file.__exit__()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._buffer and type(data) is bytes and len(data) >= BUFFER_BYTES // 4:
            self._compress_and_store(data)  # large enough not to be worth copying into the buffer
            return len(data)
        before = len(self._buffer)
        self._buffer += memoryview(data)
        size = len(self._buffer) - before
        if len(self._buffer) >= BUFFER_BYTES:
            self._flush_buffer()
        return size

    def finish(self) -> None:
        """Complete the temporary file, so that it can be read back."""
        self._flush_buffer()
        if self._compressor is not None:
            self._store(self._compressor.finish())
            self._compressor = None
        self.temp_file.flush()

    def scan_temp_file(self) -> None:
        """Hash the temporary file, after a library has written to its path directly."""
        with open(self.temp_file.path, "rb") as file:
            while piece := file.read(BUFFER_BYTES):
                self._scanner.update(piece)

    def commit(
        self, count: int, schema: Any = None, *, table: TableFacts | None = None
    ) -> WriteResult:
        """Give the file its name. Pass `schema` for a format that the scanner cannot read."""
        return self.commit_as(replace(self.describe(count, schema), table=table))

    def describe(self, count: int, schema: Any = None) -> WriteResult:
        """Complete the temporary file, and return what is in it."""
        self.finish()
        found = self._scanner.finish()
        assert found.sha256
        assert found.media_type
        columns = found.schema if schema is None else schema
        return WriteResult(
            count=count,
            sha256=found.sha256,
            row_count=count if self._has_row_per_item or schema is not None else found.row_count,
            media_type=found.media_type,
            compression=found.compression,
            schema=None if columns is None else [list(column) for column in columns],
            problem=found.problem,
            stamp=Stamp(found.size_bytes or 0, 0, 0),
        )

    def commit_as(
        self, written: WriteResult, first: Callable[[], None] = lambda: None
    ) -> WriteResult:
        """Like `commit`, for a writer that has added to what `describe` returned.

        `first` is called once every check has passed, just before the file gets its name.
        """
        if task := current_task():
            task.require_fit_to_commit()
            if self.path in task.before_commit:
                task.before_commit[self.path](written)
        first()
        return replace(written, stamp=self.temp_file.commit())

    def _flush_buffer(self) -> None:
        self._compress_and_store(bytes(self._buffer))
        self._buffer.clear()

    def _compress_and_store(self, data: bytes) -> None:
        self._store(data if self._compressor is None else self._compressor.compress(data))

    def _store(self, data: bytes) -> None:
        self._scanner.update(data)
        self.temp_file.write(data)
