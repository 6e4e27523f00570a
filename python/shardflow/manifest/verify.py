"""Checks a manifest against the files."""

import errno
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from shardflow._scan.options import (
    ExecutorName,
    FileSet,
    Hash,
    IoMode,
    ProgressCallback,
    ScanOptions,
)
from shardflow._scan.scan import MISSING_ERRNOS, FileFailure, scan_files, stat_files, without_rows
from shardflow._scan.selection import Search, decode_selection
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath, locate
from shardflow._storage.urls import is_url, redact_url
from shardflow.errors import InputError
from shardflow.manifest.base import Base, base_of
from shardflow.manifest.validate import faults_of
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import digests_of
from shardflow.models.table import Table, to_records

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

# Each compared key's kind of finding, and how its message begins.
_MISMATCHES = {
    "size_bytes": ("size", "Size"),
    "sha256": ("checksum", "Checksum"),
    "blake3": ("checksum", "Checksum"),
    "row_count": ("rows", "Row count"),
}


def verify_manifest(
    manifest: ShardManifest,
    *,
    base_dir: StrPath | None = None,
    hash: Hash | None = None,
    quick: bool = False,
    strict: bool = False,
    threads: int | None = None,
    io: IoMode = "auto",
    io_depth: int | None = None,
    progress: ProgressCallback | None = None,
    storage_options: StorageOptions | None = None,
    executor: ExecutorName = "local",
    address: str | None = None,
) -> list[str]:
    """Read every shard in full, and return a message for each fault. An empty list is a pass.

    Arguments not listed here are those of `shardflow_native.scan`.

    Args:
        base_dir: What paths resolve against. By default that is the manifest's root or the folder
            that it was loaded from, whichever has the shards. If both do, this raises
            `InputError`. With no root, paths are opened as they stand.
        hash: The digest to compare; by default, the faster of those that the manifest has.
        quick: Compare sizes only.
        strict: Also recount rows, and fail on problems and on files that the manifest lacks.
        executor: `ray` reads on a running cluster, at `address` or `RAY_ADDRESS`.
    """
    request = ScanOptions(
        threads=threads, io=io, io_depth=io_depth, executor=executor, address=address
    )
    with using_options(storage_options):
        check = Verifier(manifest, base_of(manifest, base_dir), request, hash, quick, strict)
        return check.run(progress=progress, search=strict).errors


@dataclass(frozen=True)
class Finding:
    path: str | None
    kind: str
    message: str
    expected: Any = None
    found: Any = None
    fails: bool = True


@dataclass
class VerifyResult:
    findings: list[Finding]
    checked: dict[str, Any]

    @property
    def errors(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.fails]


@dataclass
class Verifier:
    manifest: ShardManifest
    base: Base
    request: ScanOptions
    hash: Hash | None = None
    quick: bool = False
    strict: bool = False

    def run(
        self,
        rows: Sequence[int] | None = None,
        progress: ProgressCallback | None = None,
        *,
        search: bool = True,
    ) -> VerifyResult:
        """Check these records, or all. With `search`, also look for files that are not listed."""
        whole = self.manifest._table()
        table = whole if rows is None else whole.take(rows)
        request = self._request_for(table)
        digests = ["sha256", "blake3"] if request.hash == "both" else [request.hash]
        keys = ["size_bytes", *([] if self.quick else digests), *["row_count"] * request.rows]

        findings = [
            Finding(p, "invalid", m) for p, m in faults_of(self.manifest._with_table(whole))
        ]
        unusual = table.rows_with_unsafe_paths()
        if is_url(shared := whole.common_folder()):
            raise InputError(f"{redact_url(shared)}: a URL belongs in the root, not in the paths")
        named = zip(unusual, table.take(unusual).column("path"), strict=True)
        refused = {row: (path, why) for row, path in named if (why := self.base.refusal(path))}
        findings += [Finding(path, "refused", why) for path, why in refused.values()]
        table = without_rows(table, list(refused))

        folder = self.base.folder or ""
        objects = _objects_at(folder)
        # A listing spares asking about each object.
        extra = self._extra_files(whole, objects) if search else None
        files = FileSet(table.rebased(self.base.prefix, ""), folder, objects)
        found = stat_files(files, request) if self.quick else scan_files(files, request, progress)
        found.table = found.table.rebased("", self.base.prefix)
        if objects and [number for _, number, _ in found.failures] == [errno.ENOENT] * len(table):
            from shardflow._storage.listing import require_bucket

            require_bucket(folder)
        findings += self._differences(table, found.table, found.failures, keys)
        compared = without_rows(table, [row for row, _, _ in found.failures])
        totals = compared.totals()
        checked = {
            "base": self.base.name,
            "shards": len(compared),
            "shards_in_manifest": len(whole),
            "bytes_read": 0 if self.quick else found.table.totals()["size_bytes"],
            "sizes": len(compared) - totals["without_size"],
            "digests": [] if self.quick else digests,
            "row_counts": len(compared) - totals["without_rows"] if request.rows else 0,
            "extra_files": extra is not None,
        }
        return VerifyResult(findings + (extra or []), checked)

    def _request_for(self, table: Table) -> ScanOptions:
        if self.quick and table.totals()["without_size"]:
            raise InputError("there are no sizes to compare, so a quick check would check nothing")
        available = digests_of(table)
        wanted = {None: [], "both": ["sha256", "blake3"]}.get(self.hash, [self.hash])
        if lacking := [name for name in wanted if name not in available and not self.quick]:
            raise InputError(f"the manifest does not have a {lacking[0]} digest for every shard")
        fastest: Hash = "blake3" if "blake3" in available else "sha256" if available else "both"
        rows = self.strict and not self.quick
        selection = self.manifest.selection or {}
        return replace(
            self.request,
            hash=self.hash or (fastest if len(table) else "sha256"),
            rows=rows,
            deep=rows and selection.get("deep") is True,
            header=selection.get("header") is not False,
        )

    def _differences(
        self, table: Table, found: Table, failures: list[FileFailure], keys: list[str]
    ) -> Iterator[Finding]:
        errors = {row: (number, cause) for row, number, cause in failures}
        damaged = (
            table.rows_with_field("problem") + found.rows_with_field("problem")
            if self.strict
            else []
        )
        rows = sorted({*errors, *damaged, *(row for row, _ in table.compare(found, keys)[2])})
        pairs = zip(rows, to_records(table.take(rows)), to_records(found.take(rows)), strict=True)
        for row, expected, actual in pairs:
            path = expected.path
            if row not in errors:
                yield from self._mismatches(expected, actual, keys)
            elif errors[row][0] in MISSING_ERRNOS:
                message = f"Missing shard path: {path}{self.base.other_spelling(path)}"
                yield Finding(path, "missing", message)
            else:
                cause = errors[row][1]
                yield Finding(
                    path, "unreadable", f"Unreadable shard path: {path} ({cause})", None, cause
                )

    def _mismatches(
        self, record: ShardRecord, actual: ShardRecord, keys: list[str]
    ) -> Iterator[Finding]:
        path = record.path
        # A planted link must not make a report describe some private file.
        private = self.base.is_left_by_link(path)
        changed = False
        for key in keys:
            expected, found = getattr(record, key), getattr(actual, key)
            expected = expected.lower() if isinstance(expected, str) else expected
            if expected is None or expected == found:
                continue
            changed = True
            kind, subject = _MISMATCHES[key]
            shown = "another, behind a link that leaves the base directory" if private else found
            message = f"{subject} mismatch for {path}: expected {expected}, found {shown}"
            yield Finding(path, kind, message, expected, None if private else found)
        problem = record.problem or (None if private and changed else actual.problem)
        if self.strict and problem:
            message = f"Damaged shard: {path}: {problem['kind']}: {problem['detail']}"
            yield Finding(path, "problem", message, None, problem["kind"])

    def _extra_files(self, listed: Table, objects: "ObjectListing | None") -> list[Finding] | None:
        """Return None if the manifest does not say where to look."""
        searches, filters = decode_selection(self.manifest.selection, below=self.base.prefix)
        if not searches or self.manifest.part or any(self.base.refusal(f) for f, _ in searches):
            return None
        findings, tables = [], []
        for absolute in (False, True):
            chosen = [
                Search(folder, patterns)
                for folder, patterns in searches
                if os.path.isabs(folder) == absolute
                and (objects or os.path.isdir(locate(self.base.folder or ".", folder)))
            ]
            base = "" if absolute else self.base.folder or ""
            try:
                files, _, unreadable = filters.walk(base, chosen, self.request, objects)
            except (PermissionError, InputError):
                # A store may allow reading, but not listing.
                if objects is None or self.strict:
                    raise
                return None
            tables.append(files)
            for local, cause in sorted(unreadable):
                path = local.removeprefix(os.path.join(redact_url(base), ""))
                message = f"Unreadable path among the shards: {path} ({cause})"
                findings.append(Finding(path, "unreadable", message, None, cause, self.strict))

        files = Table.concat(tables).sorted_unique().rebased("", self.base.prefix)
        for path in files.take(files.compare(listed, [])[0]).column("path"):
            if not _is_same_file(self.base.locate(path), self.manifest._file):
                findings.append(Finding(path, "extra", f"Extra file: {path}", fails=self.strict))
        return findings


def _objects_at(folder: str) -> "ObjectListing | None":
    if not is_url(folder):
        return None
    from shardflow._storage.listing import ObjectListing

    return ObjectListing()


def _is_same_file(path: str, other: str | None) -> bool:
    if is_url(path):
        return redact_url(path) == redact_url(other or "")
    try:
        return other is not None and os.path.samefile(path, other)
    except OSError:
        return False
