"""Limits the number of columns that a table can gain from records with differing keys.

If each record has keys of its own, such as an ID used as a key, every row adds a column, and the
table's size grows with the square of the rows.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardflow._rows.errors import UnwritableError
from shardflow._rows.values.arrow_types import is_list

MAX_EXTRA_COLUMNS = 5000


class ColumnLimit:
    """Counts a table's columns, and raises if it has far more than its widest record has."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._widest = 0

    def add(self, paths: Iterable[str], widest: int) -> None:
        """Count these columns. `widest` is the most of them that one dict or schema has."""
        self._paths.update(paths)
        self._widest = max(self._widest, widest)
        if len(self._paths) > self._widest + MAX_EXTRA_COLUMNS:
            raise UnwritableError(
                f"the records' differing keys pass the limit of {MAX_EXTRA_COLUMNS:,} extra "
                "columns, nested ones included; keep keys that are data in a map, a list or JSON "
                "text, or write JSON Lines"
            )

    def add_schema(self, schema: Any) -> None:
        paths = list(_column_paths(schema, ""))
        self.add(paths, len(paths))


def _column_paths(fields: Iterable[Any], prefix: str) -> Iterator[str]:
    """Yield the path of each column, nested ones included, as `build_array` spells it: `a[].b`."""
    for field in fields:
        path, dtype = prefix + field.name, field.type
        yield path
        while is_list(dtype) or pa.types.is_map(dtype):
            path, dtype = f"{path}[]", dtype.value_type if is_list(dtype) else dtype.item_type
        if pa.types.is_struct(dtype):
            yield from _column_paths(dtype, f"{path}.")
