"""Checks a manifest against the files."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from shardflow.manifest._validate import validate_manifest
from shardflow.models import ShardManifest, ShardRecord
from shardflow.storage import StrPath, is_within, local_name

if TYPE_CHECKING:
    from shardflow_native import ScanResult


def verify_manifest(
    manifest: ShardManifest,
    *,
    base_dir: StrPath | None = None,
    threads: int | None = None,
    io: Literal["auto", "mmap", "read"] = "auto",
    io_depth: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> list[str]:
    """Read every shard in full, and return a message for each fault. An empty list is a pass.

    Paths resolve against `base_dir`, else the manifest's root. With neither, they are opened as
    they stand. The other arguments are those of `shardflow_native.scan`.
    """
    from shardflow_native import scan

    if base_dir is not None:
        base = _Base(os.fspath(base_dir), explicit=True)
    else:
        base = _Base(manifest.root and local_name(manifest.root), explicit=False)
    refusals = [base.refusal(record.path) for record in manifest.records]
    allowed = (r for r, refusal in zip(manifest.records, refusals, strict=True) if not refusal)
    paths = [base.locate(record.path) for record in allowed]
    results = iter(
        scan(paths, rows=False, threads=threads, io=io, io_depth=io_depth, progress=progress)
    )

    errors = validate_manifest(manifest)
    for record, refusal in zip(manifest.records, refusals, strict=True):
        errors.extend([refusal] if refusal else _faults(record, next(results), base))
    return errors


@dataclass(frozen=True)
class _Base:
    """The folder that paths must stay in, as a manifest may come from anyone."""

    folder: str | None
    explicit: bool

    def locate(self, path: str) -> str:
        return os.path.join(self.folder or "", local_name(path))

    def refusal(self, path: str) -> str | None:
        """Return why the path must not be opened, if it must not."""
        if "\0" in path or not (path.isascii() or _is_encodable(path)):
            return f"Missing shard path: {path} (no file can have this name)"
        if self.folder is None:
            return None
        if ".." in path and ".." in path.split("/"):
            return f"Shard path escapes base directory: {path}"
        if self.explicit and os.path.isabs(path):
            folders = (os.path.abspath(self.folder), os.path.realpath(self.folder))
            if not any(is_within(os.path.normpath(local_name(path)), f) for f in folders):
                return f"Absolute shard path is not allowed outside the base directory: {path}"
        return None

    def is_left_by_link(self, path: str) -> bool:
        if self.folder is None:
            return False
        real = os.path.realpath(self.locate(path))
        no_link = os.path.isabs(path) and real == os.path.normpath(self.locate(path))
        return not no_link and not is_within(real, os.path.realpath(self.folder))


def _is_encodable(path: str) -> bool:
    try:
        os.fsencode(local_name(path))
    except UnicodeError:
        return False
    return True


def _faults(record: ShardRecord, result: "ScanResult", base: _Base) -> Iterator[str]:
    if isinstance(result.error, FileNotFoundError | NotADirectoryError):
        yield f"Missing shard path: {record.path}{_other_spelling(record.path, base)}"
        return
    if result.error is not None:
        yield f"Unreadable shard path: {record.path} ({result.error.strerror})"
        return
    for kind, expected, found in (
        ("Size", record.size_bytes, result.size_bytes),
        ("Checksum", record.sha256.lower(), result.sha256),
    ):
        if expected != found:
            # A planted link must not make a report describe some private file.
            hidden = base.is_left_by_link(record.path)
            shown = "another, behind a link that leaves the base directory" if hidden else found
            yield f"{kind} mismatch for {record.path}: expected {expected}, found {shown}"


def _other_spelling(path: str, base: _Base) -> str:
    for form in ("NFC", "NFD"):
        other = unicodedata.normalize(form, path)
        if other != path and not base.refusal(other) and os.path.lexists(base.locate(other)):
            return f" (a file has this name in another Unicode normalisation, {form})"
    return ""
