"""Draws a report's sections as text that fits the terminal, for `--format table`."""

import io
import os
import shutil
import sys
from collections.abc import Iterable

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardflow._text import escape_ci_commands, printable
from shardflow.reports.sections import Bar, Cell, Section

# All widths are in terminal cells.
_GAP = 2
_MIN_BAR_WIDTH = 6
_MAX_BAR_WIDTH = 30
# Text may be folded down to this width. Numbers are never folded.
_MIN_TEXT_WIDTH = 12
_EIGHTHS = " ▏▎▍▌▋▊▉"
# This is the width where there is no terminal, so that a path stays on one line for grep.
_UNLIMITED_WIDTH = 100_000


def draw_sections(sections: Iterable[Section], *, for_stdout: bool = True) -> str:
    """Return the sections as text. Unless it is `for_stdout`, it is not folded or coloured."""
    on_screen = for_stdout and sys.stdout is not None and sys.stdout.isatty()
    plain = not on_screen or bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    # Python 3.10 passes on the width of 0 that some terminals report, in which nothing is drawn.
    width = shutil.get_terminal_size((0, 0)).columns or (80 if on_screen else _UNLIMITED_WIDTH)
    text = io.StringIO()
    console = Console(
        file=text,
        width=width if for_stdout else _UNLIMITED_WIDTH,
        height=1,  # without it, rich ignores the width on a dumb terminal
        color_system=None if plain else "standard",
        force_jupyter=False,
    )
    for section in sections:
        console.print(Text(section.title, "bold red" if section.is_bad else "bold"))
        for part in _lay_out(section, console.width):
            console.print(part)
        if section.note:
            console.print(Text(section.note, "dim"))
        console.print()
    lines = (line.rstrip(" ") for line in text.getvalue().rstrip().split("\n"))
    # Folding can bring a `::` from the middle of a name to the start of a line.
    return escape_ci_commands("\n".join(lines))


def _lay_out(section: Section, room: int) -> list[Table | Text]:
    """Fit a section's rows into `room` cells.

    As room runs out, bars shrink, then text folds, then bars go, and at last cells are stacked.
    """
    has_bars = isinstance(section.rows[0][-1], Bar)
    align = section.align[: len(section.align) - has_bars]
    headings = list(section.headings[: len(align)]) or [""] * len(align)
    rows = [[printable(str(cell)) for cell in row[: len(align)]] for row in section.rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    minimums = [
        width if side == "r" else min(width, _MIN_TEXT_WIDTH)
        for width, side in zip(widths, align, strict=True)
    ]
    room -= _GAP * (len(align) - 1)
    if sum(minimums) > room:
        return _stack_cells(headings, rows)

    bar_width = min(max(room - sum(widths) - _GAP, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)
    has_bars = has_bars and sum(minimums) + _GAP + bar_width <= room
    if has_bars:
        room -= _GAP + bar_width
    fitted = _fit_widths(widths, minimums, room)

    table = Table(box=None, padding=0, show_header=bool(section.headings), header_style="dim")
    for heading, side, width in zip(headings, align, fitted, strict=True):
        if table.columns:
            table.add_column(width=_GAP)
        table.add_column(
            heading, justify="right" if side == "r" else "left", width=width, overflow="fold"
        )
    if has_bars:
        table.add_column(width=_GAP + bar_width, style="cyan", no_wrap=True)
    for texts, row in zip(rows, section.rows, strict=True):
        # An empty cell fills each gap between columns.
        cells = [cell for text in texts for cell in (Text(), Text(text))][1:]
        if has_bars:
            cells.append(Text(" " * _GAP + _draw_bar(row[-1], bar_width)))
        table.add_row(*cells)
    return [table]


def _fit_widths(widths: list[int], minimums: list[int], room: int) -> list[int]:
    """Narrow the widest columns until all fit. The minimums must fit."""
    cap = max(min(room, max(widths)), _MIN_TEXT_WIDTH)
    while True:
        fitted = [max(min(w, cap), least) for w, least in zip(widths, minimums, strict=True)]
        if sum(fitted) <= room:
            return fitted
        cap -= 1


def _stack_cells(headings: list[str], rows: list[list[str]]) -> list[Table | Text]:
    """Give each cell a line of its own, for a terminal that is too narrow for columns."""
    return [
        Text(" " * bool(column) + f"{heading}: " * bool(heading) + text)
        for row in rows
        for column, (heading, text) in enumerate(zip(headings, row, strict=True))
    ]


def _draw_bar(cell: Cell, width: int) -> str:
    if not isinstance(cell, Bar):
        return ""
    # Any fraction above zero shows, and only a fraction of one fills the bar.
    whole, part = divmod(max(int(cell.fraction * width * 8), cell.fraction > 0), 8)
    if cell.has_track:
        return ("█" * max(whole, part > 0)).ljust(width, "░")
    return "█" * whole + _EIGHTHS[part].strip()
