"""Checks output patterns such as `out/{shard:05d}.jsonl`, and fills them in."""

import os
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardflow._native import format_from_suffix
from shardflow._scan.patterns import escape_glob, normalize_path
from shardflow._storage.urls import is_url, name_below, normalize_url, redact_url
from shardflow.dataset._plan.ops import Pattern
from shardflow.errors import InputError

# The fields that a pattern may have, each with a value for trying out its format specification.
_SAMPLE_FIELDS = {"shard": 0, "total": 1, "basename": "shard_0", "stem": "name", "dir": "a"}
# What the fields match, other than the numbers. As in a glob, a hidden name is not matched.
_FIELD_REGEXES = {"basename": "shard_([0-9]+)", "stem": r"(?!(?<![^/])\.)[^/]+", "dir": "\0"}


def pattern_fields(pattern: str) -> set[str]:
    """Return the names of the pattern's fields, or raise if it could not be filled in."""
    try:
        fields = {name for _, name, _, _ in string.Formatter().parse(pattern) if name is not None}
        if unknown := fields - _SAMPLE_FIELDS.keys():
            raise ValueError(f"there is no {{{min(unknown)}}}")
        pattern.format_map(_SAMPLE_FIELDS)
    except (ValueError, KeyError, IndexError) as error:
        known = "{shard}, {total} and {basename}; {stem} in a pipeline; and {dir} in `convert`"
        raise InputError(f"{pattern}: {error}; a pattern may have {known}") from None
    return fields


def fill_pattern(
    pattern: Pattern, folders: Sequence[str], stem: Callable[[int], str | None]
) -> list[str]:
    """Return each shard's output path.

    `folders` has the `{dir}` of each shard, and the shards of each are numbered from 0. `stem`
    gives the `{stem}` of a shard, if it has one.
    """
    if callable(pattern):
        return [normalize_url(os.fspath(pattern(n, len(folders)))) for n in range(len(folders))]
    needs_stem = "stem" in pattern_fields(pattern)
    totals, numbers, paths = Counter(folders), Counter[str](), []
    for index, folder in enumerate(folders):
        name, number = stem(index) if needs_stem else "", numbers[folder]
        if name is None:
            raise InputError(f"{pattern}: {{stem}} needs each shard to come from one file")
        numbers[folder] += 1
        values = {"shard": number, "total": totals[folder], "basename": f"shard_{number}"}
        template = pattern if folder else pattern.replace("{dir}/", "")
        paths.append(template.format(**values, stem=name, dir=folder))
    return paths


def stem_of(path: str) -> str:
    """Return the file's name without the suffixes of its format and compression."""
    name = name_below(path, os.path.basename(redact_url(path)))
    stem, suffix = os.path.splitext(name)
    # A suffix with a number after it stays, as the number may be all that tells two files apart.
    if format_from_suffix(name).compression and suffix[1:2].isalpha() and "-" not in suffix:
        name, (stem, suffix) = stem, os.path.splitext(stem)
    return stem if re.fullmatch(r"\.[A-Za-z][A-Za-z0-9]*", suffix) else name


class PatternFiles(NamedTuple):
    """Describes every path that a pattern could give, for any inputs and any number of shards."""

    # Matches those paths, and some others.
    glob: str
    # Tells exactly whether a path is one of them.
    matches: Callable[[str], bool]


def pattern_files(pattern: str) -> PatternFiles | None:
    """Return None if the pattern has no fields."""
    if not pattern_fields(pattern):
        return None
    glob, regex, format_specs = "", "", []
    normalized = pattern if is_url(pattern) else normalize_path(pattern)
    for literal, name, spec, _ in string.Formatter().parse(normalized):
        glob += escape_glob(literal)
        regex += re.escape(literal)
        if name is not None:
            glob += "\0" if name == "dir" else "?*"
            regex += _FIELD_REGEXES.get(name, "([0-9]+)")
            if name not in ("stem", "dir"):
                format_specs.append("" if name == "basename" else spec or "")
    # `{dir}` may stand for several folders, or for none.
    glob, regex = glob.replace("\0", "**"), regex.replace("\0/", "(?:.*/)?")
    compiled = re.compile(regex, re.DOTALL)

    def matches(path: str) -> bool:
        if not (match := compiled.fullmatch(path)):
            return False
        numbers = zip(match.groups(), format_specs, strict=True)
        return all(format(int(digits), spec) == digits for digits, spec in numbers)

    return PatternFiles(glob, matches)
