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
# Browsers and downloaders add these to a file's name, until it is whole.
_UNFINISHED_SUFFIXES = (".aria2", ".crdownload", ".download", ".incomplete", ".part", ".partial")
_COMPRESSION = r"\.(gz|zst|zstd|xz|bz2|lz4)$"
# A large set may be spread over folders. With so many files, it is no accident if none has a number
# that another has.
_MIN_SPREAD_TOTAL = 16


class _Names(NamedTuple):
    """What the names of one set share. `hash` is a wildcard if each has a hash, and else empty."""

    start: str
    joiner: str
    total: str
    hash: str
    end: str


class NumberedSet(NamedTuple):
    names: _Names
    # The paths that are there, by their numbers as those are written.
    members: dict[str, str]


class Gaps(NamedTuple):
    """The absent files of one set, and the path of one that is there."""

    member: str
    paths: list[str]


def find_sets(paths: Iterable[str]) -> list[NumberedSet]:
    by_folder: dict[_Names, NumberedSet] = {}
    for match in filter(None, map(re.compile(_NAME).fullmatch, paths)):
        start, number, joiner, total, hash, end = match.groups()
        if int(number) <= int(total) <= _MAX_TOTAL and not end.endswith(_UNFINISHED_SUFFIXES):
            names = _Names(start, joiner, total, "-*" if hash else "", end)
            # One file of a set may have been unpacked, to look at it.
            key = names._replace(end=re.sub(_COMPRESSION, "", end))
            by_folder.setdefault(key, NumberedSet(names, {})).members[number] = match[0]

    alike = defaultdict(list)
    for key, each in by_folder.items():
        alike[key._replace(start=key.start.rpartition("/")[2])].append(each)
    sets = []
    for key, group in alike.items():
        joined = {number: path for each in group for number, path in each.members.items()}
        is_disjoint = len(joined) == sum(len(each.members) for each in group)
        is_spread = is_disjoint and int(key.total) >= _MIN_SPREAD_TOTAL
        sets += [NumberedSet(group[0].names, joined)] if is_spread else group
    # A lone name with no padding, such as `top-10-of-2023.csv`, is seldom one of a set.
    return [each for each in sets if len(each.members) > 1 or min(each.members).startswith("0")]


def find_gaps(sets: list[NumberedSet]) -> Iterator[Gaps]:
    for names, members in sets:
        total, numbers = int(names.total), set(map(int, members))
        width = max(map(len, members)) if any(n.startswith("0") for n in members) else 1
        is_model = names.end.endswith(_MODEL_SUFFIXES) or "model" in names.start.rpartition("/")[2]
        first = int(0 not in numbers and (total in numbers or is_model))
        absent = [number for number in range(first, first + total) if number not in numbers]
        if absent:
            start, *rest = names
            made = [f"{start}{number:0{width}}{''.join(rest)}" for number in absent]
            yield Gaps(min(members.values()), made)


def describe_rivals(sets: list[NumberedSet]) -> Iterator[str]:
    """Describe the sets that differ only in their totals, as a second write leaves them."""
    firsts: dict[_Names, str] = {}
    for names, members in sets:
        member = min(members.values())
        if (first := firsts.setdefault(names._replace(total=""), member)) != member:
            yield (
                f"{first} and {member} belong to two sets of one name; if one is left from an "
                "earlier write, remove or exclude it, or its rows count twice"
            )
