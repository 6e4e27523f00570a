"""Finds the gaps among files with names such as `train-00002-of-00004.parquet`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# A larger total is taken for some other number. It bounds the names that are made for one set.
_MAX_TOTAL = 100_000
# The last number of this form in a name. Hugging Face may put a hash of the content after it.
_NAME = r"(?s)(.*[^0-9]|)([0-9]{1,9})([-_]of[-_])([0-9]{1,9})(-[0-9a-f]{16})?([^/0-9][^/]*|)"
# The files of a model are numbered from 1, and those of a dataset from 0.
_MODEL_SUFFIXES = (".safetensors", ".gguf", ".pt", ".pth")


class _Set(NamedTuple):
    """What the names of one set share. `hash` is a wildcard if each has a hash, and else empty."""

    start: str
    joiner: str
    total: str
    hash: str
    end: str


class Gaps(NamedTuple):
    """The absent files of one set, and the path of one that is there."""

    member: str
    paths: list[str]


def find_gaps(paths: Iterable[str]) -> Iterator[Gaps]:
    sets: defaultdict[_Set, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(re.compile(_NAME).fullmatch, paths)):
        start, number, joiner, total, hash, end = match.groups()
        sets[_Set(start, joiner, total, "-*" if hash else "", end)][number] = match[0]
    for names, members in sets.items():
        total, numbers = int(names.total), set(map(int, members))
        width = max(map(len, members)) if any(n.startswith("0") for n in members) else 1
        # A lone name with no padding, such as `top-10-of-2023.csv`, is seldom one of a set.
        is_set = len(members) > 1 or min(members).startswith("0")
        if not is_set or total > _MAX_TOTAL or max(numbers) > total:
            continue
        is_model = names.end.endswith(_MODEL_SUFFIXES) or "model" in names.start.rpartition("/")[2]
        first = int(0 not in numbers and (total in numbers or is_model))
        absent = [number for number in range(first, first + total) if number not in numbers]
        if absent:
            start, *rest = names
            made = [f"{start}{number:0{width}}{''.join(rest)}" for number in absent]
            yield Gaps(min(members.values()), made)
