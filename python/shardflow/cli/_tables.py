"""Draws sections as text that fits the terminal."""

import io
import os
import shutil
import sys
from collections.abc import Iterable

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardflow._text import printable, without_commands
from shardflow.reports.sections import Bar, Cell, Section

_GAP = 2
_BAR_WIDTHS = (6, 30)
# Text may be folded down to this width. Numbers are never folded.
_NARROWEST_TEXT = 12
_EIGHTHS = " ▏▎▍▌▋▊▉"
# Where there is no terminal, so that a path stays on one line for grep.
_UNLIMITED = 100_000


def drawn(sections: Iterable[Section], *, for_stdout: bool = True) -> str:
    on_screen = for_stdout and sys.stdout is not None and sys.stdout.isatty()
    plain = not on_screen or bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    # Python 3.10 passes on the width of 0 that some terminals report, in which nothing is drawn.
    width = shutil.get_terminal_size((0, 0)).columns or (80 if on_screen else _UNLIMITED)
    text = io.StringIO()
    console = Console(
        file=text,
        width=width if for_stdout else _UNLIMITED,
        height=1,  # without it, rich ignores the width on a dumb terminal
        color_system=None if plain else "standard",
        force_jupyter=False,
    )
    for section in sections:
        console.print(Text(section.title, "bold red" if section.is_bad else "bold"))
        for part in _body(section, console.width):
            console.print(part)
        if section.note:
            console.print(Text(section.note, "dim"))
        console.print()
    lines = (line.rstrip(" ") for line in text.getvalue().rstrip().split("\n"))
    # Folding can bring the middle of a name to the start of a line.
    return without_commands("\n".join(lines))


def _body(section: Section, room: int) -> list[Table | Text]:
    has_bars = isinstance(section.rows[0][-1], Bar)
    align = section.align[: len(section.align) - has_bars]
    headings = list(section.headings[: len(align)]) or [""] * len(align)
    rows = [[printable(str(cell)) for cell in row[: len(align)]] for row in section.rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    least = [w if a == "r" else min(w, _NARROWEST_TEXT) for w, a in zip(widths, align, strict=True)]
    room -= _GAP * (len(align) - 1)
    if sum(least) > room:
        return _stacked(headings, rows)

    bar_width = min(max(room - sum(widths) - _GAP, _BAR_WIDTHS[0]), _BAR_WIDTHS[1])
    has_bars = has_bars and sum(least) + _GAP + bar_width <= room
    room -= has_bars * (_GAP + bar_width)
    cap = max(min(room, max(widths)), _NARROWEST_TEXT)
    while sum(fitted := [max(min(w, cap), n) for w, n in zip(widths, least, strict=True)]) > room:
        cap -= 1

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
        cells = [cell for text in texts for cell in (Text(), Text(text))][1:]
        table.add_row(*cells, *[Text(" " * _GAP + _bar(row[-1], bar_width))] * has_bars)
    return [table]


def _stacked(headings: list[str], rows: list[list[str]]) -> list[Table | Text]:
    """A line for each cell, where columns cannot fit."""
    return [
        Text(" " * bool(column) + f"{heading}: " * bool(heading) + text)
        for row in rows
        for column, (heading, text) in enumerate(zip(headings, row, strict=True))
    ]


def _bar(cell: Cell, width: int) -> str:
    if not isinstance(cell, Bar):
        return ""
    # Anything above nothing shows, and only the whole fills it.
    whole, part = divmod(max(int(cell.fraction * width * 8), cell.fraction > 0), 8)
    if cell.has_track:
        return ("█" * max(whole, part > 0)).ljust(width, "░")
    return "█" * whole + _EIGHTHS[part].strip()
