"""From inputs to a manifest: find, scan, record."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from shardflow._text import counted
from shardflow.errors import MissingInputError, UnreadableError
from shardflow.index import _vortex
from shardflow.index._finding import NO_MATCH, NO_SUCH_INPUT, Filters, Inputs, Reasons, find_files
from shardflow.index._roots import absolute, folder_namer
from shardflow.models import ShardManifest, ShardRecord
from shardflow.storage import stored_name
from shardflow_native import ScanResult, scan

# Up to this many files, permissions are checked before hours go into hashing the others.
_PRECHECKED_FILES = 20_000


@dataclass(kw_only=True)
class Indexer:
    """One run. `build_manifest` documents the options."""

    inputs: Inputs
    warn: Callable[[str], object]
    root: str | None = None
    filters: Filters = field(default_factory=Filters)
    rows: bool = True
    deep: bool = False
    header: bool = True
    metadata: Mapping[str, Any] = field(default_factory=dict)
    skip_unreadable: bool = False
    allow_empty: bool = False
    threads: int | None = None
    io: Literal["auto", "mmap", "read"] = "auto"
    io_depth: int | None = None

    def __post_init__(self) -> None:
        self._root = None if self.root is None else absolute(self.root)
        self._name_folder = folder_namer(self._root)
        self._schema_ids: dict[_vortex.Schema, str] = {}
        self._notes: defaultdict[str, list[str]] = defaultdict(list)

    def find(self) -> list[str]:
        """Return the files to scan. Fails early if it is already clear that some cannot be."""
        for folder in self.inputs.anchors():
            self._name_folder(folder)
        found = find_files(self.inputs, self.filters, self.threads, self.io_depth)
        for path, reason in sorted(set(found.skipped)):
            self.warn(f"skipped {path}: {reason}")

        unreadable = found.unreadable
        if self.allow_empty:
            unreadable = [failure for failure in unreadable if failure[1] != NO_MATCH]
            for pattern, _ in sorted(set(found.unreadable) - set(unreadable)):
                self.warn(f"{pattern}: {NO_MATCH}")
        named = (path for path in found.files if not path.isascii())
        unreadable += [
            (path, "the name is not UTF-8; rename it") for path in named if not _is_utf8(path)
        ]
        if not self.skip_unreadable and (unreadable or len(found.files) <= _PRECHECKED_FILES):
            unreadable += filter(None, map(_failure_to_open, found.files))
        self._give_up_on(unreadable)
        return sorted(found.files.difference(path for path, _ in unreadable))

    def scan(
        self,
        files: list[str],
        progress: Callable[[int, int], object] | None = None,
        outputs: Sequence[os.stat_result] = (),
    ) -> ShardManifest:
        """Read the files. Those that are among `outputs`, under any name, get no record."""
        results = scan(
            files,
            rows=self.rows,
            deep=self.deep,
            header=self.header,
            threads=self.threads,
            io=self.io,
            io_depth=self.io_depth,
            progress=progress,
        )
        self._give_up_on([(r.path, r.error.strerror or "") for r in results if r.error])
        sizes = {output.st_size for output in outputs}
        kept = (
            result
            for result in results
            if not result.error
            and not (result.size_bytes in sizes and _is_among(result.path, outputs))
        )
        # Inputs that are spelled differently may lead to one stored path.
        by_path = {record.path: record for record in map(self._record, kept)}
        records = [by_path[path] for path in sorted(by_path)]
        self._report(records)
        return ShardManifest(
            records,
            root=self._root and stored_name(self._root),
            selection=self._selection(),
            schemas={
                schema_id: [{"name": name, "type": kind} for name, kind in schema]
                for schema, schema_id in self._schema_ids.items()
            },
        )

    def _give_up_on(self, failures: Reasons) -> None:
        failures = sorted(set(failures))
        if failures and not self.skip_unreadable:
            missing = any(cause in (NO_MATCH, NO_SUCH_INPUT) for _, cause in failures)
            raise (MissingInputError if missing else UnreadableError)(failures)
        for path, cause in failures:
            self.warn(f"skipped {path}: {cause}")

    def _record(self, result: ScanResult) -> ShardRecord:
        folder, slash, name = result.path.rpartition("/")
        folder = self._name_folder(folder or slash)
        assert result.size_bytes is not None
        assert result.sha256
        assert result.media_type
        record = ShardRecord(
            f"{folder.rstrip('/')}/{stored_name(name)}" if folder else stored_name(name),
            result.size_bytes,
            result.sha256,
            result.row_count,
            result.media_type,
            dict(self.metadata),
            compression=result.compression,
            problem=result.problem,
            schema_id=self._schema_id(result.schema),
        )
        note = result.note
        sound = record.problem is None or record.problem["kind"] == "wrong-extension"
        if record.media_type == _vortex.MEDIA_TYPE and self.rows and sound:
            note = _vortex.why_uncounted(record)
            if note is None:
                record, schema = _vortex.count(record, result.path)
                record = replace(record, schema_id=self._schema_id(schema))
        if note:
            self._notes[note].append(record.path)
        return record

    def _schema_id(self, schema: _vortex.Schema | None) -> str | None:
        if schema is None:
            return None
        if schema not in self._schema_ids:
            self._schema_ids[schema] = hashlib.sha256(json.dumps(schema).encode()).hexdigest()[:16]
        return self._schema_ids[schema]

    def _report(self, records: list[ShardRecord]) -> None:
        for message in filter(None, map(describe_problem, records)):
            self.warn(message)
        for note, paths in self._notes.items():
            others = f" and {counted(len(paths) - 5, 'other')}" if len(paths) > 5 else ""
            self.warn(f"{', '.join(paths[:5])}{others}: {note}")

    def _selection(self) -> dict[str, Any]:
        """Describe what a later run would have to look through, and how rows were counted."""
        walked = {(self._name_folder(f) or ".", tuple(p)) for f, p in self.inputs.walked()}
        inputs = [
            {
                "folder": folder,
                **({"patterns": list(map(stored_name, patterns))} if patterns else {}),
            }
            for folder, patterns in sorted(walked)
        ]
        switched_off = {"rows": not self.rows, "header": not self.header}
        return {
            **({"inputs": inputs} if inputs else {}),
            **self.filters.to_dict(),
            **{option: False for option, off in switched_off.items() if off},
            **({"deep": True} if self.deep else {}),
        }


def describe_problem(record: ShardRecord) -> str | None:
    problem = record.problem
    return f"{record.path}: {problem['kind']}: {problem['detail']}" if problem else None


def _is_utf8(path: str) -> bool:
    try:
        os.fsencode(path).decode()
    except UnicodeError:
        return False
    return True


def _failure_to_open(path: str) -> tuple[str, str] | None:
    # `access` is cheap, but only `open` has the last word, and the cause.
    if not os.access(path, os.R_OK):
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            return path, error.strerror or ""
    return None


def _is_among(path: str, files: Sequence[os.stat_result]) -> bool:
    return any(os.path.samestat(os.stat(path), file) for file in files)
