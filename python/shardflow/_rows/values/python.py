"""The Python values that stand in a record for those of NumPy, Arrow and pandas."""

import datetime as dt
from typing import Any

from shardflow._rows.values.nanoseconds import duration_of, joined, moment_of, split

# Values of these types hold no others, and cannot change.
SCALARS = frozenset({type(None), bool, int, float, str, bytes, dt.datetime, dt.date, dt.timedelta})


class Map(dict[Any, Any]):
    """A value of a map column. A table writer stores it as a map, and other dicts as structs."""


def plain(value: Any) -> Any:
    """Return what a reader would give for this value."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind in (list, tuple):
        return kind(value if SCALARS.issuperset(map(type, value)) else map(plain, value))
    if kind in (dict, Map):
        return kind((plain(key), plain(item)) for key, item in value.items())
    match kind.__module__.partition(".")[0]:
        case "numpy" if hasattr(value, "tolist"):
            return from_numpy(value)
        case "pyarrow":
            from shardflow._rows.values.arrow import from_arrow

            return from_arrow(value)
        case "pandas" if kind.__name__ in ("NaTType", "NAType"):
            return None
        case "pandas" if isinstance(value, dt.datetime | dt.timedelta):
            return joined(*split(value))
    return value


def from_numpy(value: Any) -> Any:
    """Like `tolist`, which gives a bare integer for a time that Python's types cannot hold."""
    dtype = value.dtype
    if dtype.kind == "O":
        return plain(value.tolist())
    if dtype.names and value.ndim:
        return list(map(from_numpy, value))
    if dtype.names:
        return tuple(from_numpy(value[name]) for name in dtype.names)
    if dtype.kind not in "Mm":
        return value.tolist()

    def time(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(time, item))
        if not isinstance(item, int):
            return item
        if not dtype.name.endswith("[ns]"):
            raise ValueError(f"Python has no date or time for the {dtype.name} {item}")
        return moment_of(item) if dtype.kind == "M" else duration_of(item)

    return time(value.tolist())
