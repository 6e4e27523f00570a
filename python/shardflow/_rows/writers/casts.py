"""Casts that lose nothing. Arrow's own "safe" ones parse text, drop a time of day, and more."""

from typing import Any

import pyarrow as pa

from shardflow._rows.values.arrow_types import is_list
from shardflow._rows.writers.errors import UnwritableError, naming
from shardflow._rows.writers.types import family

_is = pa.types
_NUMBERS = ("integer", "float", "decimal")
# Between these, a value must survive the way back.
_CHECKED = {("date", "naive"), ("naive", "date")} | {(a, b) for a in _NUMBERS for b in _NUMBERS}
# JSON has no other way to hold a time or a decimal, and Arrow parses strictly.
_PARSED = {(a, b) for a in ("text", "integer") for b in ("date", "naive", "zoned")} | {
    ("integer", "duration"),
    ("text", "decimal"),
}


def conform(array: Any, kind: Any, column: str) -> Any:
    """Cast, or raise if a value or a field would be lost."""
    old = array.type
    if old == kind:
        return array
    with naming(column):
        if array.null_count == len(array):
            return pa.nulls(len(array), kind)
        if isinstance(old, pa.BaseExtensionType):
            return conform(array.storage, kind, column)
        if isinstance(kind, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(kind, conform(array, kind.storage_type, column))
        if _is.is_dictionary(kind):
            if not _is.is_dictionary(old):
                return conform(array, kind.value_type, column).dictionary_encode().cast(kind)
            if old.value_type == kind.value_type:
                return array.cast(kind)
        if _is.is_dictionary(old):
            return conform(array.dictionary_decode(), kind, column)
        if _is.is_struct(old) and _is.is_struct(kind):
            children = dict(zip((f.name for f in old), array.flatten(), strict=True))
            arrays = conform_fields(children, len(array), kind, f"{column}.")
            return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=array.is_null())
        if _is.is_map(old) and _is.is_map(kind):
            return _maps(array, kind, column)
        if is_list(old) and is_list(kind):
            lists = _alone(array, pa.large_list(old.value_field))
            values = conform(lists.values, kind.value_type, f"{column}[]")
            lists = pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
            return lists.cast(kind)
        return _scalars(array, kind)


def conform_fields(arrays: dict[str, Any], length: int, fields: Any, prefix: str) -> list[Any]:
    for name in sorted(arrays.keys() - {field.name for field in fields}):
        raise UnwritableError(
            f"the column {prefix + name!r} is not in the schema; add it, or drop it"
        )
    return [
        conform(arrays.get(field.name, pa.nulls(length)), field.type, prefix + field.name)
        for field in fields
    ]


def _alone(array: Any, kind: Any) -> Any:
    """Cast, and leave out what lies outside a slice."""
    return pa.concat_arrays([array.cast(kind)])


def _maps(array: Any, kind: Any, column: str) -> Any:
    maps = _alone(array, array.type)
    keys = conform(maps.keys, kind.key_type, f"{column}[key]")
    items = conform(maps.items, kind.item_type, f"{column}[]")
    return pa.MapArray.from_arrays(maps.offsets, keys, items, kind, mask=maps.is_null())


def _scalars(array: Any, kind: Any) -> Any:
    pair = old, new = family(array.type), family(kind)
    if pair == ("float", "float"):
        # To ask for a narrower float is to ask for rounding, but not for infinity.
        cast = array.cast(kind)
        if kind.bit_width < array.type.bit_width:
            _require_same(_is_infinite(array), _is_infinite(cast), array, kind)
        return cast
    if (old and old == new) or pair in _PARSED:
        return array.cast(kind)
    if pair not in _CHECKED:
        raise TypeError(f"it holds {array.type}, not {kind}")
    # Cast directly, a decimal is rounded to a float, and must have room for every integer.
    via = [pa.string() if "float" in pair else pa.decimal256(40, 0)] if "decimal" in pair else []
    cast = _through(array, *via, kind)
    _require_same(array, _through(cast, *via, array.type), array, kind)
    return cast


def _through(array: Any, *kinds: Any) -> Any:
    for kind in kinds:
        array = array.cast(kind)
    return array


def _is_infinite(array: Any) -> Any:
    import pyarrow.compute as pc

    return pc.is_inf(array.cast(pa.float32()) if array.type == pa.float16() else array)


def _require_same(before: Any, after: Any, array: Any, kind: Any) -> None:
    if not before.equals(after):
        place = next(n for n, (a, b) in enumerate(zip(before, after, strict=True)) if a != b)
        raise ValueError(f"{kind} cannot hold {array[place]}")
