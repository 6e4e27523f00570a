"""Arrow's values as Python's. Unlike `to_pylist`, it gives maps as dicts and never uses pandas."""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardflow._rows.values.arrow_types import is_list, retyped
from shardflow._rows.values.nanoseconds import duration_of, moment_of, time_of
from shardflow._rows.values.python import Map
from shardflow.errors import FormatError

_is = pa.types
_Mend = Callable[[Any], Any]
_USUAL = {kind.id for kind in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}


class NoPythonValue(FormatError):
    """A caller that knows the file adds its name."""


def values_of(array: Any, column: str) -> list[Any]:
    try:
        mend = _mender(array.type) if array.type.id not in _USUAL else None
        if mend is None:
            values: list[Any] = array.to_pylist()
            return values
        return list(map(mend, array.cast(retyped(array.type, _as_ticks)).to_pylist()))
    except (pa.ArrowException, OverflowError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, MemoryError):
            raise
        raise NoPythonValue(
            f"the column {column!r} has a {array.type} that Python cannot hold ({error}); "
            "leave it out, or change it with map_batches"
        ) from None


def from_arrow(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return values_of(pa.repeat(value, 1), "literal")[0]
    return values_of(value, "literal") if isinstance(value, pa.Array | pa.ChunkedArray) else value


def _has_nanos(kind: Any) -> bool:
    return getattr(kind, "unit", None) == "ns"


def _as_ticks(kind: Any) -> Any:
    return pa.int64() if _has_nanos(kind) else kind


def _mender(kind: Any) -> _Mend | None:
    """Return what makes a value of `to_pylist` ours, or None if it is already."""
    if _is.is_dictionary(kind):
        return _mender(kind.value_type)
    mend = _nanos_mender(kind) if _has_nanos(kind) else _nested_mender(kind)
    return mend and (lambda value: None if value is None else mend(value))


def _nanos_mender(kind: Any) -> _Mend:
    if not _is.is_timestamp(kind):
        return duration_of if _is.is_duration(kind) else time_of
    zone = pa.scalar(0, pa.timestamp("us", kind.tz)).as_py().tzinfo if kind.tz else None
    return functools.partial(moment_of, zone=zone)


def _nested_mender(kind: Any) -> _Mend | None:
    if _is.is_map(kind):
        key, item = (_mender(each) or _same for each in (kind.key_type, kind.item_type))
        # Of a key that is there twice the last value counts, as Parquet's specification says.
        return lambda pairs: Map((key(k), item(v)) for k, v in pairs)
    if is_list(kind) and (each := _mender(kind.value_type)):
        return lambda values: list(map(each, values))
    if _is.is_struct(kind) and (some := {f.name: m for f in kind if (m := _mender(f.type))}):
        return lambda value: value | {name: mend(value[name]) for name, mend in some.items()}
    return None


def _same(value: Any) -> Any:
    return value
