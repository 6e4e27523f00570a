"""From a path or a spec to exactly the records that it asks for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from shardflow._arguments import require_choice
from shardflow._rows.chunks import Rows, filtered, selected
from shardflow._rows.readers.opening import read
from shardflow._rows.readers.request import NO_HINTS, Format, Hints, InputFileSpec, OnError, Request
from shardflow._rows.task import Indexed, current_task
from shardflow._storage.paths import StrPath

Source = StrPath | InputFileSpec


def as_spec(source: object) -> InputFileSpec | None:
    if isinstance(source, str | os.PathLike):
        return InputFileSpec(os.fspath(source))
    return source if isinstance(source, InputFileSpec) else None


@dataclass(frozen=True, kw_only=True)
class Loader:
    format: Format = "auto"
    on_error: OnError = "raise"
    header: bool | None = None
    whole_groups: bool = False
    keeps_place: bool = False
    hints: Hints = NO_HINTS

    def __post_init__(self) -> None:
        require_choice("format", self.format, Format)
        require_choice("on_error", self.on_error, OnError)

    def request(self, spec: InputFileSpec) -> Request:
        task = current_task()
        indexed = (task and task.indexed.get(spec.path)) or Indexed(header=True, rows=None)
        return Request(
            path=spec.path,
            format=spec.format if self.format == "auto" else self.format,
            start=spec.row_start or 0,
            stop=spec.row_end,
            hints=self._hints_through(spec),
            header=indexed.header if self.header is None else self.header,
            on_error=self.on_error,
            whole_groups=self.whole_groups,
            keeps_place=self.keeps_place,
            expected_rows=indexed.rows,
        )

    def load(self, spec: InputFileSpec) -> Iterator[Rows]:
        for rows in read(self.request(spec)):
            if spec.filter_expr is not None:
                rows = filtered(rows, spec.filter_expr)
            yield rows if spec.columns is None else selected(rows, spec.columns)

    def _hints_through(self, spec: InputFileSpec) -> Hints:
        hints = self.hints if spec.columns is None else self.hints.before_select(spec.columns)
        return hints if spec.filter_expr is None else hints.before_filter(spec.filter_expr)
