"""Widens Arrow types as more values come."""

from typing import Any

import pyarrow as pa

from shardflow._rows.values.arrow_types import is_list
from shardflow._rows.writers.errors import UnwritableError, naming

# For maps that have had no entry so far.
EMPTY_MAP = pa.map_(pa.string(), pa.null())

_is = pa.types
_FAMILIES = {
    "integer": [_is.is_integer],
    "float": [_is.is_floating],
    "decimal": [_is.is_decimal],
    "zoned": [lambda kind: _is.is_timestamp(kind) and kind.tz],
    "naive": [_is.is_timestamp],
    "duration": [_is.is_duration],
    "time": [_is.is_time],
    "date": [_is.is_date],
    "text": [_is.is_string, _is.is_large_string, _is.is_string_view],
    "bytes": [_is.is_binary, _is.is_large_binary, _is.is_fixed_size_binary, _is.is_binary_view],
}


def family(kind: Any) -> str | None:
    """Within one, pyarrow finds a type that holds both, and its casts refuse to lose a value."""
    return next((name for name, tests in _FAMILIES.items() if any(t(kind) for t in tests)), None)


def widen(old: Any, new: Any, column: str) -> Any:
    if old == new or _is.is_null(new):
        return old
    if _is.is_null(old):
        return new
    if _is.is_struct(old) and _is.is_struct(new):
        return pa.struct(widen_fields(old, new, f"{column}."))
    if _is.is_map(old) and _is.is_map(new):
        if EMPTY_MAP in (old, new):
            return new if old == EMPTY_MAP else old
        key = widen(old.key_type, new.key_type, f"{column}[key]")
        return pa.map_(key, widen(old.item_type, new.item_type, f"{column}[]"))
    if is_list(old) and is_list(new):
        make = pa.large_list if _is.is_large_list(old) or _is.is_large_list(new) else pa.list_
        return make(widen(old.value_type, new.value_type, f"{column}[]"))
    if _is.is_dictionary(old) or _is.is_dictionary(new):
        old, new = (each.value_type if _is.is_dictionary(each) else each for each in (old, new))
        return widen(old, new, column)
    families = {family(old), family(new)}
    if families == {"integer"} and pa.uint64() in (old, new):
        return pa.uint64()
    if families == {"zoned"} and old.tz != new.tz:
        old, new = (pa.timestamp(each.unit, "UTC") for each in (old, new))
    if len(families) == 1 and None not in families:
        with naming(column):
            schemas = [pa.schema([(column, each)]) for each in (old, new)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    if families == {"integer", "float"}:
        return pa.float64()
    raise UnwritableError(f"the column {column!r} holds both {old} and {new}; give it one type")


def widen_fields(old: Any, new: Any, prefix: str) -> list[Any]:
    """Merge the fields of two schemas or structs. One that either lacks may be null."""
    before, after = ({field.name: field for field in fields} for fields in (old, new))
    merged = []
    for name, field in (before | after).items():
        first, second = (side.get(name, pa.field(name, pa.null())) for side in (before, after))
        kind = widen(first.type, second.type, prefix + name)
        merged.append(field.with_type(kind).with_nullable(first.nullable or second.nullable))
    return merged
