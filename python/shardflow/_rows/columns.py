"""Rows as plain columns, for data that no step needs as Arrow."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardflow._native import TextColumn
from shardflow._rows.expr.nodes import Expr


@dataclass(frozen=True)
class Columns:
    """To most steps it is just an iterable of dicts. Text is not decoded until they ask."""

    values: dict[str, "list[Any] | TextColumn"]
    count: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        names = list(self.values)
        return (dict(zip(names, row, strict=True)) for row in self._rows(names))

    def selected(self, names: Sequence[str]) -> "Columns":
        return Columns(
            {name: self.values[name] for name in names if name in self.values}, self.count
        )

    def filtered(self, expr: Expr) -> "Columns":
        names = sorted({*expr._columns()} & self.values.keys())

        # A column has one type, so equal values have one verdict. Labels and languages have few.
        @functools.cache
        def keeps(row: tuple[Any, ...]) -> bool:
            return bool(expr.evaluate(dict(zip(names, row, strict=True))))

        return self.masked(bytes(map(keeps, self._rows(names))))

    def masked(self, mask: bytes) -> "Columns":
        def kept(column: "list[Any] | TextColumn") -> "list[Any] | TextColumn":
            if isinstance(column, list):
                return list(itertools.compress(column, mask))
            return column.compress(mask)

        return Columns({name: kept(column) for name, column in self.values.items()}, mask.count(1))

    def _rows(self, names: list[str]) -> Iterator[tuple[Any, ...]]:
        columns = [self.values[name] for name in names]
        return zip(*columns, strict=True) if columns else itertools.repeat((), self.count)
