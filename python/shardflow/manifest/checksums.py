"""Checksum files, as `sha256sum` and `b3sum` write and read them."""

import itertools
import re
from collections.abc import Iterator
from typing import Literal

from shardflow._text import strip_bom
from shardflow.errors import FormatError
from shardflow.models import ShardManifest
from shardflow.models.manifest import version_for
from shardflow.models.table import Table

Digest = Literal["sha256", "blake3"]

_PLAIN = r"(?P<escaped>\\?)(?P<digest>[0-9a-fA-F]{32,128})(?: [ *]?|\t)(?P<path>.+)"
_TAGGED = r"(?P<escaped>\\?)(?P<tag>[\w-]+) ?\((?P<path>.+)\) ?= ?(?P<digest>[0-9a-fA-F]{32,128}) *"
_TAGS: dict[str, Digest] = {"SHA256": "sha256", "SHA2-256": "sha256", "BLAKE3": "blake3"}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}


def format_line(digest: str, path: str, kind: str) -> str:
    # Older releases of b3sum refuse an escaped CR, and all take a bare one inside a name.
    bare = "\r" if kind == "blake3" and not path.endswith("\r") else ""
    escaped = "".join(letter if letter == bare else _ESCAPES.get(letter, letter) for letter in path)
    return f"{digest}  {path}\n" if escaped == path else f"\\{digest}  {escaped}\n"


def looks_like_checksums(head: bytes) -> bool:
    """Judge by the first line, as a manifest's own text could hold one that fits."""
    return any(_parse_line(line) for _, line in itertools.islice(_lines(head), 1))


def decode_checksums(data: bytes, digest: Digest) -> ShardManifest:
    """Return a manifest with no sizes. `digest` is that of the lines that name none."""
    files: dict[str, dict[Digest, str]] = {}
    first_lines: dict[str, int] = {}
    for number, line in _lines(data):
        parts = _parse_line(line)
        if parts is None:
            raise FormatError(f"line {number} is not a digest and a file name")
        path = re.sub(r"\\.", _unescape, parts["path"]) if parts["escaped"] else parts["path"]
        path, found = path.removeprefix("./"), parts["digest"].lower()
        first_lines.setdefault(path, number)
        known = files.setdefault(path, {})
        kind = _TAGS.get(parts["tag"].upper()) if "tag" in parts else digest
        if kind and len(found) == 64 and known.setdefault(kind, found) != found:
            raise FormatError(f"line {number} gives {path} a second, different digest")
    if unchecked := [first_lines[path] for path, known in files.items() if not known]:
        raise FormatError(f"line {unchecked[0]}: only SHA-256 and BLAKE3 digests can be checked")

    unknown = [None] * len(files)
    sha256 = [known.get("sha256") for known in files.values()]
    blake3 = [known.get("blake3") for known in files.values()]
    table = Table(list(files), unknown, unknown, sha256, blake3, {})
    return ShardManifest([], version_for(table))._with_table(table)


def _lines(data: bytes) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, a comment or part of a PGP signature, with its number."""
    data = strip_bom(data)
    in_armour = False
    ending = b"\0" if b"\0" in data else rb"\r?\n" if b"\n" in data else b"\r"
    for number, raw in enumerate(re.split(ending, data), 1):
        line = raw.decode("utf-8", "surrogateescape")
        if line.startswith(("-----BEGIN PGP SIGNATURE", "-----END PGP SIGNATURE")):
            in_armour = "BEGIN" in line
        elif line.strip() and not in_armour and not line.startswith(("#", "-----BEGIN", "Hash: ")):
            yield number, line.lstrip(" \t")


def _parse_line(line: str) -> dict[str, str] | None:
    match = re.fullmatch(_PLAIN, line, re.DOTALL) or re.fullmatch(_TAGGED, line, re.DOTALL)
    return match.groupdict() if match else None


def _unescape(match: re.Match[str]) -> str:
    return next((letter for letter, text in _ESCAPES.items() if text == match[0]), match[0])
