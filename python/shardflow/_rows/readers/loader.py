"""Loads exactly the rows and columns that an `InputFileSpec` asks for.

A reader may give more than its hints ask for, so the spec's filter and columns are applied here.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shardflow._arguments import require_choice
from shardflow._layout.partitions import partition_of, types_of_paths
from shardflow._rows.chunks import Rows, to_items
from shardflow._rows.operations import filter_by_expr, select_columns
from shardflow._rows.readers.registry import format_of, read_chunks
from shardflow._rows.readers.request import (
    NO_HINTS,
    Format,
    InputFileSpec,
    OnError,
    ReadHints,
    ReadRequest,
)
from shardflow._rows.task import FileContext, current_task
from shardflow._storage.paths import StrPath
from shardflow.models.format_options import NO_OPTIONS, FormatOptions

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
    # These overrule the manifest's.
    options: FormatOptions = NO_OPTIONS
    token_column: str | None = None
    whole_groups: bool = False
    keeps_place: bool = False
    hints: ReadHints = NO_HINTS

    def __post_init__(self) -> None:
        require_choice("format", self.format, Format)
        require_choice("on_error", self.on_error, OnError)

    def request(self, spec: InputFileSpec, context: FileContext | None = None) -> ReadRequest:
        """Combine these options, the spec, and what the source says of the file."""
        task = current_task()
        if context is None and task:
            context = task.contexts.get(spec.path)
        context = context or FileContext(
            partition=partition_of(spec.path, types_of_paths([spec.path]))
        )
        format = spec.format if self.format == "auto" else self.format
        options = self.options.over(context.options)
        source = task.sources.get(spec.path) if task else None
        # Seek points lead to the rows that were counted, which other options might not give.
        is_as_indexed = (
            source
            and options == context.options
            and format in ("auto", format_of(source.record.media_type))
        )
        return ReadRequest(
            path=spec.path,
            format=format,
            start=spec.row_start or 0,
            stop=spec.row_end,
            hints=self._hints_for(spec),
            options=options,
            partition=context.partition,
            token_column=self.token_column,
            on_error=self.on_error,
            whole_groups=self.whole_groups,
            keeps_place=self.keeps_place,
            expected_rows=context.rows,
            source=source if is_as_indexed else None,
        )

    def load(self, spec: InputFileSpec, context: FileContext | None = None) -> Iterator[Rows]:
        for rows in read_chunks(self.request(spec, context)):
            if spec.filter_expr is not None:
                rows = filter_by_expr(rows, spec.filter_expr)
            yield rows if spec.columns is None else select_columns(rows, spec.columns)

    def load_records(
        self, spec: InputFileSpec, context: FileContext | None = None
    ) -> Iterator[Any]:
        """Yield the rows one at a time, as Python objects."""
        for rows in replace(self, hints=ReadHints(needs_arrow=False)).load(spec, context):
            yield from to_items(rows, spec.path)

    def _hints_for(self, spec: InputFileSpec) -> ReadHints:
        hints = self.hints if spec.columns is None else self.hints.before_select(spec.columns)
        return hints if spec.filter_expr is None else hints.before_filter(spec.filter_expr)
