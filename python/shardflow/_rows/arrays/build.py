"""Builds an Arrow array from Python values, inferring a type that loses nothing.

pyarrow's own inference takes True for 1.0, text for bytes and a time without a zone for UTC, and
it drops nanoseconds.
"""

import datetime as dt
import itertools
import uuid
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shardflow._rows.arrays import flat
from shardflow._rows.arrays.cast import cast_array
from shardflow._rows.arrays.column_limit import ColumnLimit
from shardflow._rows.arrays.widen import EMPTY_MAP, widen_type
from shardflow._rows.errors import UnwritableError, storing_column
from shardflow._rows.values.arrow_types import is_list
from shardflow._rows.values.types import Map, split_nanos


def build_array(
    values: Sequence[Any], column: str, target: Any = None, limit: ColumnLimit | None = None
) -> Any:
    """Return the values as an array.

    Args:
        values: One value for each row.
        column: The path of the column, such as `a[].b`, for errors and for `limit`.
        target: The type that the caller will cast the array to, if it knows. It decides whether a
            plain dict is a struct or a map.
        limit: Counts the columns of the whole table.
    """
    classes = set(map(type, values)) - {type(None)}
    target, limit = getattr(target, "storage_type", target), limit or ColumnLimit()
    with storing_column(column):
        if not classes:
            return pa.nulls(len(values))
        if classes == {int, float}:
            return pa.array(values, pa.float64())
        if len(classes) > 1:
            return _of_mixed_classes(values, column, target, limit)
        return _of_one_class(classes.pop(), values, column, target, limit)


def collect_keys(records: Sequence[dict[Any, Any]], column: str, limit: ColumnLimit) -> list[str]:
    """Return the dicts' keys in order of appearance. `column` is empty for whole records."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    for key in keys:
        if not isinstance(key, str):
            owner = f"the column {column!r}" if column else "a record"
            raise UnwritableError(f"{owner} has the key {key!r}, but a name must be text")
    limit.add(
        (f"{column}.{key}" if column else key for key in keys), max(map(len, records), default=0)
    )
    return keys


def _of_one_class(
    cls: type, values: Sequence[Any], column: str, target: Any, limit: ColumnLimit
) -> Any:
    if cls is str:
        return flat.build_text(values)
    if cls is bytes:
        return flat.build_bytes(values, pa.binary())
    if cls in (bool, float):
        return flat.build_numbers(values, "bool" if cls is bool else "float64")
    if cls is int:
        try:
            return flat.build_numbers(values, "int64")
        except OverflowError:
            if target is not None and pa.types.is_decimal(target):
                return pa.array(values, target)
            return pa.array(values, pa.uint64())
    if issubclass(cls, dict | list | tuple):
        if cls is Map or (target is not None and pa.types.is_map(target)):
            return _build_maps(values, column, target, limit)
        build = _build_structs if issubclass(cls, dict) else _build_lists
        return build(values, column, target, limit)
    if issubclass(cls, dt.datetime | dt.time | dt.timedelta):
        return _build_times(cls, values)
    if issubclass(cls, uuid.UUID):
        return pa.array([value and value.bytes for value in values], pa.uuid())
    # pyarrow takes only the NumPy arrays that have one axis.
    if any(getattr(value, "ndim", 0) > 1 for value in values):
        return _build_lists([v if v is None else list(v) for v in values], column, target, limit)
    return pa.array(values)


def _of_mixed_classes(values: Sequence[Any], column: str, target: Any, limit: ColumnLimit) -> Any:
    """Build an array for each Python class, widen them to one type, and restore the order."""
    indices = defaultdict(list)
    for index, value in enumerate(values):
        indices[type(value)].append(index)
    parts = [
        build_array([values[n] for n in each], column, target, limit) for each in indices.values()
    ]
    if target is not None:  # it may accept parts whose own types cannot be merged
        parts = [cast_array(part, target, column) for part in parts]
    common = pa.null()
    for part in parts:
        common = widen_type(common, part.type, column)
    order = list(itertools.chain.from_iterable(indices.values()))
    whole = pa.concat_arrays([cast_array(part, common, column) for part in parts])
    return whole.take(sorted(range(len(order)), key=order.__getitem__))


def _build_structs(values: Sequence[Any], column: str, target: Any, limit: ColumnLimit) -> Any:
    records = [value or {} for value in values]
    names = collect_keys(records, column, limit)
    if not names:
        return pa.array(values, pa.struct([]))
    targets = {f.name: f.type for f in target} if isinstance(target, pa.StructType) else {}
    children = [
        build_array(
            [record.get(name) for record in records], f"{column}.{name}", targets.get(name), limit
        )
        for name in names
    ]
    return pa.StructArray.from_arrays(children, names, mask=_null_mask(values))


def _build_lists(values: Sequence[Any], column: str, target: Any, limit: ColumnLimit) -> Any:
    inner = target.value_type if target is not None and is_list(target) else None
    joined = list(itertools.chain.from_iterable(filter(None, values)))
    items = build_array(joined, f"{column}[]", inner, limit)
    return pa.ListArray.from_arrays(_offsets(values), items, mask=_null_mask(values))


def _build_maps(values: Sequence[Any], column: str, target: Any, limit: ColumnLimit) -> Any:
    """Build a map array from values that are each a dict or a list of pairs."""
    pairs = [
        pair
        for value in filter(None, values)
        for pair in (value.items() if isinstance(value, dict) else value)
    ]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise TypeError("a map takes a dict, or a list of pairs")
    keys, items = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if any(key is None for key in keys):
        raise ValueError("a map's key cannot be null")
    if not pairs:  # Arrow has no map with keys of the null type
        return pa.array([None if value is None else [] for value in values], EMPTY_MAP)
    return pa.MapArray.from_arrays(
        _offsets(values),
        build_array(keys, f"{column}[key]", getattr(target, "key_type", None), limit),
        build_array(items, f"{column}[]", getattr(target, "item_type", None), limit),
        mask=_null_mask(values),
    )


def _offsets(values: Sequence[Any]) -> Any:
    return flat.build_offsets([len(value) if value else 0 for value in values])


def _null_mask(values: Sequence[Any]) -> Any:
    return flat.build_numbers([value is None for value in values], "bool")


def _build_times(cls: type, values: Sequence[Any]) -> Any:
    """Keep nanoseconds if any value has them, and store times of several zones as UTC."""
    zones = {id(zone := getattr(v, "tzinfo", None)): zone for v in values if v is not None}.values()
    is_zoned = {zone is not None for zone in zones}
    if True in is_zoned and issubclass(cls, dt.time):
        raise ValueError("a time of day cannot have a zone")
    if len(is_zoned) > 1:
        raise ValueError("some of its times have a zone, and some have none")
    dtype = pa.timestamp("us", "UTC") if len(set(map(repr, zones))) > 1 else None
    if cls.__module__ == "datetime":  # the standard types have no nanoseconds
        return pa.array(values, dtype)
    bases, nanos = zip(*map(split_nanos, values), strict=True)
    array = pa.array(bases, dtype)
    if not any(nanos):
        return array
    if issubclass(cls, dt.datetime):
        nano_type = pa.timestamp("ns", array.type.tz)
    else:
        nano_type = pa.time64("ns") if issubclass(cls, dt.time) else pa.duration("ns")
    micros = array.cast(pa.int64()).to_pylist()
    ticks = [None if m is None else m * 1000 + n for m, n in zip(micros, nanos, strict=True)]
    return pa.array(ticks, pa.int64()).cast(nano_type)
