"""Writes each shard to a file, and skips those that an earlier run has finished.

If a step might still read a file that an output replaces, the output is *staged*: it is written to
a hidden folder, and moved into place only when every shard has been written.
"""

import functools
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardflow._native import format_from_suffix
from shardflow._rows.chunks import Chunks
from shardflow._rows.writers.output import WriteResult
from shardflow._rows.writers.registry import (
    TABLE_FORMATS,
    OutputFormat,
    require_fitting_name,
    write,
)
from shardflow._storage.documents import prepare_output
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import is_url
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.ops import LoadFileOp, WriteOp
from shardflow.dataset._plan.output_patterns import fill_pattern, stem_of
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.existing import (
    ExistingFiles,
    OverwritePolicy,
    require_as_found,
    stamp_if_present,
    warn_of_duplicates,
    warn_of_removals,
)
from shardflow.dataset._resume.receipts import (
    RECEIPT_FOLDER,
    Lineage,
    Origin,
    Receipt,
    matching_receipt,
    receipt_path,
    remove_output,
    save_origins,
)
from shardflow.dataset._run.execution import Execution
from shardflow.dataset._run.output_manifest import build_output_manifest
from shardflow.dataset._run.shared_folders import MarkerFiles, marker_files, require_shared_output
from shardflow.dataset._run.stages import SourceStage, Stage
from shardflow.dataset._run.task import running_task
from shardflow.errors import ShardflowWarning
from shardflow.manifest.files import with_file, write_manifest
from shardflow.models import ShardManifest

SHARDS_SKIPPED_COUNTER = "shardflow/shards_skipped"


class _ShardOutput(NamedTuple):
    """The file that one task is to write."""

    # The final path, or the staging path if the output is staged.
    path: str
    lineage: Lineage
    # The stamp of the file that was at the path when the job began, if there was one.
    old_stamp: Stamp | None


@dataclass(frozen=True)
class _FileSink:
    """Ends a task by writing its shard and the shard's receipt."""

    format: OutputFormat
    schema: Any
    markers: MarkerFiles
    shuffle: str

    def __call__(self, chunks: Chunks, output: _ShardOutput) -> Receipt:
        path, lineage, task = output.path, output.lineage, running_task()
        require_shared_output(path, self.markers)

        def before_commit(written: WriteResult) -> None:
            require_as_found(path, output.old_stamp, lineage.provenance)
            Receipt(path, lineage, written, task.reads, self.shuffle).save_pending()

        task.before_commit[path] = before_commit
        written = write(self.format, chunks, path, self.schema)
        receipt = Receipt(path, lineage, written, task.reads, self.shuffle)
        receipt.save()
        return receipt


class WriteStage(Stage):
    """The stage after a write. It has its parent write the files, and its items are their paths."""

    def __init__(
        self, op: WriteOp, parent: Stage, duplicate_of: "WriteStage | None" = None
    ) -> None:
        """`duplicate_of` is the same write on the other side of a join, which writes for both."""
        super().__init__(repr(op), parent.num_shards, open_input, [parent])
        self.op, self.duplicate_of, self._parent = op, duplicate_of, parent
        parent.ends_in_arrow = op.format in TABLE_FORMATS
        self.paths = fill_pattern(op.pattern, parent.num_shards, parent.stem)
        for path in self.paths:
            require_fitting_name(op.format, path)
        self.existing = ExistingFiles()
        # The manifest of the outputs, once they are written.
        self.manifest: ShardManifest | None = None
        self._receipts: list[Receipt] | None = None
        self._store = store_for(min(self.paths, default=""))
        self._sources = [stage for stage in self.walk() if isinstance(stage, SourceStage)]
        listings = (source.listing for source in self._sources)
        self._plan_fingerprint = next((each.fingerprint for each in listings if each.is_plan), None)

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return [InputShard(each.path, is_file=True) for each in self._write_once(execution)]

    def input_provenances(self, execution: Execution) -> list[str]:
        return [digest(each.path, each.written.sha256) for each in self._write_once(execution)]

    def origin(self, execution: Execution, index: int) -> Origin | None:
        return self._parent.origin(execution, index)

    def label(self, index: int) -> str | None:
        return self.paths[index]

    def stem(self, index: int) -> str | None:
        return stem_of(self.paths[index])

    def collect(self, execution: Execution) -> list[Any]:
        if self.steps:
            return super().collect(execution)
        return [receipt.path for receipt in self._write_once(execution)]

    def find_existing(self, execution: Execution, job_outputs: Collection[str]) -> OverwritePolicy:
        """Fill in `existing`, before any task runs. Return the policy that is to judge it."""
        origins, pattern = self._all_origins(execution), self._pattern_digest(execution)
        policy = OverwritePolicy(self.op, self.paths, origins, pattern, self._plan_fingerprint)
        self.existing = policy.find_existing(job_outputs)
        return policy

    def _write_once(self, execution: Execution) -> list[Receipt]:
        """Write the outputs and their manifest on the first call. Return each shard's receipt."""
        if self.duplicate_of:
            return self.duplicate_of._write_once(execution)
        if self._receipts is None:
            self._receipts = self._write(execution)
            fingerprints = filter(None, (source.listing.fingerprint for source in self._sources))
            self.manifest = build_output_manifest(
                self._receipts, list(fingerprints), is_from_plan=self._plan_fingerprint is not None
            )
            if self.op.manifest is not None:
                write_manifest(self.manifest, self.op.manifest)
                with_file(self.manifest, self.op.manifest)
        return self._receipts

    def _write(self, execution: Execution) -> list[Receipt]:
        op, lineages = self.op, self._lineages(execution)
        if op.manifest is not None:
            prepare_output(op.manifest)

        # Find out which shards need no task.
        receipts = self._find_finished(lineages) if op.skip_existing else {}
        shuffle = ""
        if len(receipts) < self.num_shards or len({r.shuffle for r in receipts.values()}) > 1:
            self._prepare_folders(execution, lineages[0])
            # Beside the outputs of a shuffle that came out otherwise, new ones would lose some
            # items and repeat others.
            shuffle = self._parent.shuffle_digest(execution)
            receipts = {n: receipt for n, receipt in receipts.items() if receipt.shuffle == shuffle}
        unfinished = {
            index: self._shard_output(index, lineage)
            for index, lineage in enumerate(lineages)
            if index not in receipts
        }
        if unfinished and op.skip_existing:
            receipts |= self._reuse_other_names(unfinished, shuffle)
        if receipts:
            execution.counters[SHARDS_SKIPPED_COUNTER] += len(receipts)

        to_write = {index: output for index, output in unfinished.items() if index not in receipts}
        receipts |= self._run_tasks(execution, to_write, shuffle)

        # Every input has been read, so the old files can go.
        staged = [(n, receipt) for n, receipt in receipts.items() if receipt.path != self.paths[n]]
        receipts |= self._store.each(lambda pair: self._move_into_place(*pair), staged)
        self._store.each(self._remove_leftover, self.existing.leftovers)
        execution.finish_write(self.existing.stamps)

        warn_of_removals(self.existing)
        if self._plan_fingerprint is None and unfinished:
            warn_of_duplicates(op, list(receipts.values()))
        if op.skip_existing and (reason := execution.why_not_resumable):
            message = f"skip_existing cannot skip anything in this job: {reason}"
            warnings.warn(message, ShardflowWarning, stacklevel=2)
        return [receipts[index] for index in range(self.num_shards)]

    def _find_finished(self, lineages: list[Lineage]) -> dict[int, Receipt]:
        """Return the receipts of the shards that are up to date at their final paths."""

        def valid_receipt(index: int) -> Receipt | None:
            receipt = self.existing.receipts.get(self.paths[index])
            if receipt is None or receipt.lineage.provenance != lineages[index].provenance:
                return None
            return receipt if receipt.reads_are_unchanged() else None

        receipts = self._store.each(valid_receipt, range(self.num_shards))
        return {index: receipt for index, receipt in enumerate(receipts) if receipt}

    def _shard_output(self, index: int, lineage: Lineage) -> _ShardOutput:
        path = self.paths[index]
        if path not in self._paths_to_stage:
            return _ShardOutput(path, lineage, self.existing.stamps.get(path))
        folder, name = os.path.dirname(path), os.path.basename(path)
        staging_path = os.path.join(folder, RECEIPT_FOLDER, "staged", name)
        return _ShardOutput(staging_path, lineage, stamp_if_present(staging_path))

    @functools.cached_property
    def _paths_to_stage(self) -> Collection[str]:
        """The existing files that must stay until the end, as a step might choose to read them."""
        if all(source.lists_all_inputs for source in self._sources):
            return ()
        for stage in self._parent.walk():
            # The paths that are read are known only if they go straight into a loader.
            loaders = [n for n, step in enumerate(stage.steps) if isinstance(step, LoadFileOp)]
            if loaders != ([0] if isinstance(stage, SourceStage | WriteStage) else []):
                return self.existing.stamps
        # A user's function could still call a reader itself. The job's own files can be made again,
        # so only the others are protected from that.
        return set(self.existing.foreign)

    def _prepare_folders(self, execution: Execution, lineage: Lineage) -> None:
        if is_url(self.paths[0]):
            prepare_output(self.paths[0])
        if self.origin(execution, 0) is None:
            save_origins(self.paths, lineage.origin, self._all_origins(execution))

    def _reuse_other_names(
        self, outputs: dict[int, _ShardOutput], shuffle: str
    ) -> dict[int, Receipt]:
        """Find shards that are finished but staged, or that a new input has renumbered."""
        by_provenance = {each.lineage.provenance: each for each in self.existing.receipts.values()}
        reused: dict[int, Receipt] = {}
        # Both are keyed by the path that is to be copied to.
        copy_sources: dict[str, str] = {}
        copy_receipts: dict[str, tuple[int, Receipt]] = {}
        for index, (path, lineage, old_stamp) in outputs.items():
            is_staged = path != self.paths[index]
            receipt = matching_receipt(path, old_stamp) if old_stamp and is_staged else None
            if receipt is None or receipt.lineage.provenance != lineage.provenance:
                receipt = by_provenance.get(lineage.provenance)
            if receipt is None or receipt.shuffle != shuffle or not receipt.reads_are_unchanged():
                continue
            if receipt.path == path:
                reused[index] = receipt
            elif not is_url(path):
                require_as_found(path, old_stamp)
                copy = replace(receipt, path=path, lineage=lineage)
                copy.save_pending()
                copy_sources[path], copy_receipts[path] = receipt.path, (index, copy)
        for path in self._store.link_all(copy_sources):
            index, receipt = copy_receipts[path]
            reused[index] = receipt.with_stamp(self._store.stamp(path))
            reused[index].save()
        return reused

    def _run_tasks(
        self, execution: Execution, outputs: dict[int, _ShardOutput], shuffle: str
    ) -> dict[int, Receipt]:
        paths = [output.path for output in outputs.values()]
        try:
            with marker_files([] if execution.executor.shares_files else paths) as markers:
                sink = _FileSink(self.op.format, self.op.schema, markers, shuffle)
                return self._parent.run_shards(execution, "write", sink, outputs)
        except BaseException:
            # Staged outputs are kept only if the next run will be able to use them.
            if not self.op.skip_existing:
                self._store.each(remove_output, set(paths) - set(self.paths))
            raise
        finally:
            self._store.remove_stale_temp_files([*self.paths, *paths, *map(receipt_path, paths)])

    def _move_into_place(self, index: int, staged: Receipt) -> tuple[int, Receipt]:
        path = self.paths[index]
        require_as_found(path, self.existing.stamps[path], staged.lineage.provenance)
        receipt = replace(staged, path=path)
        receipt.save_pending()
        receipt = receipt.with_stamp(self._store.move(staged.path, path))
        receipt.save()
        remove_output(staged.path)
        return index, receipt

    def _remove_leftover(self, path: str) -> None:
        require_as_found(path, self.existing.stamps[path])
        remove_output(path)

    def _all_origins(self, execution: Execution) -> list[Origin]:
        origins = (origin for source in self._sources for origin in source.origins(execution))
        return list(dict.fromkeys(origins))

    def _pattern_digest(self, execution: Execution) -> str:
        pattern = self.op.pattern
        return execution.digest(os.path.basename(pattern) if isinstance(pattern, str) else pattern)

    def _lineages(self, execution: Execution) -> list[Lineage]:
        """Return what each shard's receipt must say if the shard is up to date."""

        @functools.cache
        def combined_origin() -> Origin:
            return Origin(digest(list(map(tuple, self._all_origins(execution)))))

        op, pattern, lineages = self.op, self._pattern_digest(execution), []
        schema = None if op.schema is None else op.schema.serialize().to_pybytes()
        encoding = digest(op.format, schema)
        for index, provenance in enumerate(self._parent.provenances(execution)):
            name, rows = self.origin(execution, index) or combined_origin()
            provenance = digest(provenance, encoding, tuple(format_from_suffix(self.paths[index])))
            lineages.append(Lineage(name, rows, provenance, pattern, self._plan_fingerprint))
        return lineages
