"""The progress bar and the closing line, shown only on a terminal."""

import time
from typing import TYPE_CHECKING

from shardflow._text import readable_size
from shardflow.cli._console import say, stderr_is_terminal

if TYPE_CHECKING:
    from rich.progress import Progress

# Work that ends sooner than this gets no bar, and does not pay for importing rich.
_BAR_DELAY_SECONDS = 0.5


class Meter:
    """A `progress` callback that draws a bar. Leaving its `with` block removes the bar."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._visible = stderr_is_terminal()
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
        elif self._visible and time.monotonic() - self._started > _BAR_DELAY_SECONDS:
            self._bar = self._bar or _start_bar(self._activity)
            self._bar.update(
                self._bar.task_ids[0], completed=done, total=total or None, refresh=True
            )

    def summarise(self, outcome: str, *, always: bool = False) -> None:
        """Print the closing line on a terminal: the outcome, the bytes read, the time and the rate.

        With `always`, the outcome is printed elsewhere too.
        """
        if self._visible:
            seconds = time.monotonic() - self._started
            size, rate = readable_size(self._done), readable_size(self._done / seconds)
            say(f"{outcome}; {size} in {seconds:.1f} s ({rate}/s)")
        elif always:
            say(outcome)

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
