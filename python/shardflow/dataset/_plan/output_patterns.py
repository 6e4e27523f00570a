"""Output patterns."""

import os
import re
import string
from collections.abc import Callable
from typing import NamedTuple

from shardflow._native import format_from_suffix
from shardflow._scan.patterns import escape_glob, normalize_path
from shardflow._storage.urls import is_url, name_below, normalize_url, redact_url
from shardflow.dataset._plan.ops import Pattern
from shardflow.errors import InputError

_FIELDS = {"shard": 0, "total": 1, "basename": "shard_0", "stem": "name"}


def fields_of(pattern: str) -> set[str]:
    """Raise if the pattern could not be filled in."""
    try:
        fields = {name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None}
        if unknown := fields - _FIELDS.keys():
            raise ValueError(f"there is no {{{min(unknown)}}}")
        pattern.format_map(_FIELDS)
    except (ValueError, KeyError, IndexError) as error:
        known = ", ".join(f"{{{name}}}" for name in _FIELDS)
        raise InputError(f"{pattern}: {error}; a pattern may have {known}") from None
    return fields


class NumberedFiles(NamedTuple):
    """Every path that a pattern could give, for any number of shards."""

    glob: str
    fits: Callable[[str], bool]


def numbered_files(pattern: str) -> NumberedFiles | None:
    """Return None if the names depend on the inputs' own, or on nothing."""
    if not (fields := fields_of(pattern)) or "stem" in fields:
        return None
    glob, expression, specs = "", "", []
    for text, name, spec, _ in string.Formatter().parse(
        pattern if is_url(pattern) else normalize_path(pattern)
    ):
        glob, expression = glob + escape_glob(text), expression + re.escape(text)
        if name is not None:
            glob += "?*"
            expression += "shard_([0-9]+)" if name == "basename" else "([0-9]+)"
            specs.append("" if name == "basename" else spec or "")

    def fits(path: str) -> bool:
        found = re.fullmatch(expression, path)
        numbers = zip(found.groups(), specs, strict=True) if found else ()
        return bool(found) and all(format(int(text), spec) == text for text, spec in numbers)

    return NumberedFiles(glob, fits)


def stem_of(path: str) -> str:
    """Return the file's name without the suffixes of its format and compression."""
    name = name_below(path, os.path.basename(redact_url(path)))
    if format_from_suffix(name)[1]:
        name = os.path.splitext(name)[0]
    stem, suffix = os.path.splitext(name)
    return stem if re.fullmatch(r"\.[A-Za-z][A-Za-z0-9]*", suffix) else name


def output_paths(pattern: Pattern, total: int, stem: Callable[[int], str | None]) -> list[str]:
    if callable(pattern):
        return [normalize_url(os.fspath(pattern(index, total))) for index in range(total)]
    needs_stem = "stem" in fields_of(pattern)
    paths = []
    for index in range(total):
        name = stem(index) if needs_stem else ""
        if name is None:
            raise InputError(f"{pattern}: {{stem}} needs each shard to come from one file")
        paths.append(pattern.format(shard=index, total=total, basename=f"shard_{index}", stem=name))
    return paths
