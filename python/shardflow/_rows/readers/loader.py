"""Loads exactly the rows and columns that an `InputFileSpec` asks for.

A reader may give more than its hints ask for, so the spec's filter and columns are applied here.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shardflow._arguments import require_choice
from shardflow._rows.chunks import Rows, to_items
from shardflow._rows.operations import filter_by_expr, select_columns
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import (
    NO_HINTS,
    Format,
    InputFileSpec,
    OnError,
    ReadHints,
    ReadRequest,
)
from shardflow._rows.task import ManifestEntry, current_task
from shardflow._storage.paths import StrPath

InputFile = StrPath | InputFileSpec


def as_spec(source: object) -> InputFileSpec | None:
    """Return the spec for a path or a spec, and None for anything else."""
    if isinstance(source, str | os.PathLike):
        return InputFileSpec(os.fspath(source))
    return source if isinstance(source, InputFileSpec) else None


@dataclass(frozen=True, kw_only=True)
class Loader:
    """The options of a load step, which apply to each of its files. See `ReadRequest`."""

    format: Format = "auto"
    on_error: OnError = "raise"
    # None means as the manifest says, or True if there is no manifest.
    header: bool | None = None
    whole_groups: bool = False
    keeps_place: bool = False
    hints: ReadHints = NO_HINTS

    def __post_init__(self) -> None:
        require_choice("format", self.format, Format)
        require_choice("on_error", self.on_error, OnError)

    def request(self, spec: InputFileSpec) -> ReadRequest:
        """Combine these options, the spec, and what the task's manifest says of the file."""
        task = current_task()
        indexed = (task and task.indexed.get(spec.path)) or ManifestEntry(header=True, rows=None)
        return ReadRequest(
            path=spec.path,
            format=spec.format if self.format == "auto" else self.format,
            start=spec.row_start or 0,
            stop=spec.row_end,
            hints=self._hints_for(spec),
            header=indexed.header if self.header is None else self.header,
            on_error=self.on_error,
            whole_groups=self.whole_groups,
            keeps_place=self.keeps_place,
            expected_rows=indexed.rows,
        )

    def load(self, spec: InputFileSpec) -> Iterator[Rows]:
        for rows in read_chunks(self.request(spec)):
            if spec.filter_expr is not None:
                rows = filter_by_expr(rows, spec.filter_expr)
            yield rows if spec.columns is None else select_columns(rows, spec.columns)

    def load_records(self, spec: InputFileSpec) -> Iterator[Any]:
        """Yield the rows one at a time, as Python objects."""
        for rows in replace(self, hints=ReadHints(needs_arrow=False)).load(spec):
            yield from to_items(rows, spec.path)

    def _hints_for(self, spec: InputFileSpec) -> ReadHints:
        hints = self.hints if spec.columns is None else self.hints.before_select(spec.columns)
        return hints if spec.filter_expr is None else hints.before_filter(spec.filter_expr)
