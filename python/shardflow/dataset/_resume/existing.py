"""Finds the files that are in a write's way, and decides which of them it may replace or remove.

A file is the job's *own* if a receipt shows that it was written from inputs that the job still
reads. Replacing it then loses nothing. Any other file is *foreign*, and needs `overwrite`.
"""

import contextlib
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from shardflow._rows.writers.registry import files_of
from shardflow._storage.paths import local_name, locate
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow._text import count_noun
from shardflow.dataset._plan.glob import list_matches
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset._plan.output_patterns import pattern_fields, pattern_files
from shardflow.dataset._resume.receipts import (
    Origin,
    Receipt,
    last_receipt,
    matching_receipt,
    receipts_beside,
)
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.manifest import load_manifest
from shardflow_native import Scanner

_REMEDY = "write elsewhere, or pass --overwrite (overwrite=True in Python)"
_MAX_NAMES_LISTED = 10


@dataclass
class ExistingFiles:
    """The files that a write would replace or remove, as they were when the job began."""

    # All of the files, by path.
    stamps: dict[str, Stamp] = field(default_factory=dict)
    # The receipts of those that are exactly as some job wrote them.
    receipts: dict[str, Receipt] = field(default_factory=dict)
    # Those that no output replaces, but that a reader would take for part of the result. An
    # example is shard 7 of an earlier run, if this one writes five shards.
    leftovers: list[str] = field(default_factory=list)
    # Those that need `overwrite`.
    foreign: list[str] = field(default_factory=list)


class OverwritePolicy:
    """Applies the rules above to one write, given its output paths and the job's inputs."""

    def __init__(
        self,
        op: WriteOp,
        paths: list[str],
        origins: Iterable[Origin],
        pattern_digest: str,
        plan_fingerprint: str | None,
    ) -> None:
        self._op, self._paths = op, paths
        self._pattern_digest, self._plan_fingerprint = pattern_digest, plan_fingerprint
        self._store = store_for(min(paths, default=""))
        # The row ranges that the job reads of each input. None stands for the whole input.
        self._rows_read: defaultdict[str, set[tuple[int, int] | None]] = defaultdict(set)
        for name, rows in origins:
            self._rows_read[name].add(rows)
        self._is_own_cache: dict[Origin, bool] = {}

    def find_existing(self, job_outputs: Collection[str]) -> ExistingFiles:
        """`job_outputs` has the canonical path of every file that any write of the job makes."""
        candidates = self._leftover_candidates()
        others = [path for path in candidates if self._store.canonical(path) not in job_outputs]
        existing, paths, ours = ExistingFiles(), [*self._paths, *others], set(self._paths)
        found = self._store.each(_stamp_and_receipt, paths)
        for path, (stamp, receipt) in zip(paths, found, strict=True):
            if stamp is not None and (path in ours or not self._is_for_another_plan(path, receipt)):
                existing.stamps[path] = stamp
                if receipt is not None:
                    existing.receipts[path] = receipt
                if not (self._is_own(receipt) if receipt else self._is_disposable(path, stamp)):
                    existing.foreign.append(path)
        existing.leftovers = [path for path in others if path in existing.stamps]
        return existing

    def require_replaceable(self, existing: ExistingFiles) -> None:
        """Raise unless the write may replace or remove all of these files, and its manifest."""
        leftovers = set(existing.leftovers)
        for path in existing.foreign:
            receipt = existing.receipts.get(path)
            # Even `overwrite` is not enough here, or each worker would destroy the others' output.
            if receipt and self._is_from_same_dataset(receipt) and path not in leftovers:
                raise InputError(
                    f"{redact_url(path)} holds another part of this dataset, written from another "
                    "plan; give each plan a folder, or use {stem} if the inputs' names all differ"
                )
        if self._op.overwrite:
            return
        if existing.foreign:
            path, more = existing.foreign[0], len(existing.foreign) - 1
            cause = "shardflow did not write it, or it has changed since"
            if path in existing.receipts:
                cause = "another job wrote it, or one of its inputs has gone"
            others = f" and {count_noun(more, 'other file')} are" if more else " is"
            raise InputError(f"{redact_url(path)}{others} in the way: {cause}; {_REMEDY}")
        manifest = self._op.manifest
        if manifest is not None and not self._may_replace_manifest(manifest, existing):
            cause = "it is not the manifest of these outputs"
            raise InputError(f"{redact_url(manifest)} is in the way: {cause}; {_REMEDY}")

    def _leftover_candidates(self) -> list[str]:
        """Return the files that a reader of the pattern would take for part of this result."""
        pattern = self._op.pattern
        if isinstance(pattern, str):
            described = filter(None, map(pattern_files, files_of(self._op.format, pattern)))
            return [p for each in described for p in list_matches(each.glob) if each.matches(p)]
        # What a function could give is known only from the receipts.
        return list(
            dict.fromkeys(
                receipt.path
                for receipt in receipts_beside(self._paths)
                if receipt.lineage.pattern == self._pattern_digest
            )
        )

    def _is_for_another_plan(self, path: str, receipt: Receipt | None) -> bool:
        """Return whether a file that fits the pattern is another worker's, and may stay."""
        pattern = self._op.pattern
        is_numbered = isinstance(pattern, str) and "stem" not in pattern_fields(pattern)
        if self._plan_fingerprint is None or is_numbered:
            return False
        # That worker may be replacing the file just now, or may be about to mend it.
        receipt = receipt or last_receipt(path)
        if receipt is None or self._overlaps(receipt) or self._is_own(receipt):
            return False
        source = receipt.lineage.source
        return self._is_from_same_dataset(receipt) or (source is not None and _may_exist(source))

    def _is_own(self, receipt: Receipt) -> bool:
        origin = Origin(receipt.lineage.origin, receipt.lineage.rows)
        if origin not in self._is_own_cache:
            is_own = self._is_read(origin) or all(map(self._is_read, receipt.load_origins()))
            self._is_own_cache[origin] = is_own
        return self._is_own_cache[origin]

    def _is_read(self, origin: Origin) -> bool:
        """Return whether the job reads all of that input, or exactly the same rows of it."""
        return not self._rows_read.get(origin.name, set()).isdisjoint({None, origin.rows})

    def _overlaps(self, receipt: Receipt) -> bool:
        """Return whether the job reads any of the rows that went into that output."""
        theirs = receipt.lineage.rows
        return any(
            not (theirs and ours) or max(theirs[0], ours[0]) < min(theirs[1], ours[1])
            for ours in self._rows_read.get(receipt.lineage.origin, ())
        )

    def _is_disposable(self, path: str, stamp: Stamp) -> bool:
        """Return whether a file is empty, or is the job's own output and damaged but not edited."""
        if not stamp.size:
            return True
        if not ((receipt := last_receipt(path)) and self._is_own(receipt)):
            return False
        if _same_size_and_mtime(receipt.written.stamp, stamp):
            return True  # An edit would have moved the mtime.
        scanner = Scanner(redact_url(path), deep=True)
        with self._store.open(path) as file:
            while data := file.read(1 << 20):
                scanner.update(data)
        result = scanner.finish()
        return result.problem is not None and result.row_count is None

    def _is_from_same_dataset(self, receipt: Receipt) -> bool:
        """Return whether that output and this job both come from workers' plans of one dataset."""
        fingerprint = self._plan_fingerprint
        return fingerprint is not None and receipt.lineage.shared_out == fingerprint

    def _may_replace_manifest(self, path: str, existing: ExistingFiles) -> bool:
        """Return whether the file is absent, or lists nothing but what this write replaces."""
        if not (stamp := stamp_if_present(path)) or not stamp.size:
            return True
        try:
            manifest = load_manifest(path)
        except FormatError:
            return False
        base, canonical = local_name(manifest.root or ""), self._store.canonical
        listed = {canonical(locate(base, name)) for name in manifest._table().column("path")}
        ours = set(map(canonical, [*self._paths, *existing.leftovers]))
        folders = set(map(os.path.dirname, ours))
        # It may also list files in the output folders that have since been removed.
        return all(os.path.dirname(p) in folders and not stamp_if_present(p) for p in listed - ours)


def warn_of_removals(existing: ExistingFiles) -> None:
    """Name the foreign files that `overwrite` has removed, since no output took their place."""
    if removed := sorted(set(existing.leftovers).intersection(existing.foreign)):
        names = ", ".join(map(redact_url, removed[:_MAX_NAMES_LISTED]))
        more = ", ..." if removed[_MAX_NAMES_LISTED:] else ""
        files = count_noun(len(removed), "other file")
        message = f"overwrite removed {files} that fit the output's pattern: {names}{more}"
        warnings.warn(message, ShardflowWarning, stacklevel=2)


def require_as_found(path: str, old_stamp: Stamp | None, provenance: str | None = None) -> None:
    """Raise if a file has appeared or changed since the job began.

    A file with the given provenance is allowed, as another attempt at the same shard wrote it.
    """
    stamp = stamp_if_present(path)
    if stamp is None or (old_stamp and _same_size_and_mtime(old_stamp, stamp)):
        return
    receipt = matching_receipt(path, stamp)
    if receipt is None or receipt.lineage.provenance != provenance:
        raise InputError(
            f"refusing to overwrite {redact_url(path)}: it was written during this job"
        )


def stamp_if_present(path: str) -> Stamp | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return store_for(path).stamp(path)
    return None


def _may_exist(path: str) -> bool:
    try:
        return stamp_if_present(path) is not None
    except OSError:
        return True


def _stamp_and_receipt(path: str) -> tuple[Stamp | None, Receipt | None]:
    stamp = stamp_if_present(path)
    return stamp, stamp and matching_receipt(path, stamp)


def _same_size_and_mtime(first: Stamp, second: Stamp) -> bool:
    return first[:2] == second[:2]
