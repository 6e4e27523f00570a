"""The end of a task that writes: it saves the shard's file, and the file's receipt."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardflow._rows.chunks import Chunk, Chunks
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.writers.options import WriteOptions
from shardflow._rows.writers.output import WriteResult
from shardflow._rows.writers.registry import OutputFormat, files_of, write
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow.dataset._resume.existing import require_as_found
from shardflow.dataset._resume.receipts import Lineage, Receipt
from shardflow.dataset._run.shared_folders import MarkerFiles, require_shared_output
from shardflow.dataset._run.task import running_task
from shardflow.errors import FormatError


class ShardOutput(NamedTuple):
    """The file that one task is to write."""

    # The final path, or the staging path if the output is staged.
    path: str
    lineage: Lineage
    # For each of `files_of` that path, the stamp of the file that was there when the job began.
    old_stamps: tuple[Stamp | None, ...]


@dataclass(frozen=True)
class FileSink:
    format: OutputFormat
    options: WriteOptions
    markers: MarkerFiles
    shuffle: str = ""

    def write(self, chunks: Chunks, output: ShardOutput) -> Receipt:
        task = running_task()

        def receipt_of(path: str, written: WriteResult) -> Receipt:
            return Receipt(path, output.lineage, written, task.reads, self.shuffle, task.sightings)

        return self._write(chunks, output, receipt_of)

    def rewrite(self, chunks: Chunks, old: Receipt) -> Receipt:
        """Replace a table by its own rows in the schema of the options. See `read_output`."""

        def receipt_of(_: str, written: WriteResult) -> Receipt:
            assert old.written.table
            assert written.table
            if written.count != old.written.count:
                raise FormatError(f"{redact_url(old.path)}: it changed while the job ran")
            table = replace(old.written.table, schema=written.table.schema)
            return replace(old, written=replace(written, table=table))

        output = ShardOutput(old.path, old.lineage, (old.written.stamp,))
        return self._write(chunks, output, receipt_of)

    def _write(
        self, chunks: Chunks, output: ShardOutput, receipt_of: Callable[[str, WriteResult], Receipt]
    ) -> Receipt:
        require_shared_output(output.path, self.markers)
        paths = files_of(self.format, output.path)

        def before_commit(path: str, written: WriteResult) -> None:
            for each, stamp in zip(paths, output.old_stamps, strict=True):
                require_as_found(each, stamp, output.lineage.provenance)
            receipt_of(path, written).save_pending()

        running_task().before_commit |= {p: functools.partial(before_commit, p) for p in paths}
        written = write(self.format, chunks, output.path, self.options)
        if written.index:
            receipt_of(paths[1], written.index).save()
        receipt = receipt_of(output.path, written)
        receipt.save()
        return receipt


def read_output(path: str) -> Chunks:
    """Read a file that this job has written. Unlike an input, it may be replaced."""
    running_task().declared.add(path)
    return (Chunk(rows) for rows in read_chunks(ReadRequest(path=path)))
