"""The stage whose items are the paths that the stage before has written."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardflow._shards._reading import name_schema
from shardflow.dataset._digest import digest
from shardflow.dataset._inputs import Input, open_input
from shardflow.dataset._names import output_paths, stem_of
from shardflow.dataset._ops import WriteOp
from shardflow.dataset._receipts import FileSink, Lineage, Receipt, receipt_path
from shardflow.dataset._resuming import Resumption
from shardflow.dataset._running import Run
from shardflow.dataset._sharing import witnessed
from shardflow.dataset._stages import Identity, SourceStage, Stage
from shardflow.dataset.writers._formats import TABLES, require_fitting_name
from shardflow.errors import ShardflowWarning
from shardflow.index._roots import default_root, folder_namer
from shardflow.manifest import save_manifest
from shardflow.models import ShardManifest, ShardRecord
from shardflow.storage import prepare_output, stored_name
from shardflow.storage._stores import store_for
from shardflow.storage._urls import is_url
from shardflow_native._native import _claim

SKIPPED = "shardflow/shards_skipped"


class WrittenStage(Stage):
    def __init__(self, op: WriteOp, before: Stage, twin: "WrittenStage | None" = None) -> None:
        """`twin` is the same write on the other side of a join, which does it for both."""
        super().__init__(repr(op), before.total, open_input, [before])
        self.op, self.twin = op, twin
        before.ends_in_arrow = op.format in TABLES
        self.paths = output_paths(op.pattern, before.total, before.stem)
        for path in self.paths:
            require_fitting_name(op.format, path)
        self.manifest: ShardManifest | None = None
        self._receipts: list[Receipt] | None = None

    def arguments(self, run: Run) -> Sequence[Any]:
        return [Input(receipt.path, is_file=True) for receipt in self.written(run)]

    def first_identities(self, run: Run) -> list[Identity]:
        return [
            Identity(r.lineage.origin, r.lineage.rows, digest(r.path, r.written.sha256))
            for r in self.written(run)
        ]

    def label(self, index: int) -> str | None:
        return self.paths[index]

    def stem(self, index: int) -> str | None:
        return stem_of(self.paths[index])

    def results(self, run: Run) -> list[Any]:
        return super().results(run) if self.steps else [each.path for each in self.written(run)]

    def written(self, run: Run) -> list[Receipt]:
        if self.twin:
            return self.twin.written(run)
        if self._receipts is None:
            self._receipts = self._write(run)
            self.manifest = self._describe(self._receipts)
            if self.op.manifest is not None:
                save_manifest(self.manifest, self.op.manifest)
        return self._receipts

    def _write(self, run: Run) -> list[Receipt]:
        op, before = self.op, self.before[0]
        if op.manifest is not None:
            prepare_output(op.manifest)
        lineages, inputs = self._lineages(run), defaultdict(list)
        for source in self._sources():
            for origin, rows, _ in source.first_identities(run):
                inputs[origin].append(rows)
        share = [(origin, rows) for origin, parts in inputs.items() for rows in parts]
        is_shared_out = any(lineage.shared_out for lineage in lineages)
        sink = FileSink(op.format, op.schema, frozenset(share if is_shared_out else ()))
        store = store_for(min(self.paths, default=""))
        store.each(lambda pair: sink.require_free(*pair), zip(self.paths, lineages, strict=True))

        resumption = Resumption(op, self.paths, lineages, inputs)
        receipts = resumption.finished() if op.skip_existing else {}
        if receipts:
            run.counters[SKIPPED] += len(receipts)
        to_do = {n: (self.paths[n], lineages[n]) for n in range(self.total) if n not in receipts}
        if to_do and is_url(self.paths[0]):
            prepare_output(self.paths[0])
        try:
            with witnessed(sink, [self.paths[n] for n in to_do], run.executor) as checked:
                receipts |= before.run(run, "write", checked, to_do)
        finally:
            store.sweep([*self.paths, *map(receipt_path, self.paths)])
        run.has_written(self.paths)
        resumption.clear_superseded(receipts.values())
        if op.skip_existing and run.doubt:
            message = f"skip_existing cannot skip anything in this job: {run.doubt}"
            warnings.warn(message, ShardflowWarning, stacklevel=2)
        return [receipts[index] for index in range(self.total)]

    def _sources(self) -> list[SourceStage]:
        return [stage for stage in self.lineage() if isinstance(stage, SourceStage)]

    def _lineages(self, run: Run) -> list[Lineage]:
        op, identities = self.op, self.before[0].identities(run)
        name = os.path.basename(op.pattern) if isinstance(op.pattern, str) else op.pattern
        pattern = run.digest(name)
        form = digest(op.format, None if op.schema is None else op.schema.serialize().to_pybytes())
        shared_out = next((s.fingerprint for s in self._sources() if s.is_plan), None)
        return [
            Lineage(origin, rows, digest(provenance, form, _claim(path)), pattern, shared_out)
            for path, (origin, rows, provenance) in zip(self.paths, identities, strict=True)
        ]

    def _describe(self, receipts: list[Receipt]) -> ShardManifest:
        """Return the records that `index` would give for these files."""
        root = default_root({os.path.dirname(path) for path in self.paths})
        manifest, name_folder = (
            ShardManifest([], root=root and stored_name(root)),
            folder_namer(root),
        )
        for receipt in receipts:
            folder, name = os.path.split(
                receipt.path if root or is_url(receipt.path) else os.path.normpath(receipt.path)
            )
            facts = receipt.written
            record = ShardRecord(
                os.path.join(name_folder(folder), stored_name(name)),
                facts.stamp.size,
                facts.sha256,
                facts.row_count,
                facts.media_type,
                compression=facts.compression,
                problem=facts.problem,
                schema_id=None
                if facts.schema is None
                else name_schema(facts.schema, manifest.schemas),
            )
            manifest.records.append(record)
        manifest.records.sort(key=lambda record: record.path)
        if known := [source.fingerprint for source in self._sources() if source.fingerprint]:
            manifest.extra["input_fingerprints"] = list(dict.fromkeys(known))
        return manifest
