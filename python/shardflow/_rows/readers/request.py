"""What is asked of a reader."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Literal

from shardflow._arguments import column_names, require_choice
from shardflow._rows.expr.nodes import Expr
from shardflow._storage.urls import normalize_url
from shardflow.errors import FormatError, InputError

Format = Literal[
    "auto", "jsonl", "json", "text", "csv", "tsv", "parquet", "arrow", "vortex", "tar", "npy"
]
OnError = Literal["raise", "skip"]


@dataclass(frozen=True, eq=False)
class InputFileSpec:
    """A file, or part of one. The rows are counted first, then filtered, then projected."""

    path: str
    format: Format = "auto"
    columns: list[str] | None = None
    row_start: int | None = None
    row_end: int | None = None
    filter_expr: Expr | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", normalize_url(os.fspath(self.path)))
        if self.columns is not None:
            object.__setattr__(self, "columns", list(column_names(self.columns)))
        require_choice("format", self.format, Format)
        start = self.row_start or 0
        if start < 0 or (self.row_end is not None and self.row_end < start):
            raise InputError(f"{self.path}: rows {self.row_start} to {self.row_end} are no range")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputFileSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[str, ...]:
        # `==` on an expression makes another expression.
        return tuple(repr(getattr(self, each.name)) for each in fields(self))


@dataclass(frozen=True, kw_only=True)
class ReadHints:
    """What later steps will use. A reader may give more, as those steps still run."""

    columns: frozenset[str] | None = None
    filters: tuple[Expr, ...] = ()
    # False if the rows will become dicts or JSON, so that their Arrow types do not matter.
    needs_arrow: bool = True

    def before_filter(self, expr: Expr) -> "ReadHints":
        columns = None if self.columns is None else self.columns.union(expr._columns())
        return replace(self, columns=columns, filters=(expr, *self.filters))

    def before_select(self, names: Iterable[str]) -> "ReadHints":
        """A later filter sees a dropped column as null, whatever the file holds."""
        kept = frozenset(names)
        filters = tuple(expr for expr in self.filters if kept.issuperset(expr._columns()))
        return replace(
            self, columns=kept if self.columns is None else kept & self.columns, filters=filters
        )

    def before_adding(self, name: str) -> "ReadHints":
        """The file's own column of that name is read, so that a clash is seen."""
        filters = tuple(expr for expr in self.filters if name not in expr._columns())
        return replace(
            self, columns=None if self.columns is None else self.columns | {name}, filters=filters
        )


NO_HINTS = ReadHints()
FOR_DICTS = ReadHints(needs_arrow=False)


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    path: str
    format: Format = "auto"
    start: int = 0
    stop: int | None = None
    hints: ReadHints = NO_HINTS
    header: bool = True
    on_error: OnError = "raise"
    whole_groups: bool = False
    keeps_place: bool = False
    expected_rows: int | None = None

    def overlap(self, first: int, count: int) -> range:
        """Return which of `count` rows, from `first` on, are wanted, counted from 0."""
        stop = count if self.stop is None else min(count, self.stop - first)
        return range(max(0, self.start - first), max(0, stop))

    def is_done(self, position: int) -> bool:
        """The last of a plan's cuts reads on, to see that no rows are left out."""
        return self.stop is not None and self.stop != self.expected_rows and position >= self.stop

    def check_total(self, rows: int) -> None:
        if self.expected_rows not in (None, rows):
            raise self.fault(
                f"it has {rows:,} rows, but the plan was cut for {self.expected_rows:,}; "
                "index it and plan again"
            )

    def fault(self, cause: object) -> FormatError:
        return FormatError(f"{self.path}: {cause}")
