"""The progress bar and the closing line, shown only on a terminal."""

import time
from typing import TYPE_CHECKING

from shardflow._text import readable_size
from shardflow.cli._console import on_terminal, say

if TYPE_CHECKING:
    from rich.progress import Progress

# Shorter work gets no bar, and does not pay for importing rich.
_PATIENCE_SECONDS = 0.5


class Meter:
    """A `progress` callback. Use it in a `with` block, which removes the bar."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._visible = on_terminal()
        self._started = time.monotonic()
        self._bar: Progress | None = None
        self._done = 0

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_bar()

    def __call__(self, done: int, total: int) -> None:
        self._done = done
        if total and done == total:
            self._remove_bar()  # before any warnings are printed
        elif self._visible and time.monotonic() - self._started > _PATIENCE_SECONDS:
            self._bar = self._bar or _start_bar(self._activity)
            self._bar.update(
                self._bar.task_ids[0], completed=done, total=total or None, refresh=True
            )

    def summarise(self, outcome: str) -> None:
        if self._visible:
            seconds = time.monotonic() - self._started
            size, rate = readable_size(self._done), readable_size(self._done / seconds)
            say(f"{outcome}; {size} in {seconds:.1f} s ({rate}/s)")

    def _remove_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _start_bar(activity: str) -> "Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn(activity),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(activity, total=None)
    bar.start()
    return bar
