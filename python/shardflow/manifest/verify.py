"""Checks that the files are still what a manifest says they are."""

import errno
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardflow._scan.options import (
    ExecutorName,
    FileSet,
    Hash,
    IoMode,
    ProgressCallback,
    ScanOptions,
)
from shardflow._scan.outcome import MISSING_ERRNOS, ScanOutcome, without_rows
from shardflow._scan.scan import scan_files, stat_files
from shardflow._scan.selection import Search, decode_selection
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath, locate
from shardflow._storage.urls import is_url, redact_url
from shardflow._threads import in_background
from shardflow.errors import InputError, ShardflowWarning
from shardflow.manifest.base import Base, base_of
from shardflow.manifest.checksums import OTHER_DIGESTS
from shardflow.manifest.validate import find_faults
from shardflow.models import ShardManifest, ShardRecord
from shardflow.models.manifest import COUNT_VERSION, digests_of, require_manifest
from shardflow.models.part import Part
from shardflow.models.record import COMPANION
from shardflow.models.table import Table, to_records

if TYPE_CHECKING:
    from shardflow._storage.listing import ObjectListing

# For each key that is compared: the kind of finding, and the first words of its message.
_MISMATCHES = {
    "size_bytes": ("size", "Size"),
    "sha256": ("checksum", "Checksum"),
    **dict.fromkeys(("blake3", *OTHER_DIGESTS.values()), ("checksum", "Checksum")),
    "row_count": ("rows", "Row count"),
}


def verify_manifest(
    manifest: ShardManifest,
    *,
    base_dir: StrPath | None = None,
    hash: Hash | None = None,
    quick: bool = False,
    strict: bool = False,
    part: tuple[int, int] | None = None,
    threads: int | None = None,
    io: IoMode = "auto",
    io_depth: int | None = None,
    progress: ProgressCallback | None = None,
    storage_options: StorageOptions | None = None,
    executor: ExecutorName = "local",
    address: str | None = None,
) -> list[str]:
    """Read every file in a manifest and compare it with its record, as `shardflow verify` does.

    Args:
        manifest: The manifest to compare the files with.
        base_dir: The folder or URL that the manifest's paths are relative to. By default, two
            places are tried, and the one that has the shards is used. One is the manifest's `root`,
            or the working folder if it has none. The other is the folder that the manifest was
            loaded from.
        hash: Which digests to compare: `"sha256"`, `"blake3"` or `"both"`. The default is BLAKE3 if
            every record has one, and otherwise SHA-256.
        quick: Compare only the sizes, without reading the files.
        strict: Also count the rows again, and report damaged shards, files that the manifest does
            not list, and files that it records as `missing`. If a count differs only because an
            earlier release counted by other rules, you get a `ShardflowWarning` instead.
        part: `(i, n)` to check only part `i` of `n`, counted from 0.
        threads: How many threads hash and decompress at once. The default is the number of cores
            that this process may use.
        io: How local files are read. `"auto"` uses what the page cache already holds and bypasses
            it for the rest. `"direct"` always bypasses it. `"mmap"` and `"read"` always go through
            it.
        io_depth: How many reads or requests may wait at once. The default depends on the kind of
            storage.
        progress: A function that is called from time to time with the bytes read so far and the
            total bytes to read.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.
        executor: `"local"` reads the files on this machine. `"ray"` reads them on a Ray cluster
            that is already running.
        address: The `host:port` of the Ray cluster. The default comes from `RAY_ADDRESS`.

    Returns:
        A message for each file that is missing, unreadable or different. An empty list means that
        everything matches.

    Raises:
        InputError: There is no `base_dir`, and it is unclear which copy to check, as when both
            default places have the shards.
        StoreError: A store does not answer, or refuses the login.
    """
    require_manifest(manifest)
    options = VerifyOptions(
        scan=ScanOptions(
            threads=threads, io=io, io_depth=io_depth, executor=executor, address=address
        ),
        hash=hash,
        quick=quick,
        strict=strict,
        find_extra_files=strict,
        part=Part.given(part),
    )
    with using_options(storage_options):
        base = base_of(manifest, base_dir, to_check=True)
        result = Verifier(manifest, base, options).run(progress)
    if message := result.recount_message():
        warnings.warn(message, ShardflowWarning, stacklevel=2)
    return result.errors


class Sample(NamedTuple):
    """A random share of the shards. With no seed, a new one is drawn."""

    fraction: float
    seed: int | None


@dataclass(frozen=True, kw_only=True)
class VerifyOptions:
    """How to verify a manifest. `verify_manifest` documents `hash`, `quick` and `strict`."""

    # Says how to read the files. What to compute is decided from the manifest.
    scan: ScanOptions
    hash: Hash | None = None
    quick: bool = False
    strict: bool = False
    # Search the manifest's input folders for files that it does not list.
    find_extra_files: bool = False
    # Check only the records in these rows of the manifest.
    rows: Sequence[int] | None = None
    # What concerns the whole dataset, such as extra files, is checked by the first part alone.
    part: Part | None = None
    sample: Sample | None = None


class Finding(NamedTuple):
    """One thing that is wrong or, if it does not fail the check, only worth a warning."""

    path: str | None
    kind: str
    message: str
    expected: Any = None
    found: Any = None
    fails: bool = True


class Coverage(NamedTuple):
    """What a run compared. The field names are the keys of `checked` in the JSON report."""

    base: str
    fingerprint: str
    shards: int
    shards_in_manifest: int
    bytes_read: int
    sizes: int
    digests: list[str]
    row_counts: int
    extra_files: bool


class VerifyResult(NamedTuple):
    findings: list[Finding]
    checked: Coverage
    # The sample that was checked, with the seed that picked it.
    sample: Sample | None

    @property
    def errors(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.fails]

    def recount_message(self) -> str | None:
        recounts = [finding for finding in self.findings if finding.kind == "recount"]
        more = f" (and {len(recounts) - 1:,} more)" if recounts[1:] else ""
        return f"{recounts[0].message}{more}; index the data again" if recounts else None


def find_planned_rows(manifest: ShardManifest, planned: Iterable[ShardRecord]) -> list[int]:
    """Return the manifest's rows for a plan's records, or raise if it lacks any of them."""
    table = manifest._table()
    # The `plan` command joins each path to the root, while the library leaves it as stored.
    joined = table.rebased("", os.path.join(manifest.root or "", "")).column("path")
    row_by_path = {
        path: row for paths in (table.column("path"), joined) for row, path in enumerate(paths)
    }
    shard_ids = table.column("shard_id")
    rows = set()
    for record in planned:
        row = row_by_path.get(record.path)
        if row is None or shard_ids[row] != record.shard_id:
            raise InputError(
                f"not a plan for this manifest, where {record.path} is absent or has other content"
            )
        rows.add(row)
    return sorted(rows)


class Verifier:
    """Compares a manifest with the files below a base."""

    def __init__(self, manifest: ShardManifest, base: Base, options: VerifyOptions) -> None:
        self.manifest, self.base, self.options = manifest, base, options
        # Only a checksum file has no sizes. In a manifest, a key such as `md5` is the user's own.
        table = manifest._table()
        names = [name for name in OTHER_DIGESTS.values() if name in table.field_names()]
        self._other_digests = names if names and table.totals()["without_size"] else []

    def run(self, progress: ProgressCallback | None = None) -> VerifyResult:
        options, all_records = self.options, self.manifest._table()
        wait_for_fingerprint = in_background(all_records.fingerprint)
        table, sample = self._select_records(all_records)
        scan = self._scan_options_for(table)
        digests = [] if options.quick else self._digests(table, scan)
        keys = ["size_bytes", *digests, *(["row_count"] if scan.rows else [])]

        # A checksum file was checked as it was parsed.
        faults = () if self._other_digests else find_faults(self.manifest._with_table(all_records))
        findings = [Finding(fault.path, "invalid", fault.message) for fault in faults]
        if is_url(shared := all_records.common_folder()):
            raise InputError(f"{redact_url(shared)}: a URL belongs in the root, not in the paths")
        refused = self._refuse_unsafe_paths(table)
        findings += refused.values()
        table = without_rows(table, list(refused))

        # The search comes first, because a store's listing saves a request for each object.
        objects = self.base.new_listing()
        is_first = options.part is None or options.part.number == 0
        is_searched = options.find_extra_files and is_first
        extra = self._find_extra_files(all_records, objects) if is_searched else None
        outcome = self._read_files(table, scan, objects, progress)
        findings += self._compare(table, outcome, keys)
        for each in self.manifest.missing if options.rows is None and is_first else ():
            path, owner = each["path"], each["expected_by"]
            message = f"Incomplete dataset: it was indexed without {path}, which {owner} expects"
            findings.append(Finding(path, "incomplete", message, fails=options.strict))

        compared = without_rows(table, [row for row, _, _ in outcome.failures])
        totals = compared.totals()
        checked = Coverage(
            base=self.base.name,
            fingerprint=wait_for_fingerprint(),
            shards=len(compared),
            shards_in_manifest=len(all_records),
            bytes_read=0 if options.quick else outcome.table.totals()["size_bytes"],
            sizes=len(compared) - totals["without_size"],
            digests=digests,
            row_counts=totals["shards"] - totals["without_rows"] if scan.rows else 0,
            extra_files=extra is not None,
        )
        return VerifyResult(findings + (extra or []), checked, sample)

    def _select_records(self, table: Table) -> tuple[Table, Sample | None]:
        """Return the records to check, and the sample with its seed filled in."""
        rows, sample = self.options.rows, self.options.sample
        if part := self.options.part:
            rows = part.of(range(len(table)) if rows is None else rows)
        if sample is not None:
            import random

            if sample.seed is None:
                sample = sample._replace(seed=random.randrange(1 << 32))
            among = range(len(table)) if rows is None else rows
            # Rounding first keeps a product such as 0.07 * 100 from counting as more than 7.
            count = min(len(among), max(1, math.ceil(round(sample.fraction * len(among), 6))))
            rows = sorted(random.Random(sample.seed).sample(among, count))
        return (table if rows is None else table.take(rows)), sample

    def _scan_options_for(self, table: Table) -> ScanOptions:
        """Choose the digest, and count rows in the way that the manifest's were counted."""
        options = self.options
        if options.quick and table.totals()["without_size"]:
            raise InputError("there are no sizes to compare, so a quick check would check nothing")
        available = digests_of(table)
        wanted = {None: [], "both": ["sha256", "blake3"]}.get(options.hash, [options.hash])
        if lacking := [name for name in wanted if name not in available and not options.quick]:
            raise InputError(f"the manifest does not have a {lacking[0]} digest for every shard")
        # If no one digest covers every record, each record is compared by the one that it has.
        fastest: Hash = "blake3" if "blake3" in available else "sha256" if available else "both"
        rows = options.strict and not options.quick
        return replace(
            options.scan,
            hash=options.hash or (fastest if len(table) else "sha256"),
            rows=rows,
            deep=rows and (self.manifest.selection or {}).get("deep") is True,
            format=self.manifest._format_options(),
        )

    def _digests(self, table: Table, scan: ScanOptions) -> list[str]:
        names = ["sha256", "blake3"] if scan.hash == "both" else [scan.hash]
        if self._other_digests:
            totals = table.totals()
            lacking = {"sha256": totals["without_sha256"], "blake3": totals["without_blake3"]}
            names = [name for name in names if lacking[name] < len(table)]
        return [*names, *self._other_digests]

    def _refuse_unsafe_paths(self, table: Table) -> dict[int, Finding]:
        """Return a finding, by row, for each path that must not be opened."""
        rows = table.rows_with_unsafe_paths()
        return {
            row: Finding(path, "refused", reason)
            for row, path in zip(rows, table.take(rows).column("path"), strict=True)
            if (reason := self.base.refusal(path))
        }

    def _read_files(
        self,
        table: Table,
        scan: ScanOptions,
        objects: "ObjectListing | None",
        progress: ProgressCallback | None,
    ) -> ScanOutcome:
        folder = self.base.folder or ""
        files = FileSet(table.rebased(self.base.prefix, ""), folder, objects)
        has_native_digests = len(self._digests(table, scan)) > len(self._other_digests)
        if self.options.quick or not (has_native_digests or scan.rows):
            outcome = stat_files(files, scan)
        else:
            outcome = scan_files(files, scan, progress)
        if self._other_digests:
            from shardflow._scan.other_digests import add_digests

            add_digests(outcome, files, self._other_digests, scan, progress)
        outcome.table = outcome.table.rebased("", self.base.prefix)
        # If every object is missing, the bucket itself may be, which is an error and not drift.
        if (
            objects
            and len(table)
            and [number for _, number, _ in outcome.failures] == [errno.ENOENT] * len(table)
        ):
            from shardflow._storage.listing import require_bucket

            require_bucket(folder)
        return outcome

    def _compare(self, table: Table, outcome: ScanOutcome, keys: list[str]) -> Iterator[Finding]:
        found = outcome.table
        errors = {row: (number, cause) for row, number, cause in outcome.failures}
        damaged = (
            table.rows_with_field("problem") + found.rows_with_field("problem")
            if self.options.strict
            else []
        )
        columns = [key for key in keys if key not in self._other_digests]
        differing = [row for row, _ in table.compare(found, columns)[2]]
        for name in self._other_digests:
            digests = enumerate(zip(table.column(name), found.column(name), strict=True))
            differing += [row for row, (listed, actual) in digests if listed and listed != actual]
        rows = sorted({*errors, *damaged, *differing})
        pairs = zip(rows, to_records(table.take(rows)), to_records(found.take(rows)), strict=True)
        for row, expected, actual in pairs:
            path = expected.path
            if row not in errors:
                yield from self._compare_record(expected, actual, keys)
            elif errors[row][0] in MISSING_ERRNOS:
                message = f"Missing shard path: {path}{self.base.normalisation_hint(path)}"
                yield Finding(path, "missing", message)
            else:
                cause = errors[row][1]
                message = f"Unreadable shard path: {path} ({cause})"
                yield Finding(path, "unreadable", message, found=cause)

    def _compare_record(
        self, record: ShardRecord, actual: ShardRecord, keys: list[str]
    ) -> Iterator[Finding]:
        path = record.path
        # Someone could plant a link to a private file, so the report says nothing of its target.
        private = self.base.escapes_by_link(path)
        changed, is_older = False, self.manifest.count_version != COUNT_VERSION
        for key in keys:
            expected, found = (
                (each.extra or {}).get(key) if key in self._other_digests else getattr(each, key)
                for each in (record, actual)
            )
            expected = expected.lower() if isinstance(expected, str) else expected
            if expected is None or expected == found:
                continue
            if key == "row_count" and is_older and not changed:
                message = (
                    f"Counted differently now: {path} is unchanged, and had {expected} rows by the "
                    f"rules of another release, but has {'no count' if found is None else found}"
                )
                yield Finding(path, "recount", message, expected, found, fails=False)
                continue
            changed = True
            kind, subject = _MISMATCHES[key]
            shown = "another, behind a link that leaves the base directory" if private else found
            message = f"{subject} mismatch for {path}: expected {expected}, found {shown}"
            yield Finding(path, kind, message, expected, None if private else found)
        # What another release called damage in these very bytes, this one has just judged again.
        is_outdated = is_older and not changed and "row_count" in keys
        problem = None if is_outdated else record.problem
        if record.role != COMPANION or changed:  # the format options may not fit a companion
            problem = problem or (None if private and changed else actual.problem)
        if self.options.strict and problem:
            message = f"Damaged shard: {path}: {problem['kind']}: {problem['detail']}"
            yield Finding(path, "problem", message, found=problem["kind"])

    def _find_extra_files(
        self, listed: Table, objects: "ObjectListing | None"
    ) -> list[Finding] | None:
        """Return a finding for each file that is not listed, or None if no search is possible."""
        searches, filters = decode_selection(self.manifest.selection, below=self.base.prefix)
        if not searches or self.manifest.part or any(self.base.refusal(f) for f, _ in searches):
            return None
        strict = self.options.strict
        findings, tables = [], []
        # Relative folders are walked from the base, and absolute ones as they stand.
        for absolute in (False, True):
            chosen = [
                Search(folder, patterns)
                for folder, patterns in searches
                if os.path.isabs(folder) == absolute
                and (objects or os.path.isdir(locate(self.base.folder or ".", folder)))
            ]
            base = "" if absolute else self.base.folder or ""
            try:
                files, _, unreadable, _ = filters.walk(base, chosen, self.options.scan, objects)
            except (PermissionError, InputError):
                # A store may allow reading, but not listing.
                if objects is None or strict:
                    raise
                return None
            tables.append(files)
            for local, cause in sorted(unreadable):
                path = local.removeprefix(os.path.join(redact_url(base), ""))
                message = f"Unreadable path among the shards: {path} ({cause})"
                findings.append(Finding(path, "unreadable", message, found=cause, fails=strict))

        own_files = (self.manifest._file, self.manifest._seek_path())
        files = Table.concat(tables).sorted_unique().rebased("", self.base.prefix)
        for path in files.take(files.compare(listed, [])[0]).column("path"):
            if not any(_is_same_file(self.base.locate(path), file) for file in own_files):
                findings.append(Finding(path, "extra", f"Extra file: {path}", fails=strict))
        return findings


def _is_same_file(path: str, other: str | None) -> bool:
    if is_url(path):
        return redact_url(path) == redact_url(other or "")
    try:
        return other is not None and os.path.samefile(path, other)
    except OSError:
        return False
