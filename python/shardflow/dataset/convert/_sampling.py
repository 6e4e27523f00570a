"""Estimates the size of the outputs by converting the start of a few files of each kind."""

import itertools
import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from shardflow._rows.chunks import Chunk, Rows, is_batch
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec
from shardflow._rows.task import FileContext, Task
from shardflow._rows.writers.options import TableOptions
from shardflow._rows.writers.registry import write
from shardflow.dataset._plan.ops import WriteOp
from shardflow.dataset.convert._row_offsets import RowOffsets
from shardflow.errors import InputError, ShardflowWarning
from shardflow.models import ShardRecord

# Bounds the time that sampling takes. The largest files of a kind are the ones that are sampled.
_FILES_PER_KIND = 3


class InputSampler:
    """Samples the inputs of one conversion."""

    def __init__(
        self,
        loader: Loader,
        op: WriteOp,
        columns: Sequence[str] | None,
        contexts: Mapping[str, FileContext],
    ) -> None:
        self._loader, self._op, self._contexts = loader, op, contexts
        self._columns = None if columns is None else list(columns)

    def estimate_output_sizes(self, records: list[ShardRecord]) -> list[float]:
        """Return the bytes that each file's rows are likely to take in the outputs."""
        by_kind = defaultdict(list)
        for record in records:
            by_kind[_kind(record)].append(record)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShardflowWarning)  # Indexing has already given them.
            ratios = {kind: self._size_ratio(files) for kind, files in by_kind.items()}
        return [record.size_bytes * ratios[_kind(record)] for record in records]

    def _size_ratio(self, records: list[ShardRecord]) -> float:
        """Return the bytes written for each byte read, for files of one kind."""
        bytes_read = bytes_written = 0.0
        for record in sorted(records, key=lambda record: -record.size_bytes)[:_FILES_PER_KIND]:
            end = RowOffsets(record, self._contexts[record.path].options).sample_end()
            sample = self._load(InputFileSpec(record.path, columns=self._columns, row_end=end.rows))
            if (first := next(sample, None)) is not None:
                bytes_written += self._written_size(itertools.chain([first], sample), record.path)
            elif record.schema_id is None:
                # Later rows may have the columns, so the size of whole rows is the best guess.
                bytes_written += end.size
            bytes_read += end.size
        return max(bytes_written, 1) / bytes_read

    def _written_size(self, sample: Iterable[Rows], source: str) -> int:
        chunks = (Chunk(rows, source) for rows in sample)
        options = self._op.options
        if isinstance(options, TableOptions):
            options = replace(options, is_provisional=True)
        # The task tells the writer how to read the file again, to find the line of a bad record.
        task = Task(contexts={source: self._contexts[source]}, reads=None)
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, os.path.basename(str(self._op.pattern)))
            try:
                with task.running():
                    return write(self._op.format, chunks, path, options).stamp.size
            except InputError as error:
                # Name the input, as the temporary file would mean nothing to the user.
                cause = str(error).removeprefix(f"{path}: ").removeprefix(f"{source}: ")
                raise InputError(cause if source in cause else f"{source}: {cause}") from None

    def _load(self, spec: InputFileSpec) -> Iterator[Rows]:
        """Yield the file's batches of rows, except those that have none of the wanted columns."""
        for loaded in self._loader.load(spec, self._contexts[spec.path]):
            try:
                rows: Rows = loaded if is_batch(loaded) else list(loaded)
            except InputError as error:
                raise InputError(f"{spec.path}: {error}") from None
            if self._columns is None or (rows.num_columns if is_batch(rows) else any(rows)):
                yield rows


def _kind(record: ShardRecord) -> tuple[str | None, ...]:
    """Files of one kind are assumed to grow or shrink by the same ratio."""
    return record.media_type, record.compression, record.schema_id
