"""JSON Lines, JSON arrays, text, CSV and TSV. The native reader has already cut out each record."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from shardflow._rows.chunks import Rows
from shardflow._rows.readers.opening import OpenShard, open_shard
from shardflow._rows.task import note, update_counter
from shardflow._text import count_noun

T = TypeVar("T")

SKIPPED = "shardflow/records_skipped"
_AT_ONCE = 4096


def read_json(shard: OpenShard) -> Iterator[Rows]:
    # The standard parser also takes NaN and lone surrogates, and words its errors better.
    return _read(shard, msgspec.json.Decoder().decode, lambda text: json.loads(text.decode()))


def read_lines(shard: OpenShard) -> Iterator[Rows]:
    def record(line: bytes) -> dict[str, str]:
        return {"text": line.decode()}

    return _read(shard, record, record)


def read_table(shard: OpenShard) -> Iterator[Rows]:
    names: list[str] = []

    def record(cells: list[bytes]) -> dict[str, str]:
        if len(cells) > len(names):
            try:
                header = [name.decode() for name in shard.native.column_names]
            except UnicodeDecodeError:
                raise _BadHeader from None
            names[:] = _distinct(header + [""] * (len(cells) - len(header)))
        return dict(zip(names, map(bytes.decode, cells), strict=False))

    try:
        yield from _read(shard, record, record)
    except _BadHeader:
        raise shard.request.fault("the header is not UTF-8; save the file as UTF-8") from None


class _BadHeader(Exception):
    """Unlike a bad record, it cannot be skipped."""


def _distinct(header: Sequence[str]) -> list[str]:
    """Name the columns that have no name, or that of an earlier one."""
    names: dict[str, None] = {}
    taken = set(header)
    for number, given in enumerate(header, 1):
        name = given
        while not name or name in names or (name != given and name in taken):
            name = f"{name or 'column'}_{number}"
        names[name] = None
    return list(names)


def _read(
    shard: OpenShard, fast: Callable[[Any], Any], lenient: Callable[[Any], Any]
) -> Iterator[Rows]:
    request, native = shard.request, shard.native
    while shard.position < request.start:
        skipped = _ask(shard, native.skip, min(sys.maxsize, request.start - shard.position))
        if not skipped:
            break
        shard.position += skipped

    first_fault, dropped = "", 0
    while not request.is_done(shard.position):
        wanted = len(request.overlap(shard.position, _AT_ONCE))
        texts, lines = _ask(shard, native.take, wanted or _AT_ONCE)
        if not texts:
            shard.finish(shard.position)
            break
        shard.position += len(texts)
        try:
            rows = list(map(fast, texts[:wanted]))
        except (msgspec.DecodeError, ValueError, RecursionError):
            rows = []
            for text, line in zip(texts[:wanted], lines, strict=False):
                try:
                    rows.append(lenient(text))
                except (ValueError, RecursionError) as error:
                    is_last = native.problem and line == lines[-1]
                    fault = f"line {line}: {native.problem if is_last else _explain(error)}"
                    if request.on_error == "raise":
                        yield rows
                        raise request.fault(fault) from None
                    first_fault, dropped = first_fault or fault, dropped + 1
                    update_counter(SKIPPED)
        yield rows
    if dropped:
        note(
            f"{request.path}: skipped {count_noun(dropped, 'bad record')}, the first at {first_fault}"
        )


def _ask(shard: OpenShard, method: Callable[[int], T | None], most: int) -> T:
    while (answer := method(most)) is None:
        # Whether a TSV's quotes are text depends on all of it.
        with open_shard(shard.request) as again:
            shard.native.learn_quoting(again.native)
    return answer


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8; save the file as UTF-8"
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply, or has too long a number"
