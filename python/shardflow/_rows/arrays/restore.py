"""Gives columns that were built from Python values the types that they had when they were read.

Python has one integer and one float, so without this an int8 would come out of a `map` as an int64.
"""

import contextlib
from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.cast import cast_array
from shardflow._rows.arrays.features import FITS_SIGNED_KEY, categories_of, without_keys
from shardflow._rows.arrays.widen import EMPTY_MAP, type_family
from shardflow._rows.errors import UnwritableError
from shardflow._rows.values.arrow_types import is_list, rewrite_type, walk_type


def restore_types(batch: Any, earlier: Any) -> Any:
    """Give each column its field in the schema `earlier`, if all of its values fit it exactly."""
    by_name = {field.name: field for field in earlier}
    fields, arrays = list(batch.schema), batch.columns
    for index, array in enumerate(arrays):
        field = by_name.get(fields[index].name)
        with contextlib.suppress(UnwritableError, pa.ArrowException):
            if field is not None and _may_fit(array, field.type):
                arrays[index] = _cast_back(array, field)
                dtype = arrays[index].type
                is_nullable = field.nullable or array.null_count > 0
                field = without_keys(field, FITS_SIGNED_KEY)
                if _has_uint64(dtype) and not _has_uint64(array.type):
                    field = field.with_metadata((field.metadata or {}) | {FITS_SIGNED_KEY: b""})
                fields[index] = field.with_type(dtype).with_nullable(is_nullable)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)) if arrays else batch


def _cast_back(array: Any, field: Any) -> Any:
    if (categories := categories_of(field)) is not None:
        import pyarrow.compute as pc

        indices = pc.index_in(cast_array(array, categories.type, field.name), categories)
        if indices.null_count == array.null_count:
            indices = indices.cast(field.type.index_type)
            return pa.DictionaryArray.from_arrays(indices, categories, ordered=True)
    return cast_array(array, rewrite_type(field.type, _unordered), field.name)


def _has_uint64(dtype: Any) -> bool:
    return pa.uint64() in walk_type(dtype)


def _unordered(dtype: Any) -> Any:
    # The order of the categories was in the dictionary, which Python's values do not have.
    is_ordered = pa.types.is_dictionary(dtype) and dtype.ordered
    return pa.dictionary(dtype.index_type, dtype.value_type) if is_ordered else dtype


def _may_fit(array: Any, target: Any) -> bool:
    """Return whether the values are of the target's kind. The cast then checks their range."""
    built = array.type
    if built == target or pa.types.is_null(built):
        return True
    if isinstance(target, pa.BaseExtensionType):
        return _may_fit(array, target.storage_type)
    if pa.types.is_dictionary(target):
        return _may_fit(array, target.value_type)
    if pa.types.is_struct(built) and pa.types.is_struct(target):
        return built.names == target.names and all(map(_child_may_fit, array.flatten(), target))
    if pa.types.is_map(built) and pa.types.is_map(target):
        return bool(built == EMPTY_MAP and not len(array.keys)) or (
            _may_fit(array.keys, target.key_type) and _child_may_fit(array.items, target.item_field)
        )
    if is_list(built) and is_list(target):
        return _child_may_fit(array.values, target.value_field)
    return _scalars_may_fit(array, target)


def _child_may_fit(array: Any, field: Any) -> bool:
    return (field.nullable or not array.null_count) and _may_fit(array, field.type)


def _scalars_may_fit(array: Any, target: Any) -> bool:
    built, family = array.type, type_family(target)
    if family is None or family != type_family(built):
        return False
    if family in ("integer", "float") and built.bit_width < 64:
        return False  # A step chose that width, with NumPy.
    if family == "float":
        import pyarrow.compute as pc

        is_same = pc.equal(array.cast(target).cast(built), array)
        return bool(pc.all(pc.or_(is_same, pc.is_nan(array))).as_py())
    if family == "zoned":
        # A zone's name may change on its way through Python, as from `+00:00` to `UTC`.
        return bool(
            pa.scalar(pa.scalar(0, pa.timestamp("s", target.tz)).as_py()).type.tz == built.tz
        )
    return True
