"""Converts Arrow arrays to Python values.

Unlike `to_pylist`, this gives maps as dicts, and keeps nanoseconds without using pandas.
"""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardflow._rows.errors import NoPythonValueError
from shardflow._rows.values.arrow_types import is_list, rewrite_type
from shardflow._rows.values.types import (
    Map,
    datetime_from_nanos,
    time_from_nanos,
    timedelta_from_nanos,
)

# Takes a value that `to_pylist` gave, and returns the one that a record should hold.
_Converter = Callable[[Any], Any]
# The commonest types, which are known to need no converter.
_COMMON_TYPE_IDS = {dtype.id for dtype in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}


def array_to_list(array: Any, column: str) -> list[Any]:
    """Return the array's values. `column` is its name, for errors."""
    try:
        convert = _converter(array.type) if array.type.id not in _COMMON_TYPE_IDS else None
        if convert is None:
            values: list[Any] = array.to_pylist()
            return values
        array_of_integers = array.cast(rewrite_type(array.type, _nanos_as_integer))
        return list(map(convert, array_of_integers.to_pylist()))
    except MemoryError:  # Arrow's is also an ArrowException
        raise
    except (pa.ArrowException, OverflowError, ValueError, KeyError, TypeError) as error:
        raise NoPythonValueError(
            f"the column {column!r} has a {array.type} that Python cannot hold ({error}); "
            "leave it out, or change it with map_batches"
        ) from None


def from_arrow(value: Any) -> Any:
    """Convert an Arrow scalar or array, and return any other object as it is."""
    if isinstance(value, pa.Scalar):
        return array_to_list(pa.repeat(value, 1), "literal")[0]
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return array_to_list(value, "literal")
    return value


def _has_nanos(dtype: Any) -> bool:
    return getattr(dtype, "unit", None) == "ns"


def _nanos_as_integer(dtype: Any) -> Any:
    return pa.int64() if _has_nanos(dtype) else dtype


def _converter(dtype: Any) -> _Converter | None:
    """Return the converter for values of this type, or None if they need none."""
    if pa.types.is_dictionary(dtype):
        return _converter(dtype.value_type)
    convert = _nanos_converter(dtype) if _has_nanos(dtype) else _nested_converter(dtype)
    if convert is None:
        return None
    return lambda value: None if value is None else convert(value)


def _nanos_converter(dtype: Any) -> _Converter:
    if not pa.types.is_timestamp(dtype):
        return timedelta_from_nanos if pa.types.is_duration(dtype) else time_from_nanos
    zone = pa.scalar(0, pa.timestamp("us", dtype.tz)).as_py().tzinfo if dtype.tz else None
    return functools.partial(datetime_from_nanos, zone=zone)


def _nested_converter(dtype: Any) -> _Converter | None:
    if pa.types.is_map(dtype):
        convert_key = _converter(dtype.key_type) or _unchanged
        convert_item = _converter(dtype.item_type) or _unchanged
        # If a key occurs twice, its last value counts, as Parquet's specification says.
        return lambda pairs: Map((convert_key(key), convert_item(item)) for key, item in pairs)
    if is_list(dtype) and (convert := _converter(dtype.value_type)):
        return lambda values: list(map(convert, values))
    if pa.types.is_struct(dtype):
        by_name = {field.name: each for field in dtype if (each := _converter(field.type))}
        if by_name:
            return lambda value: value | {name: each(value[name]) for name, each in by_name.items()}
    return None


def _unchanged(value: Any) -> Any:
    return value
