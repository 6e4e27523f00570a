"""The one way that JSON is written and read."""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from shardflow._native import Table
from shardflow.errors import FormatError

# Below this, importing msgspec costs more than it saves.
_LARGE = 64 << 10
# Few enough for their text to stay in the CPU's cache.
_RECORDS_A_PIECE = 1024


def dumps(value: object, default: Callable[[Any], object] | None = None) -> str:
    """Return ASCII text, indented by two, with sorted keys."""
    # The standard encoder is only fast when it does not indent.
    compact = json.dumps(value, sort_keys=True, default=default)
    if len(compact) >= _LARGE:
        import msgspec

        try:
            return msgspec.json.format(compact, indent=2)
        except msgspec.DecodeError:
            pass  # NaN or a lone surrogate, in a user's metadata
    return json.dumps(value, sort_keys=True, indent=2, default=default)


def pieces(value: object) -> Iterator[bytes]:
    """Yield what `dumps` would give if each table in `value` were a list of its records."""
    tables: dict[str, Table] = {}
    mark = os.urandom(16).hex()

    def stand_in(table: object) -> object:
        if not isinstance(table, Table):
            raise TypeError(f"Object of type {type(table).__name__} is not JSON serializable")
        tables[str(id(table))] = table
        return f"{mark}{id(table)}{mark}" if len(table) else []

    text, *rest = (
        dumps(value, stand_in).replace(f'"{mark}', mark).replace(f'{mark}"', mark).split(mark)
    )
    for key, after in zip(rest[::2], rest[1::2], strict=True):
        line = text.rpartition("\n")[2]
        depth = (len(line) - len(line.lstrip(" "))) // 2
        yield f"{text}[".encode()
        for start in range(0, len(tables[key]), _RECORDS_A_PIECE):
            yield tables[key].json(start, start + _RECORDS_A_PIECE, depth + 1)
        text = f"\n{'  ' * depth}]{after}"
    yield text.encode()


def loads(data: bytes) -> Any:
    """Parse UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise FormatError("the file is empty") from None
        place = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise FormatError(f"cut short or not valid JSON: {place}") from None
    except UnicodeDecodeError:
        raise FormatError("not JSON: the file is binary, or not in UTF-8") from None
    except (RecursionError, ValueError):
        raise FormatError("the JSON is nested too deeply, or has too long a number") from None
