"""Gives Python values an Arrow type that loses nothing, and widens types as more values come.

pyarrow's own inference takes True for 1.0, text for bytes and a time without a zone for UTC.
"""

import contextlib
import datetime
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardflow.errors import InputError

_SIMPLE = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_is = pa.types
# Within one of these, pyarrow finds a type that holds both.
_FAMILIES = (
    _is.is_integer,
    _is.is_floating,
    _is.is_decimal,
    _is.is_timestamp,
    _is.is_duration,
    _is.is_time,
    _is.is_date,
    lambda kind: _is.is_string(kind) or _is.is_large_string(kind),
    lambda kind: _is.is_binary(kind) or _is.is_large_binary(kind) or _is.is_fixed_size_binary(kind),
)


def _is_list(kind: Any) -> bool:
    return bool(_is.is_list(kind) or _is.is_large_list(kind) or _is.is_fixed_size_list(kind))


@contextlib.contextmanager
def naming(column: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the column {column!r} cannot be stored without loss: {error}") from None


def infer(values: Sequence[Any], column: str) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and (simple := _SIMPLE.get(next(iter(kinds)))):
        return simple
    groups = defaultdict(list)
    for value in values:
        if value is not None:
            is_zoned = isinstance(value, datetime.datetime) and value.tzinfo is not None
            groups[type(value), is_zoned].append(value)
    found = pa.null()
    for (kind, _), alike in groups.items():
        found = widen(found, _infer_alike(kind, alike, column), column)
    return found


def _infer_alike(kind: type, values: list[Any], column: str) -> Any:
    if kind in _SIMPLE:
        return _SIMPLE[kind]
    if kind is int:
        return pa.int64() if max(values) < 1 << 63 else pa.uint64()
    if issubclass(kind, dict):
        return pa.struct(
            (key, infer([value.get(key) for value in values], f"{column}.{key}"))
            for key in keys_of(values, column)
        )
    if issubclass(kind, list | tuple):
        return pa.list_(infer(list(itertools.chain.from_iterable(values)), f"{column}[]"))
    with naming(column):
        return pa.array(values).type


def keys_of(records: Sequence[dict[Any, Any]], within: str) -> list[str]:
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    for key in keys:
        if not isinstance(key, str):
            raise InputError(f"{within or 'a record'} has the key {key!r}, but a name must be text")
    return keys


def widen(old: Any, new: Any, column: str) -> Any:
    if old == new or _is.is_null(new):
        return old
    if _is.is_null(old):
        return new
    if _is.is_struct(old) and _is.is_struct(new):
        return pa.struct(widen_fields(old, new, f"{column}."))
    if _is_list(old) and _is_list(new):
        make = pa.large_list if _is.is_large_list(old) or _is.is_large_list(new) else pa.list_
        return make(widen(old.value_type, new.value_type, f"{column}[]"))
    if _is.is_dictionary(old) or _is.is_dictionary(new):
        old, new = (each.value_type if _is.is_dictionary(each) else each for each in (old, new))
        return widen(old, new, column)
    if all(map(_is.is_integer, (old, new))) and pa.uint64() in (old, new):
        return pa.uint64()
    if any(family(old) and family(new) for family in _FAMILIES):
        with naming(column):
            schemas = [pa.schema([(column, each)]) for each in (old, new)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    if all(_is.is_integer(each) or _is.is_floating(each) for each in (old, new)):
        return pa.float64()
    raise InputError(f"the column {column!r} holds both {old} and {new}; give it one type")


def widen_fields(old: Any, new: Any, prefix: str) -> list[Any]:
    """Merge the fields of two schemas or structs. One that either lacks may be null."""
    before, after = ({field.name: field for field in fields} for fields in (old, new))
    merged = []
    for name, field in (before | after).items():
        first, second = (side.get(name, pa.field(name, pa.null())) for side in (before, after))
        kind = widen(first.type, second.type, prefix + name)
        merged.append(field.with_type(kind).with_nullable(first.nullable or second.nullable))
    return merged


def conform(array: Any, kind: Any, column: str) -> Any:
    """Cast, or raise if a value or a field would be lost."""
    if array.type == kind:
        return array
    if _is.is_null(array.type):
        return pa.nulls(len(array), kind)
    with naming(column):
        if _is.is_struct(array.type) and _is.is_struct(kind):
            children = dict(zip((f.name for f in array.type), array.flatten(), strict=True))
            arrays = conform_fields(children, len(array), kind, f"{column}.")
            return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=array.is_null())
        if _is_list(array.type) and _is_list(kind):
            lists = array.cast(pa.large_list(array.type.value_field))
            lists = pa.concat_arrays([lists])  # without what lies outside a slice
            values = conform(lists.values, kind.value_type, f"{column}[]")
            return pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null()).cast(
                kind
            )
        if _is.is_boolean(kind) and not _is.is_dictionary(array.type):
            raise TypeError(f"it holds {array.type}, not bool")
        return array.cast(kind)


def conform_fields(arrays: dict[str, Any], length: int, fields: Any, prefix: str) -> list[Any]:
    for name in arrays.keys() - {field.name for field in fields}:
        raise InputError(f"the column {prefix + name!r} is not in the schema; add it, or drop it")
    return [
        conform(arrays.get(field.name, pa.nulls(length)), field.type, prefix + field.name)
        for field in fields
    ]
