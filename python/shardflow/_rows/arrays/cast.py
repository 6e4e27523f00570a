"""Casts Arrow arrays and batches to a given type, and raises rather than lose a value.

Arrow's own "safe" casts are not strict enough: they read "007" as 7, and drop the time of day from
a timestamp to make a date. In every function, `column` is the array's name, for errors.
"""

from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.widen import EMPTY_MAP, type_family
from shardflow._rows.errors import UnwritableError, storing_column
from shardflow._rows.values.arrow_types import is_list

_NUMBERS = ("integer", "float", "decimal")
# A cast between these type families is allowed if casting back gives the same values.
_ROUND_TRIP_CASTS = {("date", "naive"), ("naive", "date")} | {
    (a, b) for a in _NUMBERS for b in _NUMBERS
}
# These are allowed because JSON has no other way to hold a time or a decimal, and Arrow parses
# them strictly.
_PARSING_CASTS = {(a, b) for a in ("text", "integer") for b in ("date", "naive", "zoned")} | {
    ("integer", "duration"),
    ("text", "decimal"),
}


def cast_batch(batch: Any, schema: Any) -> Any:
    """Return the batch with exactly this schema. A column that it lacks is filled with nulls."""
    if batch.schema == schema:
        return batch
    by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = _cast_fields(by_name, batch.num_rows, schema, "")
    for field, array in zip(schema, arrays, strict=True):
        if array.null_count and not field.nullable:
            raise UnwritableError(f"the column {field.name!r} has a null, which the schema forbids")
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def cast_array(array: Any, target: Any, column: str) -> Any:
    """Cast the array, or raise if a value or a field would be lost."""
    old = array.type
    if old == target:
        return array
    with storing_column(column):
        if array.null_count == len(array):
            return pa.nulls(len(array), target)
        if isinstance(old, pa.BaseExtensionType):
            return cast_array(array.storage, target, column)
        if isinstance(target, pa.BaseExtensionType):
            storage = cast_array(array, target.storage_type, column)
            return pa.ExtensionArray.from_storage(target, storage)
        if pa.types.is_dictionary(target):
            if not pa.types.is_dictionary(old):
                return cast_array(array, target.value_type, column).dictionary_encode().cast(target)
            if old.value_type == target.value_type:
                return array.cast(target)
        if pa.types.is_dictionary(old):
            return cast_array(array.dictionary_decode(), target, column)
        if pa.types.is_struct(old) and pa.types.is_struct(target):
            children = dict(zip((f.name for f in old), array.flatten(), strict=True))
            arrays = _cast_fields(children, len(array), target, f"{column}.")
            return pa.StructArray.from_arrays(arrays, fields=list(target), mask=array.is_null())
        if (old, target) == (pa.struct([]), EMPTY_MAP) or (
            old == EMPTY_MAP and pa.types.is_struct(target)
        ):
            return _cast_empty_dicts(array, target, column)
        if pa.types.is_map(old) and pa.types.is_map(target):
            return _cast_maps(array, target, column)
        if is_list(old) and is_list(target):
            lists = _compact(array, pa.large_list(old.value_field))
            values = cast_array(lists.values, target.value_type, f"{column}[]")
            lists = pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
            return lists.cast(target)
        return _cast_scalars(array, target)


def _cast_fields(arrays: dict[str, Any], length: int, fields: Any, prefix: str) -> list[Any]:
    """Return an array for each field of a schema or a struct, in their order."""
    unknown = arrays.keys() - {field.name for field in fields}
    if extra := [name for name in unknown if arrays[name].null_count < length]:
        raise UnwritableError(
            f"the column {prefix + min(extra)!r} is not in the schema; add it, or drop it"
        )
    return [
        cast_array(arrays.get(field.name, pa.nulls(length)), field.type, prefix + field.name)
        for field in fields
    ]


def _compact(array: Any, target: Any) -> Any:
    """Cast and copy the array, so that a slice's children hold only that slice's values."""
    return pa.concat_arrays([array.cast(target)])


def _cast_maps(array: Any, target: Any, column: str) -> Any:
    maps = _compact(array, array.type)
    keys = cast_array(maps.keys, target.key_type, f"{column}[key]")
    items = cast_array(maps.items, target.item_type, f"{column}[]")
    return pa.MapArray.from_arrays(maps.offsets, keys, items, target, mask=maps.is_null())


def _cast_empty_dicts(array: Any, target: Any, column: str) -> Any:
    """Cast to or from the map type that stands for a struct with no fields in Parquet."""
    if target == EMPTY_MAP:
        return pa.array([None if row is None else [] for row in array.to_pylist()], target)
    rows = [None if pairs is None else dict(pairs) for pairs in array.to_pylist()]
    if any(rows):
        raise TypeError(f"it holds {array.type}, not {target}")
    return cast_array(pa.array(rows, pa.struct([])), target, column)


def _cast_scalars(array: Any, target: Any) -> Any:
    pair = old, new = type_family(array.type), type_family(target)
    if pair == ("float", "float"):
        # A narrower float may round a value, but must not overflow to infinity.
        cast = array.cast(target)
        if target.bit_width < array.type.bit_width:
            _require_equal(_is_infinite(array), _is_infinite(cast), array, target)
        return cast
    if (old and old == new) or pair in _PARSING_CASTS:
        return array.cast(target)
    if pair not in _ROUND_TRIP_CASTS:
        raise TypeError(f"it holds {array.type}, not {target}")
    # Arrow's direct casts round between decimals and floats, and refuse a decimal type that is too
    # small for the largest possible integer. An intermediate type avoids both.
    via = [pa.string() if "float" in pair else pa.decimal256(40, 0)] if "decimal" in pair else []
    cast = _cast_through(array, *via, target)
    _require_equal(array, _cast_through(cast, *via, array.type), array, target)
    return cast


def _cast_through(array: Any, *targets: Any) -> Any:
    for target in targets:
        array = array.cast(target)
    return array


def _is_infinite(array: Any) -> Any:
    import pyarrow.compute as pc

    return pc.is_inf(array.cast(pa.float32()) if array.type == pa.float16() else array)


def _require_equal(before: Any, after: Any, array: Any, target: Any) -> None:
    """Raise for the first value of `array` at which `before` and `after` differ."""
    if not before.equals(after):
        index = next(n for n, (a, b) in enumerate(zip(before, after, strict=True)) if a != b)
        raise ValueError(f"{target} cannot hold {array[index]}")
