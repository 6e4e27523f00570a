"""Finds the files that are in a write's way, and decides which of them it may replace or remove.

A file is the job's own if a receipt shows that it was written from inputs that the job still reads.
Replacing it then loses nothing. Any other needs `overwrite`.
"""

import contextlib
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from shardflow._storage.paths import local_name, locate
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow._text import count_noun
from shardflow.dataset._plan.glob import resolve_glob
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset._plan.output_patterns import fields_of, numbered_files
from shardflow.dataset._plan.sources import GlobSource
from shardflow.dataset._resume.receipts import (
    Origin,
    Receipt,
    last_receipt,
    receipt_for,
    receipts_beside,
)
from shardflow.errors import FormatError, InputError, ShardflowWarning
from shardflow.manifest import load_manifest
from shardflow_native import Scanner

_REMEDY = "write elsewhere, or pass --overwrite (overwrite=True in Python)"


@dataclass
class Existing:
    """The files at a write's paths, and the leftovers that would mix with its outputs."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    receipts: dict[str, Receipt] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)


class Survey:
    def __init__(
        self,
        op: WriteOp,
        paths: list[str],
        origins: Iterable[Origin],
        pattern: str,
        shared_out: str | None,
    ) -> None:
        """`pattern` and `shared_out` are as in `Lineage`."""
        self._op, self._paths, self._pattern, self._shared_out = op, paths, pattern, shared_out
        self._store = store_for(min(paths, default=""))
        self._rows: defaultdict[str, set[tuple[int, int] | None]] = defaultdict(set)
        for name, rows in origins:
            self._rows[name].add(rows)
        self._verdicts: dict[tuple[str, object], bool] = {}

    def find(self, job_outputs: Collection[str]) -> Existing:
        """`job_outputs` are the canonical paths of all that the job writes."""
        others = [path for path in self._others() if self._store.canonical(path) not in job_outputs]
        existing, paths = Existing(), [*self._paths, *others]
        for path, (stamp, receipt) in zip(paths, self._store.each(_look, paths), strict=True):
            if stamp is not None:
                existing.stamps[path] = stamp
                if receipt is not None:
                    existing.receipts[path] = receipt
                if not (self._is_own(receipt) if receipt else self._is_worthless(path, stamp)):
                    existing.foreign.append(path)
        existing.leftovers = [path for path in others if path in existing.stamps]
        return existing

    def require_clear(self, existing: Existing) -> None:
        leftovers = set(existing.leftovers)
        for path in existing.foreign:
            receipt = existing.receipts.get(path)
            # With `overwrite`, the workers of one plan would each destroy the others' work.
            if receipt and self._is_partners(receipt) and path not in leftovers:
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
        if manifest is not None and not self._lists_only(manifest, existing):
            cause = "it is not the manifest of these outputs"
            raise InputError(f"{redact_url(manifest)} is in the way: {cause}; {_REMEDY}")

    def _others(self) -> list[str]:
        """Return the files that a reader of the pattern would take for part of this result."""
        if not self._paths:
            return []
        if isinstance(self._op.pattern, str) and (numbered := numbered_files(self._op.pattern)):
            found = resolve_glob(GlobSource(numbered.glob, empty_glob_ok=True))
            return [entry.path for entry in found if numbered.fits(entry.path)]
        # Names by stem let several jobs share a folder, so only what doubles our rows is amiss.
        beside = (r for r in receipts_beside(self._paths) if r.lineage.pattern == self._pattern)
        return list({r.path: None for r in beside if self._overlaps(r) or self._is_own(r)})

    def _is_own(self, receipt: Receipt) -> bool:
        def is_read(origin: Origin) -> bool:
            return not self._rows.get(origin.name, set()).isdisjoint({None, origin.rows})

        key = (receipt.lineage.origin, receipt.lineage.rows)
        if key not in self._verdicts:
            self._verdicts[key] = is_read(Origin(*key)) or all(map(is_read, receipt.origins()))
        return self._verdicts[key]

    def _is_worthless(self, path: str, stamp: Stamp) -> bool:
        """Return whether it is empty, or an output of ours that was damaged, not edited."""
        if not stamp.size:
            return True
        if not ((receipt := last_receipt(path)) and self._is_own(receipt)):
            return False
        if receipt.written.stamp[:2] == stamp[:2]:
            return True
        scanner = Scanner(redact_url(path), deep=True)
        with self._store.open(path) as file:
            while piece := file.read(1 << 20):
                scanner.update(piece)
        found = scanner.finish()
        return found.problem is not None and found.row_count is None

    def _overlaps(self, receipt: Receipt) -> bool:
        theirs = receipt.lineage.rows
        return any(
            not (theirs and ours) or max(theirs[0], ours[0]) < min(theirs[1], ours[1])
            for ours in self._rows.get(receipt.lineage.origin, ())
        )

    def _is_partners(self, receipt: Receipt) -> bool:
        return self._shared_out is not None and receipt.lineage.shared_out == self._shared_out

    def _lists_only(self, path: str, existing: Existing) -> bool:
        """Return whether the file is absent, or describes nothing but what this write replaces."""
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
        return all(os.path.dirname(p) in folders and not stamp_if_present(p) for p in listed - ours)


def warn_of_doubles(op: WriteOp, written: list[Receipt]) -> None:
    """An input that was renamed leaves its old output by another stem, and so its rows twice."""
    if isinstance(op.pattern, str) and "stem" not in fields_of(op.pattern):
        return
    contents = {(r.lineage.pattern, r.written.sha256) for r in written if r.written.count}
    for other in receipts_beside(receipt.path for receipt in written):
        if (other.lineage.pattern, other.written.sha256) in contents and _look(other.path)[1]:
            message = f"{other.path}, of an earlier run, has the same rows as an output; remove it"
            warnings.warn(message, ShardflowWarning, stacklevel=2)


def require_as_found(path: str, found: Stamp | None, provenance: str | None = None) -> None:
    """Refuse a file that has come since the survey, unless another attempt at the shard made it."""
    if (stamp := stamp_if_present(path)) is None or (found and found[:2] == stamp[:2]):
        return
    receipt = receipt_for(path, stamp)
    if receipt is None or receipt.lineage.provenance != provenance:
        raise InputError(
            f"refusing to overwrite {redact_url(path)}: it was written during this job"
        )


def stamp_if_present(path: str) -> Stamp | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return store_for(path).stamp(path)
    return None


def _look(path: str) -> tuple[Stamp | None, Receipt | None]:
    stamp = stamp_if_present(path)
    return stamp, stamp and receipt_for(path, stamp)
