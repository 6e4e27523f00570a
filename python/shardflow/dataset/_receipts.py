"""Receipts show that an output is whole, and what it was made from."""

import functools
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from shardflow.dataset._chunks import Chunks
from shardflow.dataset._task import Reads, current_task
from shardflow.dataset.writers._formats import OutputFormat, write
from shardflow.dataset.writers._output import Written
from shardflow.errors import InputError
from shardflow.storage._stores import Stamp, name_digest, store_for

_FOLDER = ".shardflow"
_SUFFIX = ".receipt"
_VERSION = 1
_LARGEST_MIB = 256


@dataclass(frozen=True)
class Lineage:
    """Digests of where an output came from."""

    # The input, however it has changed. After a shuffle, one of the inputs.
    origin: str
    # The part of it, if a plan has cut it.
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
    written: Written
    reads: Reads

    def save(self) -> None:
        facts = {"lineage": asdict(self.lineage), "written": asdict(self.written)}
        name = os.path.basename(self.path)
        text = json.dumps({"version": _VERSION, "name": name, "reads": self.reads, **facts})
        with store_for(self.path).draft(receipt_path(self.path)) as draft:
            draft.write(text.encode())
            # One that a crash loses only costs its shard again.
            draft.commit(durably=False)

    def reads_are_unchanged(self) -> bool:
        try:
            return self.reads is not None and all(
                store_for(path).stamp(path) == stamp for path, stamp in self.reads.items()
            )
        except OSError:
            return False

    def checked(self) -> "Receipt | None":
        """Return it, brought up to date, if the output still has the bytes that were written."""
        try:
            stamp = store_for(self.path).stamp(self.path)
            if stamp == self.written.stamp:
                return self
            if (
                stamp.size != self.written.stamp.size
                or store_for(self.path).digest(self.path, "sha256") != self.written.sha256
            ):
                return None
        except OSError:
            return None
        return self.moved(self.path, self.lineage, stamp)

    def moved(self, path: str, lineage: Lineage, stamp: Stamp) -> "Receipt":
        receipt = Receipt(path, lineage, replace(self.written, stamp=stamp), self.reads)
        receipt.save()
        return receipt

    def discard(self) -> None:
        """Remove the output too."""
        for path in (self.path, receipt_path(self.path)):
            store_for(path).remove(path)


@dataclass(frozen=True)
class FileSink:
    """Ends a task by writing its shard, and then the receipt."""

    format: OutputFormat
    schema: Any
    # The origins and rows of this job's shards, if other plans' jobs may be writing too.
    share: frozenset[tuple[str, tuple[int, int] | None]]

    def __call__(self, chunks: Chunks, argument: tuple[str, Lineage]) -> Receipt:
        (path, lineage), task = argument, current_task()
        assert task
        task.guard = functools.partial(self.require_free, path, lineage)
        written = write(self.format, chunks, path, self.schema)
        receipt = Receipt(path, lineage, written, task.reads)
        receipt.save()
        return receipt

    def require_free(self, path: str, lineage: Lineage) -> None:
        found = lineage.shared_out and receipt_of(path)
        if not found or found.lineage.shared_out != lineage.shared_out:
            return
        if (found.lineage.origin, found.lineage.rows) not in self.share and found.checked():
            raise InputError(
                f"{path} holds another part of this dataset, written from another plan; "
                "give each plan a folder, or use {stem} if the inputs' names all differ"
            )


def receipt_path(output: str) -> str:
    return os.path.join(os.path.dirname(output), _FOLDER, name_digest(output) + _SUFFIX)


def receipt_of(output: str) -> Receipt | None:
    return _load(receipt_path(output))


def other_receipts(outputs: Iterable[str]) -> list[Receipt]:
    """Return the receipts that lie beside those of these outputs."""
    ours = {receipt_path(output) for output in outputs}
    paths = [
        path
        for folder in sorted({os.path.dirname(path) for path in ours})
        for name in sorted(store_for(folder).names(folder))
        if name.endswith(_SUFFIX) and (path := os.path.join(folder, name)) not in ours
    ]
    found = store_for(min(paths, default="")).each(_load, paths)
    return [receipt for receipt in found if receipt]


def _load(path: str) -> Receipt | None:
    """A receipt that cannot be read shows nothing."""
    try:
        with store_for(path).open(path) as file:
            data = json.loads(b"".join(islice(iter(lambda: file.read(1 << 20), b""), _LARGEST_MIB)))
        output = os.path.join(
            os.path.dirname(os.path.dirname(path)), os.path.basename(data["name"])
        )
        written = Written(**data["written"] | {"stamp": Stamp(*data["written"]["stamp"])})
        is_sound = data["version"] == _VERSION and receipt_path(output) == path
        rows, reads = data["lineage"]["rows"], data["reads"]
        lineage = Lineage(**data["lineage"] | {"rows": rows and tuple(rows)})
        stamps = reads and {name: Stamp(*stamp) for name, stamp in reads.items()}
        return Receipt(output, lineage, written, stamps) if is_sound else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
