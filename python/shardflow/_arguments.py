"""Checks the arguments of public functions.

A wrong type raises `TypeError`, and a wrong value `InputError`.
"""

import re
from typing import Any, get_args

from shardflow.errors import InputError


def require_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return an integer of any type, such as NumPy's, as an `int` if it is within the bounds."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least or (most is not None and value > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be {bounds}, not {value}")
    return int(value)


def require_function_or_none(name: str, value: object) -> None:
    if not (value is None or callable(value)):
        raise TypeError(f"{name} must be a function, not {value!r:.60}")


def column_names(columns: object) -> tuple[str, ...]:
    """Return the names in order, without repeats."""
    if isinstance(columns, str) or not hasattr(columns, "__iter__"):
        raise TypeError(f"columns must be a list of names, not {columns!r}")
    names = tuple(columns)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"a column's name must be text: {names!r}")
    return tuple(dict.fromkeys(names))


def require_choice(name: str, value: object, choices: object) -> None:
    """Raise unless the value is one of those of `choices`, which is a `Literal` type."""
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def parse_size(text: str) -> int:
    """Parse a number of bytes. `kB` is 1,000, and `KiB` is 1,024."""
    from fractions import Fraction

    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i)?)?b?", text.strip().lower())
    if match is None:
        raise InputError(f"{text!r} is not a size such as 1500, 10MB or 2GiB")
    scale: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(Fraction(match[1]) * scale)
