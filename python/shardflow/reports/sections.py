"""The building blocks of a report for people: titled tables of plain text and bars.

`cli/_tables.py` draws sections in a terminal, and `page.py` as HTML. Those two escape the text.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from shardflow._text import readable_size

T = TypeVar("T")

# These limits keep a report readable. The JSON formats list everything.
MAX_LISTED = 50
_MAX_ITEMS_IN_CELL = 8
_MAX_BINS = 12
# The ways to divide each power of ten into bins with round edges, from coarse to fine.
_BIN_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 2, 3, 4, 5, 6, 7, 8, 9))


class Bar(NamedTuple):
    """A horizontal bar. With a track, the unfilled part is drawn too, as in a progress bar."""

    fraction: float
    has_track: bool = False


Cell = str | Bar


class Section(NamedTuple):
    """A titled table with at least one row. Only its last column may hold bars."""

    title: str
    # Empty for a table of names and values.
    headings: Sequence[str]
    # An `l` or an `r` for each column.
    align: str
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    is_bad: bool = False


def key_value_section(
    title: str, values: Mapping[str, str | None], *, is_bad: bool = False
) -> Section:
    """Return a section with a row for each value that is not None."""
    rows = [(name, value) for name, value in values.items() if value is not None]
    return Section(title, (), "ll", rows, is_bad=is_bad)


def list_section(
    title: str,
    headings: Sequence[str],
    align: str,
    items: Sequence[T],
    cells: Callable[[T], Sequence[Cell]],
    *,
    is_bad: bool = False,
) -> list[Section]:
    """Return a section with a row for each of the first items, or none if there are no items."""
    note = f"The first {MAX_LISTED} of {len(items):,}." if len(items) > MAX_LISTED else ""
    rows = [cells(item) for item in items[:MAX_LISTED]]
    return [Section(title, headings, align, rows, note, is_bad)] if rows else []


def histogram_section(
    title: str, values: Sequence[int | None], format_value: Callable[[int], str]
) -> list[Section]:
    """Return a histogram of one value for each shard, or no section if none is known."""
    known = sorted(value for value in values if value is not None and value >= 0)
    if not known:
        return []
    zeros = bisect_left(known, 1)
    bins = [(format_value(0), zeros)] if zeros else []
    if zeros < len(known):
        for low, high in pairwise(_bin_edges(known[zeros], known[-1])):
            label = format_value(low) + (f" to <{format_value(high)}" if high > low + 1 else "")
            bins.append((label, bisect_left(known, high) - bisect_left(known, low)))
    if len(known) < len(values):
        bins.append(("unknown", len(values) - len(known)))
    tallest = max(count for _, count in bins)
    rows = [(label, format_count(count), make_bar(count, tallest)) for label, count in bins]
    middle = (known[(len(known) - 1) // 2] + known[len(known) // 2]) // 2
    least, median, most = map(format_value, (known[0], middle, known[-1]))
    note = f"Least {least}, median {median}, most {most}."
    return [Section(title, ("Range", "Shards", ""), "rrl", rows, note)]


def _bin_edges(least: int, most: int) -> list[int]:
    """Return the finest round edges that cover these values in few enough bins."""
    chosen: list[int] = []
    for steps in _BIN_STEPS:
        rounds = [step * 10**power for power in range(len(str(most)) + 1) for step in steps]
        edges = rounds[bisect_left(rounds, least + 1) - 1 : bisect_left(rounds, most + 1) + 1]
        if not chosen or len(edges) <= _MAX_BINS + 1:
            chosen = edges
    return chosen


def make_bar(part: float, whole: float, *, has_track: bool = False) -> Bar:
    return Bar(min(1.0, max(0.0, part / whole)), has_track) if whole > 0 else Bar(0.0)


def format_count(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def format_bytes(value: int | None) -> str:
    return "unknown" if value is None else "-" * (value < 0) + readable_size(abs(value))


def format_percent(part: int, whole: int) -> str:
    """Round down, so that only finished work shows as 100%."""
    return f"{1000 * part // whole / 10:g}%" if whole else "-"


def join_first(texts: Sequence[str]) -> str:
    """Join as many texts as suit one cell, and say how many more there are."""
    more = len(texts) - _MAX_ITEMS_IN_CELL
    return ", ".join(texts[:_MAX_ITEMS_IN_CELL]) + (f" and {more:,} more" if more > 0 else "")
