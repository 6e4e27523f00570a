"""Writes JSON in the one layout that all our files have, and reads it with plain errors."""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from shardflow._native import Table
from shardflow.errors import FormatError

# msgspec indents faster than the standard library, but a small document does not repay its import.
_MIN_MSGSPEC_BYTES = 64 << 10
# Chosen so that a chunk's text can stay in the CPU's cache until it is written.
_RECORDS_PER_CHUNK = 1024


def dumps(value: object, default: Callable[[Any], object] | None = None) -> str:
    """Return ASCII text, indented by two, with sorted keys."""
    # The standard encoder is only fast when it does not indent.
    compact = json.dumps(value, sort_keys=True, default=default)
    if len(compact) >= _MIN_MSGSPEC_BYTES:
        import msgspec

        try:
            return msgspec.json.format(compact, indent=2)
        except msgspec.DecodeError:
            pass  # a user's metadata may hold NaN or a lone surrogate, which msgspec refuses
    return json.dumps(value, sort_keys=True, indent=2, default=default)


def pieces(value: object) -> Iterator[bytes]:
    """Yield, in chunks, what `dumps` would give if each `Table` in `value` were a list of records.

    `dumps` writes a placeholder for each table, and Rust then writes the records in its place.
    """
    tables: dict[str, Table] = {}
    marker = os.urandom(16).hex()

    def placeholder(table: object) -> object:
        if not isinstance(table, Table):
            raise TypeError(f"Object of type {type(table).__name__} is not JSON serializable")
        tables[str(id(table))] = table
        return f"{marker}{id(table)}{marker}" if len(table) else []

    outline = dumps(value, placeholder)
    # Without its quotes, each placeholder splits the outline into text, a table's key, and text.
    text, *rest = outline.replace(f'"{marker}', marker).replace(f'{marker}"', marker).split(marker)
    for key, after in zip(rest[::2], rest[1::2], strict=True):
        line = text.rpartition("\n")[2]
        depth = (len(line) - len(line.lstrip(" "))) // 2
        yield f"{text}[".encode()
        for start in range(0, len(tables[key]), _RECORDS_PER_CHUNK):
            yield tables[key].json(start, start + _RECORDS_PER_CHUNK, depth + 1)
        text = f"\n{'  ' * depth}]{after}"
    yield text.encode()


def loads(data: bytes) -> Any:
    """Parse UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise FormatError("the file is empty") from None
        detail = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise FormatError(f"cut short or not valid JSON: {detail}") from None
    except UnicodeDecodeError:
        raise FormatError("not JSON: the file is binary, or not in UTF-8") from None
    except (RecursionError, ValueError):
        raise FormatError("the JSON is nested too deeply, or has too long a number") from None
