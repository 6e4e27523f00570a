"""`shardflow head`."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Argument, Option

from shardflow._text import CONTROLS
from shardflow.cli._console import emit_pieces, warn
from shardflow.cli._inputs import open_base, open_manifest
from shardflow.errors import FormatError, InputError
from shardflow.models.record import is_shard
from shardflow.models.table import record_batches

_TABLE_NAMES = {"text/csv": "start.csv", "text/tab-separated-values": "start.tsv"}
_JUDGED_BYTES = 1 << 20
_MOST_CUTS = 100


def command(
    file: Annotated[str | None, Argument(metavar="[FILE]", help="A shard of any format.")] = None,
    manifest: Annotated[
        str | None, Option(metavar="FILE", help="Read this manifest's shards, in order, instead.")
    ] = None,
    count: Annotated[
        int, Option("-n", "--lines", min=0, metavar="N", help="How many records.")
    ] = 10,
    base_dir: Annotated[
        str | None, Option(metavar="DIR", help="Where the manifest's data is now.")
    ] = None,
) -> None:
    """Print the first records, as JSON Lines.

    Example: shardflow head train/part-0.parquet -n 3
    """
    if (file is None) == (manifest is None):
        raise typer.BadParameter("give either a file or --manifest")
    if manifest is None and base_dir is not None:
        raise typer.BadParameter("--base-dir needs --manifest")
    lines = (
        _from_file(file or "", count)
        if manifest is None
        else _from_manifest(manifest, base_dir, count)
    )
    emit_pieces((_spelled_out(line) + b"\n" for line in lines), b"")


def _lines(path: str, count: int, header: bool | None = None) -> Iterator[bytes]:
    from shardflow._rows.writers.encoding import encode
    from shardflow._rows.writers.errors import UnwritableError
    from shardflow.dataset.readers import InputFileSpec, load_file

    try:
        yield from map(encode, load_file(InputFileSpec(path, row_end=count), header=header))
    except UnwritableError as error:
        raise InputError(f"{path}: {error}") from None


def _from_file(path: str, count: int) -> Iterator[bytes]:
    shown = 0
    for line in _lines(path, count):
        shown += 1
        yield line
    # A reader says what it assumed only at the end of its file.
    if 0 < count == shown and (remark := _remark_on_table(path)):
        warn(f"{path}: {remark}")


def _remark_on_table(path: str) -> str | None:
    """Return what `index` would say of the start of a CSV or TSV."""
    from shardflow._rows.readers.opening import open_shard
    from shardflow._rows.readers.request import ReadRequest
    from shardflow_native import Scanner

    # Damage beyond the records that were asked for is not for this command to find.
    with contextlib.suppress(FormatError), open_shard(ReadRequest(path=path)) as shard:
        name = _TABLE_NAMES.get(shard.native.media_type or "")
        text = shard.stream.read(_JUDGED_BYTES) if name else b""
        end = len(text) if len(text) < _JUDGED_BYTES else text.rfind(b"\n") + 1
        for _ in range(_MOST_CUTS if text else 0):
            scanner = Scanner(name or "")
            scanner.update(text[:end])
            if not (found := scanner.finish()).problem:
                return found.note
            end = text.rfind(b"\n", 0, end - 1) + 1  # that line break was in a quoted cell
    return None


def _from_manifest(path: str, base_dir: str | None, count: int) -> Iterator[bytes]:
    manifest = open_manifest(path, may_be_part=True)
    base = open_base(manifest, base_dir)
    for record in itertools.chain.from_iterable(record_batches(manifest._table())):
        if not count:
            return
        if is_shard(record):
            if refusal := base.refusal(record.path):
                raise FormatError(f"{path}: {refusal}")
            for line in _lines(base.locate(record.path), count, manifest._has_headers()):
                count -= 1
                yield line


def _spelled_out(line: bytes) -> bytes:
    """JSON allows direction marks and 8-bit controls as they are, but a terminal obeys them."""
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()
