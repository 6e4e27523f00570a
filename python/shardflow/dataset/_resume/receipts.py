"""Receipts show that an output is whole, and what it was made from."""

import contextlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from shardflow._rows.task import InputStamps
from shardflow._rows.writers.output import WriteResult
from shardflow._storage.paths import name_digest
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp

FOLDER = ".shardflow"
_RECEIPT, _PENDING, _ORIGINS = ".receipt", ".pending", ".inputs"
_VERSION = 1
_LARGEST_MIB = 256


class Origin(NamedTuple):
    """An input, however its content has changed, and the part of it that a plan has cut."""

    name: str
    rows: tuple[int, int] | None = None


@dataclass(frozen=True)
class Lineage:
    """Digests of where an output came from."""

    # The input's name or, for an output of several, that of their list beside the receipts.
    origin: str
    rows: tuple[int, int] | None
    # The input as it was, and every step since.
    provenance: str
    pattern: str
    # The dataset, if the input is one worker's share of it.
    shared_out: str | None


@dataclass(frozen=True)
class Receipt:
    path: str
    lineage: Lineage
    written: WriteResult
    reads: InputStamps

    def announce(self) -> None:
        """Call it before the output gets its name, so that a kill never leaves one unexplained."""
        self._write(_PENDING)

    def save(self) -> None:
        self._write(_RECEIPT)
        with contextlib.suppress(PermissionError):
            store_for(self.path).remove(receipt_path(self.path, _PENDING))

    def _write(self, suffix: str) -> None:
        facts = {"lineage": asdict(self.lineage), "written": asdict(self.written)}
        name = os.path.basename(self.path)
        data = {"version": _VERSION, "name": name, "reads": self.reads, **facts}
        _save_json(receipt_path(self.path, suffix), data)

    def reads_are_unchanged(self) -> bool:
        try:
            return self.reads is not None and all(
                store_for(path).lasting_stamp(path) == stamp for path, stamp in self.reads.items()
            )
        except OSError:
            return False

    def stamped(self, stamp: Stamp) -> "Receipt":
        return replace(self, written=replace(self.written, stamp=stamp))

    def origins(self) -> list[Origin]:
        listed = _load_json(_origins_path(self.path, self.lineage.origin))
        if not isinstance(listed, list):
            return [Origin(self.lineage.origin, self.lineage.rows)]
        return [Origin(name, rows and tuple(rows)) for name, rows in listed]


def receipt_path(output: str, suffix: str = _RECEIPT) -> str:
    return os.path.join(os.path.dirname(output), FOLDER, name_digest(output) + suffix)


def receipt_for(output: str, stamp: Stamp) -> Receipt | None:
    """Return the receipt of the bytes that the file has now, if there is one."""
    store = store_for(output)
    for suffix in (_RECEIPT, _PENDING):
        receipt = _load(receipt_path(output, suffix))
        if receipt is None or receipt.written.stamp.size != stamp.size:
            continue
        if receipt.written.stamp == stamp:
            return receipt
        if receipt.written.sha256 == store.digest(output, "sha256"):
            (receipt := receipt.stamped(stamp)).save()
            return receipt
    return None


def last_receipt(output: str) -> Receipt | None:
    """Return the receipt of what was last written there, whatever the file holds now."""
    return _load(receipt_path(output))


def receipts_beside(outputs: Iterable[str]) -> list[Receipt]:
    """Return those of other files in these outputs' folders, whether or not they still hold."""
    ours = {receipt_path(output, suffix) for output in outputs for suffix in (_RECEIPT, _PENDING)}
    paths = [
        path
        for folder in sorted({os.path.dirname(path) for path in ours})
        for name in sorted(store_for(folder).names(folder))
        if name.endswith((_RECEIPT, _PENDING)) and (path := os.path.join(folder, name)) not in ours
    ]
    found = store_for(min(paths, default="")).each(_load, paths)
    return [receipt for receipt in found if receipt]


def remove_output(output: str) -> None:
    for path in (output, receipt_path(output), receipt_path(output, _PENDING)):
        store_for(path).remove(path)


def save_origins(outputs: Iterable[str], name: str, origins: Collection[Origin]) -> None:
    """List the inputs once for each folder. In every receipt, they would take inputs x outputs."""
    for path in {_origins_path(output, name) for output in outputs}:
        _save_json(path, list(origins))


def _origins_path(output: str, name: str) -> str:
    return os.path.join(os.path.dirname(output), FOLDER, name_digest(name) + _ORIGINS)


def _save_json(path: str, data: object) -> None:
    with store_for(path).open_atomic(path) as draft:
        draft.write(json.dumps(data).encode())
        # If a power cut loses it, the output is taken for another's, which is safe.
        draft.commit(durably=False)


def _load_json(path: str) -> Any:
    """Return None if it is missing or damaged."""
    try:
        with store_for(path).open(path) as file:
            return json.loads(b"".join(islice(iter(lambda: file.read(1 << 20), b""), _LARGEST_MIB)))
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None


def _load(path: str) -> Receipt | None:
    data, (stem, suffix) = _load_json(path), os.path.splitext(path)
    try:
        output = os.path.join(
            os.path.dirname(os.path.dirname(stem)), os.path.basename(data["name"])
        )
        written = WriteResult(**data["written"] | {"stamp": Stamp(*data["written"]["stamp"])})
        is_sound = data["version"] == _VERSION and receipt_path(output, suffix) == path
        rows, reads = data["lineage"]["rows"], data["reads"]
        lineage = Lineage(**data["lineage"] | {"rows": rows and tuple(rows)})
        stamps = reads and {name: Stamp(*stamp) for name, stamp in reads.items()}
        return Receipt(output, lineage, written, stamps) if is_sound else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
