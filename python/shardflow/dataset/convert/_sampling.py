"""Converts the start of a few files of each kind, to learn what the whole will come to."""

import itertools
import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shardflow._rows.chunks import Chunk, Rows, is_batch
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.writers.registry import write
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset.convert._row_offsets import Landmarks
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardRecord

_SAMPLED_FILES = 3


class Sampler:
    def __init__(self, op: WriteOp, columns: Sequence[str] | None) -> None:
        self._op, self._columns = op, None if columns is None else list(columns)
        # The columns that have been met, and the keys of their schemas' metadata.
        self.seen: set[str] = set()
        self.metadata: set[bytes] = set()

    def output_bytes(self, records: list[ShardRecord]) -> list[float]:
        kinds = defaultdict(list)
        for record in records:
            kinds[record.media_type, record.compression, record.schema_id].append(record)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShardflowWarning)  # indexing has given them
            ratios = {kind: self._ratio(alike) for kind, alike in kinds.items()}
            if self._columns and not self.seen:
                self._search(records)
        return [r.size_bytes * ratios[r.media_type, r.compression, r.schema_id] for r in records]

    def _ratio(self, records: list[ShardRecord]) -> float:
        read = written = 0.0
        for record in sorted(records, key=lambda record: -record.size_bytes)[:_SAMPLED_FILES]:
            start = Landmarks(record).start()
            spec = InputFileSpec(record.path, columns=self._columns, row_end=start.rows)
            sample = self._loaded(spec)
            if (first := next(sample, None)) is not None:
                written += self._size(itertools.chain([first], sample), record.path)
            elif record.schema_id is None:
                # The columns may come later, and the size of whole records is then the best guess.
                written += start.size
            read += start.size
        return max(written, 1) / read

    def _size(self, sample: Iterable[Rows], source: str) -> int:
        chunks = (Chunk(rows, source) for rows in sample)
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, os.path.basename(str(self._op.pattern)))
            try:
                return write(self._op.format, chunks, path, None).stamp.size
            except InputError as error:
                cause = str(error).removeprefix(f"{path}: ").removeprefix(f"{source}: ")
                raise InputError(f"{source}: {cause}") from None

    def _search(self, records: list[ShardRecord]) -> None:
        """Read on until one of the columns turns up. A schema holds for all of its file."""
        for record in (record for record in records if record.schema_id is None):
            for _ in self._loaded(InputFileSpec(record.path, columns=self._columns)):
                return

    def _loaded(self, spec: InputFileSpec) -> Iterator[Rows]:
        """Pass over runs of rows that have none of the columns."""
        for loaded in Loader().load(spec):
            try:
                rows: Rows = loaded if is_batch(loaded) else list(loaded)
            except InputError as error:
                raise InputError(f"{spec.path}: {error}") from None
            self.seen.update(names := _names(rows))
            if is_batch(rows):
                self.metadata.update(rows.schema.metadata or ())
            if names or self._columns is None:
                yield rows


def _names(rows: Rows) -> set[str]:
    if is_batch(rows):
        return set(rows.schema.names)
    return {name for row in rows if isinstance(row, dict) for name in row}
