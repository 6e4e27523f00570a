"""Saves and loads receipts, which show that an output is complete and what it was made from.

They are kept in a hidden folder beside the outputs. A receipt is saved as *pending* before its
output is committed, and as final afterwards, so that a kill never leaves an output without one.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from shardflow._rows.task import InputStamps
from shardflow._rows.writers.output import TableFacts, WriteResult
from shardflow._storage.paths import name_digest
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp

RECEIPT_FOLDER = ".shardflow"
_FINAL_SUFFIX, _PENDING_SUFFIX, _ORIGINS_SUFFIX = ".receipt", ".pending", ".inputs"
_RECEIPT_SUFFIXES = (_FINAL_SUFFIX, _PENDING_SUFFIX)
_VERSION = 1
# Bounds the memory that a damaged or foreign file in the folder can take.
_MAX_JSON_MIB = 256


class Origin(NamedTuple):
    """Identifies an input, however its content may have changed."""

    # A digest of the input's canonical path, or of the item if it is no file.
    name: str
    # The start and stop, if a worker's plan has only some of the input's rows.
    rows: tuple[int, int] | None = None


@dataclass(frozen=True)
class Lineage:
    """Where an output came from. The names of the fields are keys in stored receipts."""

    # The name of its input's `Origin`. If it has several inputs, the name of their saved list.
    origin: str
    rows: tuple[int, int] | None
    provenance: str
    # A digest of the output pattern, without its folder.
    pattern: str
    # The fingerprint of the whole dataset, if the input was one worker's plan of it.
    shared_out: str | None
    # The path of its input, if it has just one and that is a file.
    source: str | None = None


@dataclass(frozen=True)
class Receipt:
    # The path of the output, not of the receipt.
    path: str
    lineage: Lineage
    written: WriteResult
    reads: InputStamps
    # Outputs that came through a shuffle belong together only if this digest of it is the same.
    shuffle: str
    # Which of the columns that the steps name its rows had. See `_run/column_watch.py`.
    sightings: dict[str, list[str] | None]

    def save_pending(self) -> None:
        self._write(_PENDING_SUFFIX)

    def save(self) -> None:
        self._write(_FINAL_SUFFIX)
        # A store may allow writing but not deleting. A pending receipt that stays does no harm.
        with contextlib.suppress(PermissionError):
            store_for(self.path).remove(receipt_path(self.path, _PENDING_SUFFIX))

    def _write(self, suffix: str) -> None:
        data = {
            "version": _VERSION,
            "name": os.path.basename(self.path),
            "reads": self.reads,
            "shuffle": self.shuffle,
            "sightings": self.sightings,
            "lineage": asdict(self.lineage),
            "written": asdict(self.written),
        }
        _save_json(receipt_path(self.path, suffix), data)

    def with_stamp(self, stamp: Stamp) -> "Receipt":
        return replace(self, written=replace(self.written, stamp=stamp))

    def load_origins(self) -> list[Origin]:
        """Return all the inputs that the output was made from."""
        listed = _load_json(_origins_path(self.path, self.lineage.origin))
        if not isinstance(listed, list):
            return [Origin(self.lineage.origin, self.lineage.rows)]
        return [Origin(name, rows and tuple(rows)) for name, rows in listed]


def reads_are_unchanged(reads: InputStamps) -> bool:
    """Return whether the files that steps chose to read are all known, and as they were."""
    try:
        return reads is not None and all(
            store_for(path).lasting_stamp(path) == stamp for path, stamp in reads.items()
        )
    except OSError:
        return False


def receipt_path(output: str, suffix: str = _FINAL_SUFFIX) -> str:
    return os.path.join(os.path.dirname(output), RECEIPT_FOLDER, name_digest(output) + suffix)


def matching_receipt(output: str, stamp: Stamp) -> Receipt | None:
    """Return the receipt for the bytes that the file has now, if there is one."""
    store = store_for(output)
    for suffix in _RECEIPT_SUFFIXES:
        receipt = _load_receipt(receipt_path(output, suffix))
        if receipt is None or receipt.written.stamp.size != stamp.size:
            continue
        if receipt.written.stamp == stamp:
            return receipt
        if receipt.written.sha256 == store.digest(output, "sha256"):
            # Saving the new stamp spares the next run from hashing the file.
            receipt = receipt.with_stamp(stamp)
            receipt.save()
            return receipt
    return None


def last_receipt(output: str) -> Receipt | None:
    """Return the receipt for what was last written to a path, whatever the file holds now."""
    return _load_receipt(receipt_path(output))


def receipts_beside(outputs: Iterable[str]) -> list[Receipt]:
    """Return the receipts of the other files in these outputs' folders, without checking them."""
    ours = {receipt_path(output, suffix) for output in outputs for suffix in _RECEIPT_SUFFIXES}
    paths = [
        path
        for folder in sorted({os.path.dirname(path) for path in ours})
        for name in sorted(store_for(folder).names(folder))
        if name.endswith(_RECEIPT_SUFFIXES) and (path := os.path.join(folder, name)) not in ours
    ]
    receipts = store_for(min(paths, default="")).each(_load_receipt, paths)
    return [receipt for receipt in receipts if receipt]


def remove_output(output: str) -> None:
    """Remove an output and its receipts."""
    for path in (output, receipt_path(output), receipt_path(output, _PENDING_SUFFIX)):
        store_for(path).remove(path)


def save_origins(outputs: Iterable[str], name: str, origins: Collection[Origin]) -> None:
    """Save the list of a job's inputs in each output folder, for the receipts to refer to by name.

    With the list in every receipt, their size would grow with the inputs times the outputs.
    """
    for path in {_origins_path(output, name) for output in outputs}:
        _save_json(path, list(origins))


def _origins_path(output: str, name: str) -> str:
    return os.path.join(
        os.path.dirname(output), RECEIPT_FOLDER, name_digest(name) + _ORIGINS_SUFFIX
    )


def _save_json(path: str, data: object) -> None:
    with store_for(path).open_atomic(path) as file:
        file.write(json.dumps(data).encode())
        # There is no need to sync. If a power cut loses this, the output counts as someone else's
        # file, which is the safe mistake.
        file.commit(durably=False)


def _load_json(path: str) -> Any:
    """Return None if the file is missing or damaged."""
    try:
        with store_for(path).open(path) as file:
            mebibytes = iter(lambda: file.read(1 << 20), b"")
            return json.loads(b"".join(islice(mebibytes, _MAX_JSON_MIB)))
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None


def _load_receipt(path: str) -> Receipt | None:
    """Return None if it is missing, damaged, of another version, or filed under a wrong name."""
    data, (stem, suffix) = _load_json(path), os.path.splitext(path)
    try:
        output_folder = os.path.dirname(os.path.dirname(stem))
        output = os.path.join(output_folder, os.path.basename(data["name"]))
        if data["version"] != _VERSION or receipt_path(output, suffix) != path:
            return None
        written = _parse_result(data["written"])
        rows, reads = data["lineage"]["rows"], data["reads"]
        lineage = Lineage(**data["lineage"] | {"rows": rows and tuple(rows)})
        stamps = reads and {name: Stamp(*stamp) for name, stamp in reads.items()}
        sightings = dict(data.get("sightings", {}))
        return Receipt(output, lineage, written, stamps, str(data.get("shuffle")), sightings)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _parse_result(data: dict[str, Any]) -> WriteResult:
    table, index = data.get("table"), data.get("index")
    nested: dict[str, Any] = {
        "table": table and TableFacts(**table),
        "index": index and _parse_result(index),
    }
    nested["stamp"] = Stamp(*data["stamp"])
    return WriteResult(**data | nested)
