"""Checks the types of the values in a JSON object that was read from a file."""

from collections.abc import Mapping
from typing import Any

from shardflow.errors import FormatError

NULL = type(None)
# The types that each key may have. A key that allows `NULL` may also be missing.
Types = dict[str, tuple[type, ...]]

_TYPE_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}


def require_types(data: Any, types: Types, within: str = "") -> None:
    """Raise `FormatError` for the first key that does not fit. `within` names the object."""
    where = f" in {within}" if within else ""
    if not isinstance(data, Mapping):
        raise FormatError(f"{within or 'it'} must be an object")
    for key, allowed in types.items():
        value = data.get(key)
        if type(value) not in allowed and (type(value) is bool or not isinstance(value, allowed)):
            fault = f"must be {_TYPE_NAMES[allowed[0]]}" if key in data else "is missing"
            raise FormatError(f'"{key}"{where} {fault}')
        if type(value) is int and value.bit_length() > 63:
            raise FormatError(f'"{key}"{where} is too large')
