"""Reads JSON Lines, JSON arrays, plain text, CSV and TSV.

Native code splits the file into records, or into cells, and this module parses each record.
"""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from shardflow._rows.chunks import Rows, Unparsed
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.shard import OpenShard, open_shard
from shardflow._rows.task import RECORDS_SKIPPED_COUNTER, note, update_counter
from shardflow._text import count_noun
from shardflow.errors import FormatError

T = TypeVar("T")

_NOT_UTF8 = 'is not UTF-8; give the encoding, as in encoding="cp1252" (--encoding cp1252)'
# Bounds how many parsed records are held at one time.
_RECORDS_PER_CHUNK = 4096


def read_json(shard: OpenShard) -> Iterator[Rows]:
    # msgspec is faster, but only the standard parser accepts NaN and lone surrogates.
    return _read_records(
        shard, msgspec.json.Decoder().decode, lambda text: json.loads(text.decode())
    )


def find_json_line(request: ReadRequest, matches: Callable[[Any], bool]) -> int | None:
    """Return the line of the first record that matches, or None, as for a file that is not JSON."""
    with open_shard(request) as shard:
        is_json = shard.native.media_type in ("application/x-ndjson", "application/json")
        while is_json and (taken := shard.native.take(_RECORDS_PER_CHUNK)) and taken[0]:
            for text, line in zip(*taken, strict=True):
                with contextlib.suppress(ValueError, RecursionError):
                    if matches(json.loads(text)):
                        return line
    return None


def read_lines(shard: OpenShard) -> Iterator[Rows]:
    def to_record(line: bytes) -> dict[str, str]:
        return {"text": line.decode()}

    return _read_records(shard, to_record, to_record)


def read_delimited(shard: OpenShard) -> Iterator[Rows]:
    """Read CSV or TSV. A column that the header does not name gets a made-up name."""
    names: list[str] = []

    def to_record(cells: list[bytes] | str) -> dict[str, str]:
        if isinstance(cells, str):
            raise _BadRow(cells)
        if len(cells) > len(names):
            try:
                header = [name.decode() for name in shard.column_names]
            except UnicodeDecodeError:
                raise _HeaderError(f"{shard.request.path}: the header {_NOT_UTF8}") from None
            names[:] = _make_distinct(header + [""] * (len(cells) - len(header)))
        return dict(zip(names, map(bytes.decode, cells), strict=False))

    return _read_records(shard, to_record, to_record)


class _BadRow(ValueError):
    """The native reader has found a row that does not fit the table, and says why."""


class _HeaderError(FormatError):
    """The header is not UTF-8. Unlike a bad row, that cannot be skipped."""


def _make_distinct(header: Sequence[str]) -> list[str]:
    """Add its column's number to each name that is empty or repeats an earlier one."""
    names: dict[str, None] = {}
    taken = set(header)
    for number, given in enumerate(header, 1):
        name = given
        while not name or name in names or (name != given and name in taken):
            name = f"{name or 'column'}_{number}"
        names[name] = None
    return list(names)


def _read_records(
    shard: OpenShard, parse: Callable[[Any], Any], parse_leniently: Callable[[Any], Any]
) -> Iterator[Rows]:
    """Yield lists of records.

    If `parse` refuses a record, its list is parsed again with `parse_leniently`, one record at a
    time. Only a record that both refuse is bad.
    """
    request = shard.request
    parse_later = _one_at_a_time(request, parse, parse_leniently)
    if (blocks := shard.text_blocks()) is not None:
        for block in blocks:
            unparsed = Unparsed(block, parse_later, parse)
            yield unparsed if request.defers_parsing else _parse_block(unparsed, parse)
        return
    native = shard.native
    while shard.position < request.start:
        skipped = _call_native(shard, native.skip, min(sys.maxsize, request.start - shard.position))
        if not skipped:
            break
        shard.position += skipped

    first_error, dropped = "", 0
    while not request.is_done(shard.position):
        wanted = len(request.overlap(shard.position, _RECORDS_PER_CHUNK))
        # Records past the range are taken only to count them.
        texts, lines = _call_native(shard, native.take, wanted or _RECORDS_PER_CHUNK)
        if not texts:
            shard.finish(shard.position)
            break
        shard.position += len(texts)
        if request.defers_parsing and not native.problem:
            yield Unparsed(texts[:wanted], parse_later)
            continue
        try:
            rows = list(map(parse, texts[:wanted]))
        except (msgspec.DecodeError, ValueError, RecursionError):
            rows = []
            for text, line in zip(texts[:wanted], lines, strict=False):
                try:
                    rows.append(parse_leniently(text))
                except _HeaderError:
                    raise
                except (ValueError, RecursionError) as error:
                    # In a truncated file, the truncation explains the last record best.
                    is_cut = line == lines[-1] and (native.problem or "").startswith("truncated")
                    cause = f"line {line}: {native.problem if is_cut else _describe_error(error)}"
                    if request.on_error == "raise":
                        yield rows
                        raise request.fault(cause) from None
                    first_error, dropped = first_error or cause, dropped + 1
                    update_counter(RECORDS_SKIPPED_COUNTER)
        yield rows
    if dropped:
        records = count_noun(dropped, "bad record")
        note(f"{request.path}: skipped {records}, the first at {first_error}")


def _parse_block(block: Unparsed, parse: Callable[[Any], Any]) -> list[Any]:
    try:
        return list(map(parse, block.records))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return list(block)


def _one_at_a_time(
    request: ReadRequest, parse: Callable[[Any], Any], parse_leniently: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """Return a parser for records whose lines are not known."""

    def parse_record(record: Any) -> Any:
        try:
            return parse(record)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
        try:
            return parse_leniently(record)
        except _HeaderError:
            raise
        except (ValueError, RecursionError) as error:
            which = "a row" if isinstance(record, str) else f"the record {record[:60]!r:.100}"
            cause = f"{which}: {_describe_error(error)}; `index --deep` finds its line"
            raise request.fault(cause) from None

    return parse_record


def _call_native(shard: OpenShard, method: Callable[[int], T | None], limit: int) -> T:
    """Call the native reader's `take` or `skip`, first settling a TSV's quoting if it asks."""
    while (answer := method(limit)) is None:
        # Whether quotes are syntax or text can be told only by reading the whole file.
        with open_shard(shard.request) as again:
            shard.native.learn_quoting(again.native)
    return answer


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"it {_NOT_UTF8}"
    if isinstance(error, _BadRow):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply, or has too long a number"
