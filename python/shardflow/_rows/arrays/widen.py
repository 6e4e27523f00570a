"""Finds an Arrow type that can hold the values of two others."""

from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.features import FITS_SIGNED_KEY
from shardflow._rows.errors import UnwritableError, storing_column
from shardflow._rows.values.arrow_types import is_list, rewrite_schema, rewrite_type

# The type of a map column that has had no entry so far. It widens to any other map.
EMPTY_MAP = pa.map_(pa.string(), pa.null())

# The first entry that matches counts, so a timestamp is naive only if it has no zone.
_FAMILIES = {
    "integer": [pa.types.is_integer],
    "float": [pa.types.is_floating],
    "decimal": [pa.types.is_decimal],
    "zoned": [lambda dtype: pa.types.is_timestamp(dtype) and dtype.tz],
    "naive": [pa.types.is_timestamp],
    "duration": [pa.types.is_duration],
    "time": [pa.types.is_time],
    "date": [pa.types.is_date],
    "text": [pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view],
    "bytes": [
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_fixed_size_binary,
        pa.types.is_binary_view,
    ],
}


def type_family(dtype: Any) -> str | None:
    """Name the group of types that this one belongs to, or return None.

    Within a group, pyarrow can be trusted to unify two types, and to refuse a lossy cast.
    """
    matches = (name for name, tests in _FAMILIES.items() if any(test(dtype) for test in tests))
    return next(matches, None)


def widen_type(old: Any, new: Any, column: str) -> Any:
    """Return a type that holds the values of both, or raise an error that names `column`."""
    if old == new or pa.types.is_null(new):
        return old
    if pa.types.is_null(old):
        return new
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return pa.struct(widen_fields(old, new, f"{column}."))
    if pa.types.is_map(old) and pa.types.is_map(new):
        if EMPTY_MAP in (old, new):
            return new if old == EMPTY_MAP else old
        key = widen_type(old.key_type, new.key_type, f"{column}[key]")
        return pa.map_(key, widen_type(old.item_type, new.item_type, f"{column}[]"))
    if is_list(old) and is_list(new):
        item = widen_type(old.value_type, new.value_type, f"{column}[]")
        is_large = pa.types.is_large_list(old) or pa.types.is_large_list(new)
        return pa.large_list(item) if is_large else pa.list_(item)
    if pa.types.is_dictionary(old) and pa.types.is_dictionary(new):
        return pa.dictionary(pa.int32(), widen_type(old.value_type, new.value_type, column))
    if pa.types.is_dictionary(old) or pa.types.is_dictionary(new):
        old, new = (t.value_type if pa.types.is_dictionary(t) else t for t in (old, new))
        return widen_type(old, new, column)
    families = {type_family(old), type_family(new)}
    if families == {"integer"} and pa.uint64() in (old, new):
        return pa.uint64()
    if families == {"zoned"} and old.tz != new.tz:
        old, new = (pa.timestamp(each.unit, "UTC") for each in (old, new))
    if len(families) == 1 and None not in families:
        with storing_column(column):
            schemas = [pa.schema([(column, each)]) for each in (old, new)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    if families == {"integer", "float"}:
        return pa.float64()
    raise UnwritableError(f"the column {column!r} holds both {old} and {new}")


def widen_fields(old: Any, new: Any, prefix: str) -> list[Any]:
    """Merge the fields of two schemas or structs. A field that either lacks becomes nullable."""
    before, after = ({field.name: field for field in fields} for fields in (old, new))
    merged = []
    for name, field in (before | after).items():
        first, second = (side.get(name, pa.field(name, pa.null())) for side in (before, after))
        sides = (first, second)
        typed = [each for each in sides if not pa.types.is_null(each.type)] or [field]
        types = [
            _signed_type(each) if typed[0].type != typed[-1].type else each.type for each in sides
        ]
        dtype = widen_type(types[0], types[1], prefix + name)
        # Metadata such as a feature stays only if it is true of all the values.
        one, other = (each.metadata or {} for each in (typed[0], typed[-1]))
        shared = {key: value for key, value in one.items() if other.get(key) == value}
        metadata = shared if shared and typed[0].type == typed[-1].type else None
        merged.append(pa.field(name, dtype, first.nullable or second.nullable, metadata))
    return merged


def _signed_type(field: Any) -> Any:
    if FITS_SIGNED_KEY not in (field.metadata or ()):
        return field.type
    return rewrite_type(field.type, lambda dtype: pa.int64() if dtype == pa.uint64() else dtype)


def widen_dictionaries(schema: Any) -> Any:
    """Give dictionaries indices of at least 32 bits, for when many batches are to share one."""

    def widen_index(dtype: Any) -> Any:
        if pa.types.is_dictionary(dtype) and dtype.index_type.bit_width < 32:
            return pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered)
        return dtype

    return rewrite_schema(schema, widen_index)
