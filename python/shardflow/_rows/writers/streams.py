"""The formats that are written an item after another: JSON Lines, and bare bytes."""

from collections.abc import Iterable, Iterator
from typing import Any

from shardflow._native import encode_json_lines, format_from_suffix
from shardflow._rows.chunks import Chunk, is_batch, iter_items
from shardflow._rows.columns import Columns
from shardflow._rows.writers.encoding import Column, encode, written_numbers
from shardflow._rows.writers.errors import UnwritableError
from shardflow._rows.writers.output import Output, WriteResult

_PIECE = 256 << 10


def json_pieces(chunks: Iterable[Chunk]) -> Iterator[tuple[bytes, int]]:
    """Yield whole lines, and how many."""
    lines: list[bytes] = []
    size = 0

    def held() -> tuple[bytes, int]:
        nonlocal size
        piece, size = (b"\n".join([*lines, b""]), len(lines)), 0
        lines.clear()
        return piece

    for rows, path in chunks:
        for item in [rows] if is_batch(rows) or isinstance(rows, Columns) else rows:
            if type(item) is not dict and (whole := _at_once(item, path)):
                if lines:
                    yield held()
                yield whole
                continue
            lines.append(line := encode(item))
            size += len(line)
            if size >= _PIECE:
                yield held()
    yield held()


def _at_once(item: Any, path: str | None) -> tuple[bytes, int] | None:
    if isinstance(item, Columns):
        members = [
            (name, written_numbers(values) if isinstance(values, list) else values)
            for name, values in item.values.items()
        ]
        text = encode_json_lines(Column("objects", b"", 0, [], members), item.count)
        assert text is not None
        return text, item.count
    if is_batch(item):
        from shardflow._rows.writers.arrow_json import json_lines

        return json_lines(item, path), item.num_rows
    return None


def write_jsonl(chunks: Iterable[Chunk], path: str, _schema: Any = None) -> WriteResult:
    with Output(path, holds_lines=True) as output:
        total = 0
        for piece, count in json_pieces(chunks):
            if (
                count
                and not total
                and piece[:1] != b"{"
                and format_from_suffix(path)[0] == "application/json"
            ):
                raise UnwritableError(
                    "a .json file is read as lines only if the first is a dict; name it .jsonl"
                )
            output.write(piece)
            total += count
        return output.commit(total)


def write_binary(chunks: Iterable[Chunk], path: str, _schema: Any = None) -> WriteResult:
    with Output(path) as output:
        total = 0
        for item in iter_items(chunks):
            if not isinstance(item, bytes | bytearray | memoryview):
                raise UnwritableError(f"write_binary needs bytes, not {item!r:.80}")
            output.write(item)
            total += 1
        return output.commit(total)
