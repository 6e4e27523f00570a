"""Turns the patterns that people type into those that the native walk matches."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

from shardflow.errors import InputError

# These bound the time, memory and recursion that one pattern can take.
_MAX_EXPANSIONS = 1_000_000
_MAX_BRACES = 64

_NUMBER_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})")


def has_wildcard(text: str) -> bool:
    return any(char in text for char in "*?[")


def escape_glob(path: str) -> str:
    """Return a pattern that matches only this path."""
    return re.sub(r"[*?[{]", r"[\g<0>]", path)


def normalize_path(path: str) -> str:
    """Drop `.` and repeated slashes. Keep `..`, since `link/..` is not the link's own folder."""
    names = "/".join(name for name in path.split("/") if name not in ("", "."))
    return "/" + names if path.startswith("/") else names


def literal_start(patterns: Iterable[str]) -> str:
    """Return the text that every match of these patterns begins with."""
    starts = [re.split(r"[*?[]", pattern)[0] for pattern in patterns]
    return os.path.commonprefix(starts)  # noqa: RUF071


def expand_braces(pattern: str) -> list[str]:
    """Expand `{a,b}` and `{000..127}` as a shell does. Other braces are plain text."""
    if pattern.count("{") > _MAX_BRACES:
        raise InputError(f"{pattern}: more than {_MAX_BRACES} braces")
    expanded = list(itertools.islice(_expansions(pattern), _MAX_EXPANSIONS + 1))
    if len(expanded) > _MAX_EXPANSIONS:
        raise InputError(f"{pattern}: expands to more than {_MAX_EXPANSIONS:,} names")
    return expanded


def _expansions(pattern: str) -> Iterator[str]:
    for start in (index for index, char in enumerate(pattern) if char == "{"):
        if pattern[start - 1 : start + 2] == "[{]":  # as `escape_glob` writes a plain brace
            continue
        if group := _brace_group(pattern, start):
            choices, end = group
            for choice in choices:
                yield from (pattern[:start] + rest for rest in _expansions(choice + pattern[end:]))
            return
    yield pattern


def _brace_group(pattern: str, start: int) -> tuple[Iterable[str], int] | None:
    """Return the choices in the braces that open at `start`, and the index after them."""
    depth, separators = 0, [start]
    for index in range(start, len(pattern)):
        depth += {"{": 1, "}": -1}.get(pattern[index], 0)
        if depth == 1 and pattern[index] == ",":
            separators.append(index)
        elif depth == 0:
            if len(separators) > 1:
                spans = itertools.pairwise([*separators, index])
                return [pattern[a + 1 : b] for a, b in spans], index + 1
            numbers = _NUMBER_RANGE.fullmatch(pattern, start + 1, index)
            return numbers and (_number_range(numbers[1], numbers[2]), index + 1)
    return None


def _number_range(first: str, last: str) -> Iterator[str]:
    padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width = max(len(first), len(last)) if padded else 0
    step = 1 if int(first) <= int(last) else -1
    return (f"{number:0{width}}" for number in range(int(first), int(last) + step, step))


def split_at_wildcard(pattern: str) -> tuple[str, str]:
    """Return the folder to walk, and the pattern below it.

    A folder that exists is taken literally, even if its name has wildcard characters.
    """
    names = pattern.split("/")
    folder = "/" if pattern.startswith("/") else ""
    while len(names) > 1:
        deeper = os.path.join(folder, names[0])
        if has_wildcard(names[0]) and not os.path.isdir(deeper):
            break
        folder, names = deeper, names[1:]
    return folder, "/".join(names)
