"""Reads and writes checksum files in the formats of `sha256sum`, `md5sum` and the like."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Literal

from shardflow._storage.documents import HEAD_BYTES, read_document
from shardflow._storage.urls import redact_url
from shardflow._text import strip_bom
from shardflow.errors import FormatError
from shardflow.manifest.files import decode_manifest, require_manifest_opening, with_file
from shardflow.models import ShardManifest
from shardflow.models.manifest import version_for
from shardflow.models.table import Table

Digest = Literal["sha256", "blake3"]

# A line is `DIGEST  PATH` or, in the BSD style, `TAG (PATH) = DIGEST`. A backslash before it says
# that the path has escapes.
_PLAIN_LINE = r"(?P<escaped>\\?)(?P<digest>[0-9a-fA-F]{32,128})(?: [ *]?|\t)(?P<path>.+)"
_TAGGED_LINE = (
    r"(?P<escaped>\\?)(?P<tag>[\w-]+) ?\((?P<path>.+)\) ?= ?(?P<digest>[0-9a-fA-F]{32,128}) *"
)
# These begin a comment, or the header of a file that PGP has signed.
_IGNORED_STARTS = ("#", "-----BEGIN", "Hash: ")
# The digests that only a checksum file may have, by their number of digits. In its table, each is a
# field of this name.
OTHER_DIGESTS = {32: "md5", 40: "sha1", 56: "sha224", 96: "sha384", 128: "sha512"}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}


def load_manifest_or_checksums(path: str, hash: str | None) -> ShardManifest:
    """Load a manifest, or a checksum file as a manifest with no sizes.

    `hash` says which digest a checksum file holds. If it is None, the file's name decides.
    """

    def check_opening(head: bytes) -> None:
        if not _looks_like_checksums(head):
            require_manifest_opening(head)

    def decode(data: bytes) -> ShardManifest:
        if not _looks_like_checksums(data[:HEAD_BYTES]):
            return decode_manifest(data)
        if re.search(r"b2sum|blake2|sha3-|xxh", os.path.basename(redact_url(path)).lower()):
            raise FormatError("only MD5, SHA-1, SHA-2 and BLAKE3 can be checked")
        is_blake3 = (hash or _digest_by_name(path)) == "blake3"
        return _decode_checksums(data, "blake3" if is_blake3 else "sha256")

    return with_file(read_document(path, decode, check_opening), path)


def _digest_by_name(path: str) -> Digest:
    """Guess from a name such as B3SUMS. Both digests have 64 digits, so the content cannot tell."""
    hints = re.findall(r"sha256|b3sum|blake3|\.b3\b", os.path.basename(redact_url(path)).lower())
    return "blake3" if hints and hints[-1] != "sha256" else "sha256"


def format_checksum_line(digest: str, path: str, kind: str) -> str:
    # Older releases of b3sum refuse an escaped CR, while all accept a bare one inside a name.
    bare = "\r" if kind == "blake3" and not path.endswith("\r") else ""
    escaped = "".join(char if char == bare else _ESCAPES.get(char, char) for char in path)
    return f"{digest}  {path}\n" if escaped == path else f"\\{digest}  {escaped}\n"


def _looks_like_checksums(head: bytes) -> bool:
    """Judge by the first line only, since a later line of a manifest could look like a checksum."""
    return any(_parse_line(line) for _, line in itertools.islice(_lines(head), 1))


def _decode_checksums(data: bytes, digest: Digest) -> ShardManifest:
    """Return a manifest with no sizes. A digest of 64 digits and no tag is taken for `digest`."""
    files: dict[str, dict[str, str]] = {}
    first_lines: dict[str, int] = {}
    for number, line in _lines(data):
        parts = _parse_line(line)
        if parts is None:
            raise FormatError(f"line {number} is not a digest and a file name")
        path = re.sub(r"\\.", _unescape, parts["path"]) if parts["escaped"] else parts["path"]
        path, found = path.removeprefix("./"), parts["digest"].lower()
        first_lines.setdefault(path, number)
        known = files.setdefault(path, {})
        kind = _kind_of(found, parts.get("tag"), digest)
        if kind and known.setdefault(kind, found) != found:
            raise FormatError(f"line {number} gives {path} a second, different digest")
    if unchecked := [first_lines[path] for path, known in files.items() if not known]:
        raise FormatError(f"line {unchecked[0]}: only MD5, SHA-1, SHA-2 and BLAKE3 can be checked")

    unknown = [None] * len(files)
    sha256 = [known.get("sha256") for known in files.values()]
    blake3 = [known.get("blake3") for known in files.values()]
    # Where there is a choice, the native scan's digests are both faster and stronger.
    others = [{} if known.keys() & {"sha256", "blake3"} else known for known in files.values()]
    fields = {
        name: [json.dumps(known[name]) if name in known else "" for known in others]
        for name in {name for known in others for name in known}
    }
    table = Table(list(files), unknown, unknown, sha256, blake3, fields)
    return ShardManifest([], version_for(table))._with_table(table)


def _kind_of(found: str, tag: str | None, untagged: Digest) -> str | None:
    """Name a digest by its length. Return None if a tag shows that it is of another kind."""
    if tag is None:
        return untagged if len(found) == 64 else OTHER_DIGESTS.get(len(found))
    name = tag.lower().replace("sha2-", "sha").replace("-", "")
    fitting = ("sha256", "blake3") if len(found) == 64 else (OTHER_DIGESTS.get(len(found)),)
    return name if name in fitting else None


def _lines(data: bytes) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, a comment or part of a PGP signature, with its number."""
    data = strip_bom(data)
    in_signature = False
    ending = b"\0" if b"\0" in data else rb"\r?\n" if b"\n" in data else b"\r"
    for number, raw in enumerate(re.split(ending, data), 1):
        line = raw.decode("utf-8", "surrogateescape")
        if line.startswith(("-----BEGIN PGP SIGNATURE", "-----END PGP SIGNATURE")):
            in_signature = "BEGIN" in line
        elif line.strip() and not in_signature and not line.startswith(_IGNORED_STARTS):
            yield number, line.lstrip(" \t")


def _parse_line(line: str) -> dict[str, str] | None:
    for pattern in (_PLAIN_LINE, _TAGGED_LINE):
        if match := re.fullmatch(pattern, line, re.DOTALL):
            return match.groupdict()
    return None


def _unescape(match: re.Match[str]) -> str:
    return next((char for char, text in _ESCAPES.items() if text == match[0]), match[0])
