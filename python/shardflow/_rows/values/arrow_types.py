"""Walks through nested Arrow types."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

_is = pa.types


def is_list(kind: Any) -> bool:
    return bool(_is.is_list(kind) or _is.is_large_list(kind) or _is.is_fixed_size_list(kind))


def within(kind: Any) -> Iterator[Any]:
    """Yield the type, and all that it holds."""
    yield kind
    if _is.is_dictionary(kind):
        yield from within(kind.value_type)
    for place in range(kind.num_fields):
        yield from within(kind.field(place).type)


def retyped(kind: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the type and to all that it holds, from the inside out."""

    def field(old: Any) -> Any:
        return old.with_type(retyped(old.type, change))

    if _is.is_struct(kind):
        kind = pa.struct(map(field, kind))
    elif _is.is_map(kind):
        kind = pa.map_(field(kind.key_field), field(kind.item_field), kind.keys_sorted)
    elif _is.is_large_list(kind):
        kind = pa.large_list(field(kind.value_field))
    elif is_list(kind):
        kind = pa.list_(field(kind.value_field), getattr(kind, "list_size", -1))
    elif _is.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, retyped(kind.value_type, change), kind.ordered)
    return change(kind)


def retyped_schema(schema: Any, change: Callable[[Any], Any]) -> Any:
    return pa.schema([f.with_type(retyped(f.type, change)) for f in schema], schema.metadata)


def clash(names: Iterable[str]) -> str | None:
    """Say so, if a name is there twice."""
    for name, count in Counter(names).items():
        if count > 1:
            return f"{count} columns are called {name!r}, and a record can hold one"
    return None
