"""`shardflow head`."""

import itertools
import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shardflow._shards._kinds import is_shard
from shardflow.cli._console import emit_pieces, say
from shardflow.cli._options import open_manifest
from shardflow.errors import FormatError
from shardflow.models._tables import batches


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
    from shardflow.dataset.readers import InputFileSpec, load_file
    from shardflow.dataset.writers._encoding import encode

    if (file is None) == (manifest is None):
        raise typer.BadParameter("give either a file or --manifest")
    if manifest is None and base_dir is not None:
        raise typer.BadParameter("--base-dir needs --manifest")
    records = (
        load_file(InputFileSpec(file or "", row_end=count))
        if manifest is None
        else _from_manifest(manifest, base_dir, count)
    )
    lines = map(encode, records)
    if sys.stdout is not None and sys.stdout.isatty():
        lines = map(_spelled_out, lines)
    emit_pieces((line + b"\n" for line in lines), b"")


def _from_manifest(path: str, base_dir: str | None, count: int) -> Iterator[Any]:
    from shardflow.dataset.readers import InputFileSpec, load_file
    from shardflow.manifest._verify import base_of

    manifest = open_manifest(path, may_be_part=True)
    base = base_of(manifest, base_dir)
    if manifest.root and base_dir is None:
        say(f"root: {manifest.root}")
    for record in itertools.chain.from_iterable(batches(manifest._table())):
        if not count:
            return
        if is_shard(record):
            if refusal := base.refusal(record.path):
                raise FormatError(f"{path}: {refusal}")
            spec = InputFileSpec(base.locate(record.path), row_end=count)
            for row in load_file(spec, header=manifest._has_headers()):
                count -= 1
                yield row


def _spelled_out(line: bytes) -> bytes:
    """JSON allows direction marks and 8-bit controls as they are, but a terminal obeys them."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line.decode()).encode()
