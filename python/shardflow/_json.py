"""The one way that JSON is written and read."""

import json
from typing import Any

from shardflow.errors import FormatError

# Below this, importing msgspec costs more than it saves.
_LARGE = 64 << 10


def dumps(value: object) -> str:
    """Return ASCII text, indented by two, with sorted keys."""
    # The standard encoder is only fast when it does not indent.
    compact = json.dumps(value, sort_keys=True)
    if len(compact) >= _LARGE:
        import msgspec

        try:
            return msgspec.json.format(compact, indent=2)
        except msgspec.DecodeError:
            pass  # NaN or a lone surrogate, in a user's metadata
    return json.dumps(value, sort_keys=True, indent=2)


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
