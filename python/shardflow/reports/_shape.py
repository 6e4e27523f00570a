"""How a dataset's bytes and rows are spread over its shards and folders."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from shardflow.models.table import Table
from shardflow.reports.sections import Section, bar, listing, number, percent, size

_MOST_BINS = 12
# From coarse to fine. Each is a list of round numbers within a power of ten.
_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 2, 3, 4, 5, 6, 7, 8, 9))


def histogram(title: str, values: Sequence[int | None], say: Callable[[int], str]) -> list[Section]:
    known = sorted(value for value in values if value is not None and value >= 0)
    if not known:
        return []
    zeros = bisect_left(known, 1)
    bins = [(say(0), zeros)] if zeros else []
    if known[zeros:]:
        for low, high in pairwise(_edges(known[zeros], known[-1])):
            count = bisect_left(known, high) - bisect_left(known, low)
            bins.append((say(low) if high == low + 1 else f"{say(low)} to <{say(high)}", count))
    if len(known) < len(values):
        bins.append(("unknown", len(values) - len(known)))
    most = max(count for _, count in bins)
    rows = [(label, number(count), bar(count, most)) for label, count in bins]
    median = (known[(len(known) - 1) // 2] + known[len(known) // 2]) // 2
    note = f"Least {say(known[0])}, median {say(median)}, most {say(known[-1])}."
    return [Section(title, ("Range", "Shards", ""), "rrl", rows, note)]


def _edges(least: int, most: int) -> list[int]:
    """The finest round edges that give few enough bins."""
    chosen: list[int] = []
    for steps in _STEPS:
        ladder = [step * 10**power for power in range(len(str(most)) + 1) for step in steps]
        edges = ladder[bisect_left(ladder, least + 1) - 1 : bisect_left(ladder, most + 1) + 1]
        if not chosen or len(edges) <= _MOST_BINS + 1:
            chosen = edges
    return chosen


def folders(shards: Table) -> list[Section]:
    """Each folder counts the files directly in it."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for path, size_bytes in zip(shards.column("path"), shards.column("size_bytes"), strict=True):
        folder = path[: path.rfind("/") + 1]
        counts[folder] += 1
        sizes[folder] += size_bytes or 0
    largest, total = sizes.most_common(), sizes.total()
    return listing(
        "Folders by size",
        ("Folder", "Shards", "Size", "Share", ""),
        "lrrrl",
        largest,
        lambda each: (
            each[0] or "./",
            number(counts[each[0]]),
            size(each[1]),
            percent(each[1], total),
            bar(each[1], largest[0][1]),
        ),
    )
