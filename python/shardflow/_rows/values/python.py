"""Converts values of NumPy, Arrow and pandas to the Python values that records hold."""

import datetime as dt
from typing import Any

from shardflow._rows.values.types import (
    SCALAR_TYPES,
    Map,
    datetime_from_nanos,
    split_nanos,
    timedelta_from_nanos,
    with_nanos,
)


def to_python(value: Any) -> Any:
    """Return the value as a reader would give it. One of an unknown type is returned as it is."""
    cls = type(value)
    if cls in SCALAR_TYPES:
        return value
    if cls in (list, tuple):
        return cls(value if SCALAR_TYPES.issuperset(map(type, value)) else map(to_python, value))
    if cls in (dict, Map):
        return cls((to_python(key), to_python(item)) for key, item in value.items())
    # The library is recognised by its name, so that it need not be imported.
    match cls.__module__.partition(".")[0]:
        case "numpy" if hasattr(value, "tolist"):
            return from_numpy(value)
        case "pyarrow":
            from shardflow._rows.values.arrow import from_arrow

            return from_arrow(value)
        case "pandas" if cls.__name__ in ("NaTType", "NAType"):
            return None
        case "pandas" if isinstance(value, dt.datetime | dt.timedelta):
            return with_nanos(*split_nanos(value))
    return value


def from_numpy(value: Any) -> Any:
    """Return `value.tolist()`, but never with a bare integer in place of a time."""
    dtype = value.dtype
    if dtype.kind == "O":
        return to_python(value.tolist())
    if dtype.names and value.ndim:
        return list(map(from_numpy, value))
    if dtype.names:
        return tuple(from_numpy(value[name]) for name in dtype.names)
    if dtype.kind not in "Mm":  # datetime64 and timedelta64
        return value.tolist()

    def to_time(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(to_time, item))
        if not isinstance(item, int):
            return item
        if not dtype.name.endswith("[ns]"):
            raise ValueError(f"Python has no date or time for the {dtype.name} {item}")
        return datetime_from_nanos(item) if dtype.kind == "M" else timedelta_from_nanos(item)

    return to_time(value.tolist())
