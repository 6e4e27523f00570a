"""Describes what a reader is asked for: the file, the range of rows, and how they will be used."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Literal

from shardflow._arguments import column_names, require_choice
from shardflow._layout.partitions import Partition
from shardflow._rows.expr.nodes import Expr, referenced_columns
from shardflow._storage.urls import normalize_url
from shardflow.errors import FormatError, InputError
from shardflow.models.format_options import NO_OPTIONS, FormatOptions

if TYPE_CHECKING:
    from shardflow._seek.source import ShardSource

Format = Literal[
    "auto",
    "jsonl",
    "json",
    "text",
    "csv",
    "tsv",
    "parquet",
    "arrow",
    "vortex",
    "tar",
    "npy",
    "megatron",
    "mds",
    "tfrecord",
    "warc",
]
OnError = Literal["raise", "skip"]
# What a reader fetches from a store at a time, unless it is one of many that are open together.
LONG_READ_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class InputFileSpec:
    """Names a file to read, and optionally which of its rows and columns. Any loader takes one.

    The range of rows is applied first, then the filter, and then the choice of columns.

    Attributes:
        path: The path or URL of the file.
        format: The format to read it as, such as `"jsonl"` or `"parquet"`. `"auto"` detects it.
        columns: Keep only these columns, in this order. None keeps them all.
        row_start: The first row to read, counted from 0. None starts at the beginning.
        row_end: The row just after the last one to read. None reads to the end.
        filter_expr: Keep only the rows for which this expression is true.
    """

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
        # The fields are compared as text, because `==` on an expression makes another expression.
        return tuple(repr(getattr(self, each.name)) for each in fields(self))


@dataclass(frozen=True, kw_only=True)
class ReadHints:
    """What the steps after a reader will use, so that it can skip the rest.

    A reader may ignore the hints, because those steps still run. Hints are built by walking a plan
    backwards: each `before_*` method takes the hints after a step to the hints before it.
    """

    # None means all columns.
    columns: frozenset[str] | None = None
    # A row that fails any of these will be dropped.
    filters: tuple[Expr, ...] = ()
    # False if the rows will become dicts or JSON, so that their Arrow types do not matter.
    needs_arrow: bool = True

    def before_filter(self, expr: Expr) -> "ReadHints":
        columns = None if self.columns is None else self.columns.union(referenced_columns(expr))
        return replace(self, columns=columns, filters=(expr, *self.filters))

    def before_select(self, names: Iterable[str]) -> "ReadHints":
        """Forget the filters on dropped columns, which they see as null whatever the file holds."""
        kept = frozenset(names)
        filters = tuple(expr for expr in self.filters if kept.issuperset(referenced_columns(expr)))
        return replace(
            self, columns=kept if self.columns is None else kept & self.columns, filters=filters
        )

    def before_adding(self, name: str) -> "ReadHints":
        """Ask for the file's own column of that name, if it has one, so that the clash is found."""
        filters = tuple(expr for expr in self.filters if name not in referenced_columns(expr))
        return replace(
            self, columns=None if self.columns is None else self.columns | {name}, filters=filters
        )


NO_HINTS = ReadHints()


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """One read of the rows from `start` up to `stop` of one file."""

    path: str
    format: Format = "auto"
    start: int = 0
    stop: int | None = None
    hints: ReadHints = NO_HINTS
    options: FormatOptions = NO_OPTIONS
    partition: Partition = ()
    # If set, a row of tokens is a record with this one column, and not a bare array.
    token_column: str | None = None
    on_error: OnError = "raise"
    # Give each Parquet row group as one batch.
    whole_groups: bool = False
    # Leave the file open at `stop`, because the next request is likely to start there.
    keeps_place: bool = False
    # The rows in the whole file, if a plan that depends on that count has split it.
    expected_rows: int | None = None
    # Where to fetch the bytes, with any seek points. Without it the path is opened.
    source: "ShardSource | None" = None
    # The size to aim at for each chunk of rows, and the least to fetch from `source` at a time.
    chunk_bytes: int = 1 << 20
    buffer_bytes: int = LONG_READ_BYTES
    # Give text records as `Unparsed`. A bad one is then named by its text, and not by its line.
    defers_parsing: bool = False

    def overlap(self, first: int, count: int) -> range:
        """Of the `count` rows that start at row `first`, return the wanted ones, counted from 0."""
        stop = count if self.stop is None else min(count, self.stop - first)
        return range(max(0, self.start - first), max(0, stop))

    def is_done(self, position: int) -> bool:
        """Return whether a reader that has come to this row can stop.

        The last range of a file reads on to the end, to check that no rows come after it.
        """
        return self.stop is not None and self.stop != self.expected_rows and position >= self.stop

    def check_total(self, rows: int) -> None:
        """Raise if the file does not have the expected number of rows."""
        if self.expected_rows not in (None, rows):
            raise self.fault(
                f"it has {rows:,} rows, but the plan was cut for {self.expected_rows:,}; "
                "index it and plan again"
            )

    def fault(self, cause: object) -> FormatError:
        """Return an error that names the file."""
        return FormatError(f"{self.path}: {cause}")
