"""Writes each shard to a file, and skips those that an earlier run has finished.

If a step might still read a file that an output replaces, the output is *staged*: it is written to
a hidden folder, and moved into place only when every shard has been written.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from shardflow._native import format_from_suffix
from shardflow._rows.column_types import serialize_schema
from shardflow._rows.writers.options import TableOptions
from shardflow._rows.writers.registry import (
    TABLE_FORMATS,
    files_of,
    require_fitting_name,
)
from shardflow._storage.documents import prepare_output
from shardflow._storage.registry import lasting_folder, store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.dataset._plan.inputs import InputShard, open_input
from shardflow.dataset._plan.ops import LoadFileOp, WriteOp
from shardflow.dataset._plan.output_patterns import fill_pattern
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.existing import (
    ExistingFiles,
    OverwritePolicy,
    require_as_found,
    stamp_if_present,
    warn_of_removals,
)
from shardflow.dataset._resume.receipts import (
    RECEIPT_FOLDER,
    Lineage,
    Origin,
    Receipt,
    matching_receipt,
    reads_are_unchanged,
    receipt_path,
    remove_output,
    save_origins,
)
from shardflow.dataset._run.execution import Execution, StageWork
from shardflow.dataset._run.file_sink import FileSink, ShardOutput, read_output
from shardflow.dataset._run.join_stages import MergeJoinStage
from shardflow.dataset._run.kept_spills import KeptSpills
from shardflow.dataset._run.output_manifest import build_output_manifest
from shardflow.dataset._run.shared_folders import MarkerFiles, marker_files
from shardflow.dataset._run.shuffle_stages import AllToAllStage
from shardflow.dataset._run.stages import SourceStage, Stage
from shardflow.dataset._run.steps import Opener, Program
from shardflow.dataset._run.task_runner import TaskArguments
from shardflow.errors import ShardflowWarning
from shardflow.manifest.files import with_file, write_manifest
from shardflow.models import ShardManifest

SHARDS_SKIPPED_COUNTER = "shardflow/shards_skipped"


class WriteStage(Stage):
    """The stage after a write. It has its parent write the files, and its items are their paths."""

    def __init__(
        self, op: WriteOp, parent: Stage, duplicate_of: "WriteStage | None" = None
    ) -> None:
        """`duplicate_of` is the same write on the other side of a join, which writes for both."""
        super().__init__(repr(op), parent.num_shards, [parent])
        self.op, self.duplicate_of, self._parent = op, duplicate_of, parent
        # The stages whose rows come here without passing through another write.
        self._feeders = list(_feeders(parent))
        parent.ends_in_arrow = op.format in (*TABLE_FORMATS, "tokens")
        for stage in self._feeders:
            stage.keeps_types = op.format in TABLE_FORMATS
        folders = [parent.folder(index) for index in range(parent.num_shards)]
        self.paths = fill_pattern(op.pattern, folders, parent.stem)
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

    def opener(self) -> Opener:
        return open_input

    def opener_arguments(self, execution: Execution) -> Sequence[Any]:
        return [InputShard(each.path, is_file=True) for each in self._write_once(execution)]

    def input_provenances(self, execution: Execution) -> list[str]:
        return [digest(each.path, each.written.sha256) for each in self._write_once(execution)]

    def origin(self, execution: Execution, index: int) -> Origin | None:
        return self._parent.origin(execution, index)

    def source(self, index: int) -> InputShard | None:
        return InputShard(self.paths[index], is_file=True)

    def collect(self, execution: Execution) -> list[Any]:
        if self.steps:
            return super().collect(execution)
        return [receipt.path for receipt in self._write_once(execution)]

    def find_existing(self, execution: Execution, job_outputs: Collection[str]) -> OverwritePolicy:
        """Fill in `existing`, before any task runs. Return the policy that is to judge it."""
        origins, pattern = self._all_origins(execution), self._pattern_digest(execution)
        policy = OverwritePolicy(
            self.op, self._files(*self.paths), origins, pattern, self._plan_fingerprint
        )
        self.existing = policy.find_existing(job_outputs)
        return policy

    def _write_once(self, execution: Execution) -> list[Receipt]:
        """Write the outputs and their manifest on the first call. Return each shard's receipt."""
        if self.duplicate_of:
            return self.duplicate_of._write_once(execution)
        if self._receipts is None:
            with self._keeping_spills(execution):
                self._receipts = self._write(execution)
            fingerprints = filter(None, (source.listing.fingerprint for source in self._sources))
            self.manifest = build_output_manifest(
                self._receipts, list(fingerprints), is_from_plan=self._plan_fingerprint is not None
            )
            if self.op.manifest is not None:
                write_manifest(self.manifest, self.op.manifest)
                with_file(self.manifest, self.op.manifest)
        return self._receipts

    @contextlib.contextmanager
    def _keeping_spills(self, execution: Execution) -> Iterator[None]:
        """If the block fails, keep the spill files on the way here for the job's next run."""
        may_spill = any(isinstance(each, AllToAllStage | MergeJoinStage) for each in self._feeders)
        if not (may_spill and self.op.skip_existing):
            yield
            return
        name = digest(list(map(self._store.canonical, self.paths)))[:32]
        with lasting_folder(execution.spill_dir, name) as folder:
            for number, stage in enumerate(self._feeders):
                stage.keeps_spills_in = KeptSpills(folder, number)
            yield

    def _write(self, execution: Execution) -> list[Receipt]:
        op, lineages = self.op, self._lineages(execution)
        if op.manifest is not None:
            prepare_output(op.manifest)

        # Find out which shards need no task.
        receipts = self._find_finished(lineages) if op.skip_existing else {}
        shuffle = ""
        if len(receipts) < self.num_shards or len({r.shuffle for r in receipts.values()}) > 1:
            self._prepare_folders(execution, lineages)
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
        with self._cleaning_up([output.path for output in unfinished.values()]):
            receipts |= self._run_tasks(execution, to_write, shuffle)
            execution.require_columns_found(receipt.sightings for receipt in receipts.values())
            receipts |= self._unify(execution, [receipts[n] for n in range(self.num_shards)])

        # Every input has been read, so the old files can go.
        staged = [(n, receipt) for n, receipt in receipts.items() if receipt.path != self.paths[n]]
        receipts |= self._store.each(lambda pair: self._move_into_place(*pair), staged)
        self._store.each(self._remove_leftover, self.existing.leftovers)
        execution.finish_write(self.existing.stamps)

        warn_of_removals(self.existing)
        if op.skip_existing and (reason := execution.why_not_resumable):
            message = f"skip_existing cannot skip anything in this job: {reason}"
            warnings.warn(message, ShardflowWarning, stacklevel=2)
        return [receipts[index] for index in range(self.num_shards)]

    def _files(self, *paths: str) -> list[str]:
        return [each for path in paths for each in files_of(self.op.format, path)]

    def _find_finished(self, lineages: list[Lineage]) -> dict[int, Receipt]:
        """Return the receipts of the shards that are up to date at their final paths."""

        def valid_receipt(index: int) -> Receipt | None:
            receipt, *beside = map(self.existing.receipts.get, self._files(self.paths[index]))
            if receipt is None or receipt.lineage.provenance != lineages[index].provenance:
                return None
            expected = receipt.written.index
            if expected and not (beside[0] and beside[0].written.sha256 == expected.sha256):
                return None
            return receipt if reads_are_unchanged(receipt.reads) else None

        receipts = self._store.each(valid_receipt, range(self.num_shards))
        return {index: receipt for index, receipt in enumerate(receipts) if receipt}

    def _shard_output(self, index: int, lineage: Lineage) -> ShardOutput:
        path = self.paths[index]
        if not any(each in self._paths_to_stage for each in self._files(path)):
            return ShardOutput(
                path, lineage, tuple(map(self.existing.stamps.get, self._files(path)))
            )
        path = os.path.join(os.path.dirname(path), RECEIPT_FOLDER, "staged", os.path.basename(path))
        return ShardOutput(path, lineage, tuple(map(stamp_if_present, self._files(path))))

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

    def _prepare_folders(self, execution: Execution, lineages: list[Lineage]) -> None:
        if is_url(self.paths[0]):
            prepare_output(self.paths[0])
        if mixed := [n for n in range(self.num_shards) if self.origin(execution, n) is None]:
            paths = [self.paths[index] for index in mixed]
            save_origins(paths, lineages[mixed[0]].origin, self._all_origins(execution))

    def _reuse_other_names(
        self, outputs: dict[int, ShardOutput], shuffle: str
    ) -> dict[int, Receipt]:
        """Find shards that are finished but staged, or that a new input has renumbered."""
        if self.op.format == "tokens":  # Its two files could not be replaced as one.
            return {}
        by_provenance = {each.lineage.provenance: each for each in self.existing.receipts.values()}
        reused: dict[int, Receipt] = {}
        # Both are keyed by the path that is to be copied to.
        copy_sources: dict[str, str] = {}
        copy_receipts: dict[str, tuple[int, Receipt]] = {}
        for index, (path, lineage, (old_stamp,)) in outputs.items():
            is_staged = path != self.paths[index]
            receipt = matching_receipt(path, old_stamp) if old_stamp and is_staged else None
            if receipt is None or receipt.lineage.provenance != lineage.provenance:
                receipt = by_provenance.get(lineage.provenance)
            if (
                receipt is None
                or receipt.shuffle != shuffle
                or not reads_are_unchanged(receipt.reads)
            ):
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

    @contextlib.contextmanager
    def _cleaning_up(self, written_paths: list[str]) -> Iterator[None]:
        paths, final_paths = self._files(*written_paths), self._files(*self.paths)
        try:
            yield
        except BaseException:
            # Staged outputs are kept only if the next run will be able to use them.
            if not self.op.skip_existing:
                self._store.each(remove_output, set(paths) - set(final_paths))
            raise
        finally:
            self._store.remove_stale_temp_files([*final_paths, *paths, *map(receipt_path, paths)])

    def _run_tasks(
        self, execution: Execution, outputs: dict[int, ShardOutput], shuffle: str
    ) -> dict[int, Receipt]:
        options = self.op.options
        if isinstance(options, TableOptions) and options.schema is None:
            options = replace(options, is_provisional=self.num_shards > 1)
        with _markers(execution, outputs.values()) as markers:
            sink = FileSink(self.op.format, options, markers, shuffle)
            return self._parent.run_shards(execution, "write", sink.write, outputs)

    def _unify(self, execution: Execution, receipts: list[Receipt]) -> dict[int, Receipt]:
        """Give all the tables one schema, by rewriting those that have another."""
        tables = [receipt.written.table for receipt in receipts if receipt.written.table]
        schemas = {text for table in tables for text in (table.needed_schema, table.schema)}
        if len(schemas) <= 1 and not any(table.unstorable for table in tables):
            return {}
        from shardflow._rows.writers.unify import unify_schemas

        def label(index: int) -> str:
            return redact_url(self._parent.label(index) or self.paths[index])

        schema, differing = unify_schemas(tables, [r.written.count for r in receipts], label)
        tasks = [TaskArguments(n, receipts[n].path, receipts[n]) for n in differing]
        work = StageWork(Program(read_output), self.num_shards, label)
        with _markers(execution, (receipts[index] for index in differing)) as markers:
            sink = FileSink(self.op.format, TableOptions(schema=schema), markers)
            return execution.run("unify", work, sink.rewrite, tasks)

    def _move_into_place(self, index: int, staged: Receipt) -> tuple[int, Receipt]:
        targets, sources = self._files(self.paths[index]), self._files(staged.path)
        for path in targets:
            require_as_found(path, self.existing.stamps.get(path), staged.lineage.provenance)
        for path in targets[1:]:  # An old index must never lie beside new tokens.
            self._store.remove(path)
        moved = []
        results = filter(None, [staged.written, staged.written.index])
        for source, path, written in zip(sources, targets, results, strict=True):
            receipt = replace(staged, path=path, written=written)
            receipt.save_pending()
            moved.append(receipt.with_stamp(self._store.move(source, path)))
            moved[-1].save()
            remove_output(source)
        return index, moved[0]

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
        options = op.options
        if isinstance(options, TableOptions) and options.schema is not None:
            options = replace(options, schema=serialize_schema(options.schema))
        encoding = digest(op.format, options)
        for index, provenance in enumerate(self._parent.provenances(execution)):
            name, rows = self.origin(execution, index) or combined_origin()
            provenance = digest(provenance, encoding, tuple(format_from_suffix(self.paths[index])))
            source = self._parent.source(index)
            path = redact_url(source.path) if source and source.is_file and source.path else None
            path = path if path is None or is_url(path) else os.path.abspath(path)
            lineages.append(Lineage(name, rows, provenance, pattern, self._plan_fingerprint, path))
        return lineages


def _feeders(stage: Stage) -> Iterator[Stage]:
    if not isinstance(stage, WriteStage):
        for parent in stage.parents:
            yield from _feeders(parent)
    yield stage


def _markers(
    execution: Execution, outputs: Iterable[ShardOutput | Receipt]
) -> contextlib.AbstractContextManager[MarkerFiles]:
    return marker_files([] if execution.executor.shares_files else [each.path for each in outputs])
