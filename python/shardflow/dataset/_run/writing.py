"""The stage whose items are the paths that the stage before has written."""

import functools
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardflow._native import format_from_suffix
from shardflow._rows.chunks import Chunks
from shardflow._rows.task import current_task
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
from shardflow.dataset._plan.inputs import Input, open_input
from shardflow.dataset._plan.ops import LoadFileOp, WriteOp
from shardflow.dataset._plan.output_patterns import output_paths, stem_of
from shardflow.dataset._resume.digest import digest
from shardflow.dataset._resume.existing import (
    Existing,
    Survey,
    require_as_found,
    stamp_if_present,
    warn_of_doubles,
)
from shardflow.dataset._resume.receipts import (
    FOLDER,
    Lineage,
    Origin,
    Receipt,
    receipt_for,
    receipt_path,
    remove_output,
    save_origins,
)
from shardflow.dataset._run.output_manifest import output_manifest
from shardflow.dataset._run.run import Run
from shardflow.dataset._run.shared_folders import witnessed
from shardflow.dataset._run.stages import SourceStage, Stage
from shardflow.errors import ShardflowWarning
from shardflow.manifest import save_manifest
from shardflow.manifest.files import with_file
from shardflow.models import ShardManifest

SKIPPED = "shardflow/shards_skipped"


class Destination(NamedTuple):
    path: str
    lineage: Lineage
    # Of the file that was there when the job began.
    found: Stamp | None


@dataclass(frozen=True)
class FileSink:
    """Ends a task by writing its shard, and then the receipt."""

    format: OutputFormat
    schema: Any

    def __call__(self, chunks: Chunks, destination: Destination) -> Receipt:
        (path, lineage, found), task = destination, current_task()
        assert task

        def announce(written: WriteResult) -> None:
            require_as_found(path, found, lineage.provenance)
            Receipt(path, lineage, written, task.reads).announce()

        task.before_commit[path] = announce
        receipt = Receipt(path, lineage, write(self.format, chunks, path, self.schema), task.reads)
        receipt.save()
        return receipt


class WrittenStage(Stage):
    def __init__(self, op: WriteOp, before: Stage, twin: "WrittenStage | None" = None) -> None:
        """`twin` is the same write on the other side of a join, which does it for both."""
        super().__init__(repr(op), before.total, open_input, [before])
        self.op, self.twin = op, twin
        before.ends_in_arrow = op.format in TABLE_FORMATS
        self.paths = output_paths(op.pattern, before.total, before.stem)
        for path in self.paths:
            require_fitting_name(op.format, path)
        self.manifest: ShardManifest | None = None
        self.existing = Existing()
        self._store = store_for(min(self.paths, default=""))
        self._sources = [stage for stage in self.lineage() if isinstance(stage, SourceStage)]
        self._shared_out = next((s.fingerprint for s in self._sources if s.is_plan), None)
        self._receipts: list[Receipt] | None = None

    def arguments(self, run: Run) -> Sequence[Any]:
        return [Input(receipt.path, is_file=True) for receipt in self.written(run)]

    def first_provenances(self, run: Run) -> list[str]:
        return [digest(receipt.path, receipt.written.sha256) for receipt in self.written(run)]

    def origin(self, run: Run, index: int) -> Origin | None:
        return self.before[0].origin(run, index)

    def label(self, index: int) -> str | None:
        return self.paths[index]

    def stem(self, index: int) -> str | None:
        return stem_of(self.paths[index])

    def results(self, run: Run) -> list[Any]:
        return super().results(run) if self.steps else [each.path for each in self.written(run)]

    def survey(self, run: Run, job_outputs: Collection[str]) -> Survey:
        """Find what is in the way. Call it before any of the job's work."""
        survey = Survey(
            self.op, self.paths, self._origins(run), self._pattern(run), self._shared_out
        )
        self.existing = survey.find(job_outputs)
        return survey

    def written(self, run: Run) -> list[Receipt]:
        if self.twin:
            return self.twin.written(run)
        if self._receipts is None:
            self._receipts = self._write(run)
            fingerprints = [source.fingerprint for source in self._sources if source.fingerprint]
            self.manifest = output_manifest(
                self._receipts, fingerprints, is_share=self._shared_out is not None
            )
            if self.op.manifest is not None:
                save_manifest(self.manifest, self.op.manifest)
                with_file(self.manifest, self.op.manifest)
        return self._receipts

    def _write(self, run: Run) -> list[Receipt]:
        op, existing, lineages = self.op, self.existing, self._lineages(run)
        if op.manifest is not None:
            prepare_output(op.manifest)
        receipts = self._finished(lineages) if op.skip_existing else {}
        to_do = {
            n: self._destination(n, lineages[n]) for n in range(self.total) if n not in receipts
        }
        if to_do:
            self._prepare(run, to_do)
            receipts |= self._reuse(to_do) if op.skip_existing else {}
        if receipts:
            run.counters[SKIPPED] += len(receipts)
        to_write = {index: each for index, each in to_do.items() if index not in receipts}
        paths = [each.path for each in to_write.values()]
        try:
            with witnessed(FileSink(op.format, op.schema), paths, run.executor) as sink:
                receipts |= self.before[0].run(run, "write", sink, to_write)
        except BaseException:
            if not op.skip_existing:
                self._store.each(remove_output, set(paths) - set(self.paths))
            raise
        finally:
            self._store.remove_stale_temp_files([*self.paths, *paths, *map(receipt_path, paths)])

        staged = [(n, receipt) for n, receipt in receipts.items() if receipt.path != self.paths[n]]
        receipts |= self._store.each(lambda pair: self._publish(*pair), staged)
        self._store.each(self._remove, existing.leftovers)
        run.has_written(existing.stamps)
        if self._shared_out is None and to_do:
            warn_of_doubles(op, list(receipts.values()))
        if op.skip_existing and run.doubt:
            message = f"skip_existing cannot skip anything in this job: {run.doubt}"
            warnings.warn(message, ShardflowWarning, stacklevel=2)
        return [receipts[index] for index in range(self.total)]

    def _prepare(self, run: Run, to_do: dict[int, Destination]) -> None:
        if is_url(self.paths[0]):
            prepare_output(self.paths[0])
        if self.origin(run, 0) is None:
            save_origins(self.paths, next(iter(to_do.values())).lineage.origin, self._origins(run))

    def _finished(self, lineages: list[Lineage]) -> dict[int, Receipt]:
        def fitting(index: int) -> Receipt | None:
            receipt = self.existing.receipts.get(self.paths[index])
            fits = receipt and receipt.lineage.provenance == lineages[index].provenance
            return receipt if receipt and fits and receipt.reads_are_unchanged() else None

        return {n: r for n, r in enumerate(self._store.each(fitting, range(self.total))) if r}

    def _destination(self, index: int, lineage: Lineage) -> Destination:
        """A step may yet choose the old file as an input, so it stays until all is written."""
        path = self.paths[index]
        if path in self._at_risk:
            path = os.path.join(os.path.dirname(path), FOLDER, "staged", os.path.basename(path))
            return Destination(path, lineage, stamp_if_present(path))
        return Destination(path, lineage, self.existing.stamps.get(path))

    @functools.cached_property
    def _at_risk(self) -> Collection[str]:
        if all(source.has_all_inputs for source in self._sources):
            return ()
        for stage in self.before[0].lineage():
            loaders = [n for n, step in enumerate(stage.steps) if isinstance(step, LoadFileOp)]
            if loaders != ([0] if isinstance(stage, SourceStage | WrittenStage) else []):
                return self.existing.stamps
        # Only a function that calls a reader by itself could, and our own files can be made again.
        return set(self.existing.foreign)

    def _reuse(self, to_do: dict[int, Destination]) -> dict[int, Receipt]:
        """Find finished shards under other names: staged, or renumbered by a new input."""
        earlier = {r.lineage.provenance: r for r in self.existing.receipts.values()}
        done, copies, sources = {}, {}, {}
        for index, (path, lineage, found) in to_do.items():
            staged = receipt_for(path, found) if found and path != self.paths[index] else None
            fits = staged and staged.lineage.provenance == lineage.provenance
            receipt = staged if fits else earlier.get(lineage.provenance)
            if receipt is None or not receipt.reads_are_unchanged():
                continue
            if receipt.path == path:
                done[index] = receipt
            elif not is_url(path):
                require_as_found(path, found)
                copies[path] = index, replace(receipt, path=path, lineage=lineage)
                sources[path] = receipt.path
                copies[path][1].announce()
        for path in self._store.link_all(sources):
            index, receipt = copies[path]
            done[index] = receipt.stamped(self._store.stamp(path))
            done[index].save()
        return done

    def _publish(self, index: int, staged: Receipt) -> tuple[int, Receipt]:
        receipt = replace(staged, path=self.paths[index])
        require_as_found(
            receipt.path, self.existing.stamps[receipt.path], staged.lineage.provenance
        )
        receipt.announce()
        receipt = receipt.stamped(self._store.move(staged.path, receipt.path))
        receipt.save()
        remove_output(staged.path)
        return index, receipt

    def _remove(self, leftover: str) -> None:
        require_as_found(leftover, self.existing.stamps[leftover])
        remove_output(leftover)

    def _origins(self, run: Run) -> list[Origin]:
        return list(dict.fromkeys(origin for each in self._sources for origin in each.origins(run)))

    def _pattern(self, run: Run) -> str:
        pattern = self.op.pattern
        return run.digest(os.path.basename(pattern) if isinstance(pattern, str) else pattern)

    def _lineages(self, run: Run) -> list[Lineage]:
        op, pattern, lineages = self.op, self._pattern(run), []
        form = digest(op.format, None if op.schema is None else op.schema.serialize().to_pybytes())
        all_inputs = functools.cache(lambda: Origin(digest(list(map(tuple, self._origins(run))))))
        for index, provenance in enumerate(self.before[0].provenances(run)):
            name, rows = self.origin(run, index) or all_inputs()
            provenance = digest(provenance, form, tuple(format_from_suffix(self.paths[index])))
            lineages.append(Lineage(name, rows, provenance, pattern, self._shared_out))
        return lineages
