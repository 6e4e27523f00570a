"""Reads the formats that are one record after another, each with its length: TFRecord and WARC.

The native reader checks the bytes before they arrive here, so the framing can be trusted.
"""

from collections.abc import Iterator
from typing import Any

from shardflow._native import parse_example
from shardflow._rows.chunks import Rows
from shardflow._rows.readers.shard import OpenShard
from shardflow._rows.values.types import Map

# The WARC headers that get a column of their own, by their names in lower case.
_WARC_COLUMNS = {
    "type": "warc-type",
    "id": "warc-record-id",
    "url": "warc-target-uri",
    "date": "warc-date",
}


def read_tfrecord(shard: OpenShard) -> Iterator[Rows]:
    def records() -> Iterator[tuple[bytes, int]]:
        while header := shard.stream.read(12):
            record = shard.read_exactly(int.from_bytes(header[:8], "little"))
            shard.read_exactly(4)  # the CRC is checked as it is read
            yield record, len(record)

    def to_row(record: bytes) -> dict[str, Any]:
        features = parse_example(record)
        return {"record": record} if features is None else features

    return shard.parse_wanted(records(), to_row)


def read_warc(shard: OpenShard) -> Iterator[Rows]:
    def records() -> Iterator[tuple[tuple[Map, bytes], int]]:
        lines = iter(shard.stream.readline, b"")
        for _version in filter(bytes.strip, lines):
            headers = _parse_headers(lines)
            lengths = (
                v for name, v in reversed(headers.items()) if name.lower() == "content-length"
            )
            block = shard.read_exactly(int(next(lengths, "").rpartition("\n")[2]))
            shard.read_exactly(4)  # two line breaks
            yield (headers, block), len(block) + 512

    with shard.translating_errors(ValueError):
        yield from shard.parse_wanted(records(), lambda record: _warc_row(*record))


def _parse_headers(lines: Iterator[bytes]) -> Map:
    """Read up to the empty line. The values of a repeated header are joined by line breaks."""
    headers, name = Map(), ""
    for line in lines:
        if line == b"\r\n":
            break
        text = line.decode("utf-8", "backslashreplace")
        if text[0] in " \t" and name:  # it continues the line before
            headers[name] += f" {text.strip()}"
        else:
            name, _, value = text.partition(":")
            headers[name] = (
                f"{headers[name]}\n{value.strip()}" if name in headers else value.strip()
            )
    return headers


def _warc_row(headers: Map, block: bytes) -> dict[str, Any]:
    by_name = {name.lower(): value for name, value in headers.items()}
    row: dict[str, Any] = {column: by_name.get(name) for column, name in _WARC_COLUMNS.items()}
    text = None
    if by_name.get("content-type", "").lower().startswith("text/plain"):
        try:
            text = block.decode()
        except UnicodeDecodeError:
            text = None
    return row | {"headers": headers, "text": text, "content": block if text is None else None}
