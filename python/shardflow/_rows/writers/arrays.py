"""Makes Python values an Arrow array, of a type that loses nothing.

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

from shardflow._rows.values.arrow_types import is_list
from shardflow._rows.values.nanoseconds import split
from shardflow._rows.values.python import Map
from shardflow._rows.writers.casts import conform
from shardflow._rows.writers.column_limit import ColumnLimit
from shardflow._rows.writers.errors import UnwritableError, naming
from shardflow._rows.writers.types import EMPTY_MAP, widen

_SIMPLE = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


def to_array(
    values: Sequence[Any], column: str, given: Any = None, limit: ColumnLimit | None = None
) -> Any:
    """`given` is the type that it will be cast to. Only that can tell a dict from a map."""
    kinds = set(map(type, values)) - {type(None)}
    given, limit = getattr(given, "storage_type", given), limit or ColumnLimit()
    with naming(column):
        if not kinds:
            return pa.nulls(len(values))
        if kinds == {int, float}:
            return pa.array(values, pa.float64())
        if len(kinds) > 1:
            return _mixed(values, column, given, limit)
        return _alike(kinds.pop(), values, column, given, limit)


def keys_of(records: Sequence[dict[Any, Any]], column: str, limit: ColumnLimit) -> list[str]:
    """`column` holds the dicts, or is empty if they are whole records."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    for key in keys:
        if not isinstance(key, str):
            owner = f"the column {column!r}" if column else "a record"
            raise UnwritableError(f"{owner} has the key {key!r}, but a name must be text")
    limit.add(
        (f"{column}.{key}" if column else key for key in keys), max(map(len, records), default=0)
    )
    return keys


def _alike(kind: type, values: Sequence[Any], column: str, given: Any, limit: ColumnLimit) -> Any:
    if kind in _SIMPLE:
        return pa.array(values, _SIMPLE[kind])
    if kind is int:
        try:
            return pa.array(values, pa.int64())
        except OverflowError:
            if given is not None and pa.types.is_decimal(given):
                return pa.array(values, given)
            return pa.array(values, pa.uint64())
    if issubclass(kind, dict | list | tuple):
        if kind is Map or (given is not None and pa.types.is_map(given)):
            return _maps(values, column, given, limit)
        return (_structs if issubclass(kind, dict) else _lists)(values, column, given, limit)
    if issubclass(kind, dt.datetime | dt.time | dt.timedelta):
        return _times(kind, values)
    if issubclass(kind, uuid.UUID):
        return pa.array([value and value.bytes for value in values], pa.uuid())
    return pa.array(values)


def _mixed(values: Sequence[Any], column: str, given: Any, limit: ColumnLimit) -> Any:
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[type(value)].append(place)
    parts = [to_array([values[n] for n in each], column, given, limit) for each in places.values()]
    if given is not None:  # it may hold types that have no wider one in common
        parts = [conform(part, given, column) for part in parts]
    kind = pa.null()
    for part in parts:
        kind = widen(kind, part.type, column)
    order = list(itertools.chain.from_iterable(places.values()))
    whole = pa.concat_arrays([conform(part, kind, column) for part in parts])
    return whole.take(sorted(range(len(order)), key=order.__getitem__))


def _structs(values: Sequence[Any], column: str, given: Any, limit: ColumnLimit) -> Any:
    records = [value or {} for value in values]
    names = keys_of(records, column, limit)
    if not names:
        return pa.array(values, pa.struct([]))
    kinds = {f.name: f.type for f in given} if isinstance(given, pa.StructType) else {}
    children = [
        to_array(
            [record.get(name) for record in records], f"{column}.{name}", kinds.get(name), limit
        )
        for name in names
    ]
    return pa.StructArray.from_arrays(children, names, mask=_nulls(values))


def _lists(values: Sequence[Any], column: str, given: Any, limit: ColumnLimit) -> Any:
    inner = given.value_type if given is not None and is_list(given) else None
    flat = list(itertools.chain.from_iterable(filter(None, values)))
    items = to_array(flat, f"{column}[]", inner, limit)
    return pa.ListArray.from_arrays(_offsets(values), items, mask=_nulls(values))


def _maps(values: Sequence[Any], column: str, given: Any, limit: ColumnLimit) -> Any:
    """Each is a dict, or a list of pairs."""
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
    if not pairs:  # a key's type cannot be null either, so `widen` lets this one give way
        return pa.array([None if value is None else [] for value in values], EMPTY_MAP)
    return pa.MapArray.from_arrays(
        _offsets(values),
        to_array(keys, f"{column}[key]", getattr(given, "key_type", None), limit),
        to_array(items, f"{column}[]", getattr(given, "item_type", None), limit),
        mask=_nulls(values),
    )


def _offsets(values: Sequence[Any]) -> Any:
    sizes = (len(value) if value else 0 for value in values)
    return pa.array([0, *itertools.accumulate(sizes)], pa.int32())


def _nulls(values: Sequence[Any]) -> Any:
    return pa.array([value is None for value in values], pa.bool_())


def _times(kind: type, values: Sequence[Any]) -> Any:
    zones = {id(zone := getattr(v, "tzinfo", None)): zone for v in values if v is not None}.values()
    is_zoned = {zone is not None for zone in zones}
    if True in is_zoned and issubclass(kind, dt.time):
        raise ValueError("a time of day cannot have a zone")
    if len(is_zoned) > 1:
        raise ValueError("some of its times have a zone, and some have none")
    stored = pa.timestamp("us", "UTC") if len(set(map(repr, zones))) > 1 else None
    if kind.__module__ == "datetime":
        return pa.array(values, stored)
    coarse, nanos = zip(*map(split, values), strict=True)
    array = pa.array(coarse, stored)
    if not any(nanos):
        return array
    if issubclass(kind, dt.datetime):
        fine = pa.timestamp("ns", array.type.tz)
    else:
        fine = pa.time64("ns") if issubclass(kind, dt.time) else pa.duration("ns")
    micros = array.cast(pa.int64()).to_pylist()
    ticks = [None if m is None else m * 1000 + n for m, n in zip(micros, nanos, strict=True)]
    return pa.array(ticks, pa.int64()).cast(fine)
