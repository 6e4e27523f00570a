"""Finds the first records of a file or of a manifest, as lines of JSON, for `shardflow head`."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from shardflow._layout.partitions import types_of_manifest
from shardflow._rows.errors import UnwritableError
from shardflow._rows.readers.contexts import manifest_contexts
from shardflow._rows.readers.loader import Loader
from shardflow._rows.readers.request import InputFileSpec, ReadRequest
from shardflow._rows.readers.shard import open_shard
from shardflow._rows.task import FileContext, note
from shardflow._rows.writers.encoding import encode_json
from shardflow.errors import FormatError, InputError
from shardflow.models import ShardManifest
from shardflow.models.format_options import FormatOptions
from shardflow.models.record import OTHER_MEDIA_TYPE, is_shard
from shardflow.models.table import record_batches
from shardflow_native import Scanner

if TYPE_CHECKING:
    from shardflow.manifest.base import Base

# A file name that makes the scanner treat a sample as each kind of table.
_SAMPLE_NAMES = {"text/csv": "start.csv", "text/tab-separated-values": "start.tsv"}
# These bound the work of scanning the start of a table.
_SAMPLE_BYTES = 1 << 20
_MAX_SAMPLE_ATTEMPTS = 100


def preview_file(path: str, count: int, options: FormatOptions) -> Iterator[bytes]:
    shown = 0
    for line in _first_lines(path, count, Loader(options=options)):
        shown += 1
        yield line
    # A reader warns of what it assumed only at the end of its file, which it has not reached.
    if 0 < count == shown and (assumption := _assumption_about_table(path, options)):
        note(f"{path}: {assumption}")


def preview_manifest(
    manifest: ShardManifest, manifest_path: str, base: "Base", count: int, options: FormatOptions
) -> Iterator[bytes]:
    """Read the shards in order until there are `count` lines. `base` says where the shards are."""
    context_of = manifest_contexts(
        manifest._format_options(), types_of_manifest(manifest), manifest.root
    )
    for record in itertools.chain.from_iterable(record_batches(manifest._table())):
        if not count:
            return
        # An older manifest has no roles, so its JSON with no count is taken to describe the data.
        is_data = (
            manifest.count_version and not record.role and record.media_type != OTHER_MEDIA_TYPE
        )
        if is_data or is_shard(record):
            if refusal := base.refusal(record.path):
                raise FormatError(f"{manifest_path}: {refusal}")
            for line in _first_lines(
                base.locate(record.path), count, Loader(options=options), context_of(record)
            ):
                count -= 1
                yield line


def _first_lines(
    path: str, count: int, loader: Loader, context: FileContext | None = None
) -> Iterator[bytes]:
    records = loader.load_records(InputFileSpec(path, row_end=count), context)
    try:
        yield from map(encode_json, records)
    except UnwritableError as error:
        raise InputError(f"{path}: {error}") from None


def _assumption_about_table(path: str, options: FormatOptions) -> str | None:
    """Return the note that `index` would give for the start of a CSV or TSV, if any."""
    # Damage beyond the records that were asked for is not this command's concern.
    with (
        contextlib.suppress(FormatError),
        open_shard(ReadRequest(path=path, options=options)) as shard,
    ):
        name = _SAMPLE_NAMES.get(shard.native.media_type or "")
        if name is None:
            return None
        text = shard.stream.read(_SAMPLE_BYTES)
        end = len(text) if len(text) < _SAMPLE_BYTES else text.rfind(b"\n") + 1
        for _ in range(_MAX_SAMPLE_ATTEMPTS):
            scanner = Scanner(name, **options._replace(encoding=None).given())
            scanner.update(text[:end])
            if not (found := scanner.finish()).problem:
                return found.note
            end = text.rfind(b"\n", 0, end - 1) + 1  # that line break was inside a quoted cell
    return None
