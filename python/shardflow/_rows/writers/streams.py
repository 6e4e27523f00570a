"""Writes the formats that need no schema: JSON Lines, and raw bytes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardflow._native import encode_json_lines, format_from_suffix
from shardflow._rows.chunks import Chunk, NativeColumns, is_batch, iter_items
from shardflow._rows.errors import UnwritableError
from shardflow._rows.writers.encoding import JsonColumn, encode_json, value_column
from shardflow._rows.writers.output import BUFFER_BYTES, OutputFile, WriteResult


def write_jsonl(chunks: Iterable[Chunk], path: str) -> WriteResult:
    is_named_json = format_from_suffix(path)[0] == "application/json"
    with OutputFile(path, holds_lines=True) as output:
        total = 0
        for text, rows in _encode_chunks(chunks):
            if is_named_json and rows and not total and not text.startswith(b"{"):
                raise UnwritableError(
                    "a .json file is read as lines only if the first is a dict; name it .jsonl"
                )
            output.write(text)
            total += rows
        return output.commit(total)


def write_binary(chunks: Iterable[Chunk], path: str) -> WriteResult:
    with OutputFile(path) as output:
        total = 0
        for item in iter_items(chunks):
            if not isinstance(item, bytes | bytearray | memoryview):
                raise UnwritableError(f"write_binary needs bytes, not {item!r:.80}")
            output.write(item)
            total += 1
        return output.commit(total)


class _JsonLines(NamedTuple):
    text: bytes
    rows: int


def _encode_chunks(chunks: Iterable[Chunk]) -> Iterator[_JsonLines]:
    """Yield the rows as JSON, many whole lines at a time."""
    lines: list[bytes] = []
    size = 0

    def flush() -> _JsonLines:
        nonlocal size
        joined = _JsonLines(b"\n".join([*lines, b""]), len(lines))
        lines.clear()
        size = 0
        return joined

    for rows, path, _ in chunks:
        for item in [rows] if is_batch(rows) or isinstance(rows, NativeColumns) else rows:
            if type(item) is not dict and (encoded := _encode_columnar(item, path)):
                if lines:
                    yield flush()
                yield encoded
                continue
            lines.append(line := encode_json(item))
            size += len(line)
            if size >= BUFFER_BYTES:
                yield flush()
    yield flush()


def _encode_columnar(item: Any, path: str | None) -> _JsonLines | None:
    """Encode all the rows of a batch or of `NativeColumns`. Return None for any other item."""
    if isinstance(item, NativeColumns):
        members = [
            (name, value_column(values) if isinstance(values, list) else values)
            for name, values in item.columns.items()
        ]
        text = encode_json_lines(JsonColumn("objects", children=members), item.num_rows)
        assert text is not None  # the native reader has checked that its text is UTF-8
        return _JsonLines(text, item.num_rows)
    if is_batch(item):
        from shardflow._rows.writers.arrow_json import batch_to_json_lines

        return _JsonLines(batch_to_json_lines(item, path), item.num_rows)
    return None
