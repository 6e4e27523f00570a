"""The stage whose items are the paths that the stage before has written."""

import os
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
from shardflow.dataset._stages import Identity, SourceStage, Stage
from shardflow.dataset.writers._formats import TABLES, require_fitting_name
from shardflow.index._roots import default_root, folder_namer
from shardflow.manifest import save_manifest
from shardflow.models import ShardManifest, ShardRecord
from shardflow.storage import prepare_output, stored_name
from shardflow.storage._stores import store_for
from shardflow_native._native import _claim

SKIPPED = "shardflow/shards_skipped"


class WrittenStage(Stage):
    def __init__(self, op: WriteOp, before: Stage) -> None:
        super().__init__(repr(op), before.total, open_input, [before])
        self.op = op
        before.ends_in_arrow = op.format in TABLES
        self.paths = output_paths(op.pattern, before.total, before.stem)
        for path in self.paths:
            require_fitting_name(op.format, path)
        self.manifest: ShardManifest | None = None
        self._receipts: list[Receipt] | None = None

    def arguments(self, run: Run) -> Sequence[Any]:
        return [Input(receipt.path, is_file=True) for receipt in self.written(run)]

    def first_identities(self, run: Run) -> list[Identity]:
        return [(r.lineage.origin, digest(r.path, r.written.sha256)) for r in self.written(run)]

    def label(self, index: int) -> str | None:
        return self.paths[index]

    def stem(self, index: int) -> str | None:
        return stem_of(self.paths[index])

    def results(self, run: Run) -> list[Any]:
        return super().results(run) if self.steps else [each.path for each in self.written(run)]

    def written(self, run: Run) -> list[Receipt]:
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
        pattern = digest(
            os.path.basename(op.pattern) if isinstance(op.pattern, str) else op.pattern
        )
        form = digest(op.format, None if op.schema is None else op.schema.serialize().to_pybytes())
        lineages = [
            Lineage(origin, digest(provenance, form, _claim(path)), pattern)
            for path, (origin, provenance) in zip(self.paths, before.identities(run), strict=True)
        ]
        resumption = Resumption(op, self.paths, lineages)
        receipts = resumption.finished() if op.skip_existing else {}
        if receipts:
            run.counters[SKIPPED] += len(receipts)
        to_do = {n: (self.paths[n], lineages[n]) for n in range(self.total) if n not in receipts}
        try:
            receipts |= before.run(run, "write", FileSink(op.format, op.schema), to_do)
        finally:
            if self.paths:
                store_for(self.paths[0]).sweep([*self.paths, *map(receipt_path, self.paths)])
        resumption.clear_superseded()
        return [receipts[index] for index in range(self.total)]

    def _describe(self, receipts: list[Receipt]) -> ShardManifest:
        """Return the records that `index` would give for these files."""
        root = default_root({os.path.dirname(path) for path in self.paths})
        manifest, name_folder = (
            ShardManifest([], root=root and stored_name(root)),
            folder_namer(root),
        )
        for receipt in receipts:
            folder, name = os.path.split(
                os.path.normpath(receipt.path) if root is None else receipt.path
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
        known = [
            s.fingerprint for s in self.lineage() if isinstance(s, SourceStage) and s.fingerprint
        ]
        if known:
            manifest.extra["input_fingerprints"] = list(dict.fromkeys(known))
        return manifest
