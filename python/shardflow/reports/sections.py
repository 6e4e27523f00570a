"""What a report for people is made of, before it is drawn on a terminal or a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from shardflow._text import readable_size

T = TypeVar("T")

MOST_LISTED = 50


@dataclass(frozen=True)
class Bar:
    """With a track, the part that is left is drawn too."""

    fraction: float
    has_track: bool = False


# Text is plain. Whoever draws it must escape it.
Cell = str | Bar


@dataclass(frozen=True)
class Section:
    """A table. `align` has `l` or `r` for each column. With no headings, it is names and values."""

    title: str
    headings: Sequence[str]
    align: str
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    is_bad: bool = False


def facts(title: str, values: Mapping[str, str | None], *, is_bad: bool = False) -> Section:
    rows = [(name, value) for name, value in values.items() if value is not None]
    return Section(title, (), "ll", rows, is_bad=is_bad)


def listing(
    title: str,
    headings: Sequence[str],
    align: str,
    items: Sequence[T],
    cells: Callable[[T], Sequence[Cell]],
    *,
    is_bad: bool = False,
) -> list[Section]:
    """The first few items, or no section if there are none."""
    note = f"The first {MOST_LISTED} of {len(items):,}." if len(items) > MOST_LISTED else ""
    rows = [cells(item) for item in items[:MOST_LISTED]]
    return [Section(title, headings, align, rows, note, is_bad)] if rows else []


def bar(part: float, whole: float, *, has_track: bool = False) -> Bar:
    return Bar(min(1.0, max(0.0, part / whole)), has_track) if whole > 0 else Bar(0.0)


def number(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def size(value: int | None) -> str:
    return "unknown" if value is None else "-" * (value < 0) + readable_size(abs(value))


def percent(part: int, whole: int) -> str:
    """Rounded down, so that only finished work shows as 100%."""
    return f"{1000 * part // whole / 10:g}%" if whole else "-"
