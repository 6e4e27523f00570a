"""Helpers that inspect and rewrite nested Arrow types."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa


def is_list(dtype: Any) -> bool:
    """Return whether this is any of Arrow's three list types."""
    return bool(
        pa.types.is_list(dtype)
        or pa.types.is_large_list(dtype)
        or pa.types.is_fixed_size_list(dtype)
    )


def walk_type(dtype: Any) -> Iterator[Any]:
    """Yield the type, and every type nested in it."""
    yield dtype
    if pa.types.is_dictionary(dtype):
        yield from walk_type(dtype.value_type)
    for index in range(dtype.num_fields):
        yield from walk_type(dtype.field(index).type)


def rewrite_type(dtype: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to every type nested in this one, innermost first, and then to the result."""

    def rewrite(field: Any) -> Any:
        return field.with_type(rewrite_type(field.type, change))

    if pa.types.is_struct(dtype):
        dtype = pa.struct(map(rewrite, dtype))
    elif pa.types.is_map(dtype):
        dtype = pa.map_(rewrite(dtype.key_field), rewrite(dtype.item_field), dtype.keys_sorted)
    elif pa.types.is_large_list(dtype):
        dtype = pa.large_list(rewrite(dtype.value_field))
    elif is_list(dtype):
        dtype = pa.list_(rewrite(dtype.value_field), getattr(dtype, "list_size", -1))
    elif pa.types.is_dictionary(dtype):
        value_type = rewrite_type(dtype.value_type, change)
        dtype = pa.dictionary(dtype.index_type, value_type, dtype.ordered)
    return change(dtype)


def rewrite_schema(schema: Any, change: Callable[[Any], Any]) -> Any:
    fields = [field.with_type(rewrite_type(field.type, change)) for field in schema]
    return pa.schema(fields, schema.metadata)


def duplicate_name_message(names: Iterable[str]) -> str | None:
    """Return the text of an error if two columns have the same name, or else None."""
    for name, count in Counter(names).items():
        if count > 1:
            return f"{count} columns are called {name!r}, and a record can hold one"
    return None
