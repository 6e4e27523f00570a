"""Limits a table's columns. Records with keys of their own would cost rows times rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardflow._rows.values.arrow_types import is_list
from shardflow._rows.writers.errors import UnwritableError

MOST_EXTRA_COLUMNS = 5000


class ColumnLimit:
    """A table may be as wide as its records are, but may not grow far beyond the widest."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._widest = 0

    def add(self, paths: Iterable[str], widest: int) -> None:
        """`widest` is the most of these that one dict, or one schema, holds."""
        self._paths.update(paths)
        self._widest = max(self._widest, widest)
        if len(self._paths) > self._widest + MOST_EXTRA_COLUMNS:
            raise UnwritableError(
                f"the records' differing keys pass the limit of {MOST_EXTRA_COLUMNS:,} extra "
                "columns, nested ones included; keep keys that are data in a map, a list or JSON "
                "text, or write JSON Lines"
            )

    def add_schema(self, schema: Any) -> None:
        paths = list(_paths(schema, ""))
        self.add(paths, len(paths))


def _paths(fields: Iterable[Any], prefix: str) -> Iterator[str]:
    """Spelled as `to_array` names columns."""
    for field in fields:
        path, kind = prefix + field.name, field.type
        yield path
        while is_list(kind) or pa.types.is_map(kind):
            path, kind = f"{path}[]", kind.value_type if is_list(kind) else kind.item_type
        if pa.types.is_struct(kind):
            yield from _paths(kind, f"{path}.")
