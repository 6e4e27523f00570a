"""`shardflow mark`."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from shardflow._storage.paths import stored_name
from shardflow.checkpoint.catalog import Catalog, RowRange, refuse_shard, with_outcome
from shardflow.checkpoint.journal import Journal
from shardflow.checkpoint.marks import Mark
from shardflow.cli._inputs import open_manifest, read_names
from shardflow.cli._options import Manifest
from shardflow.errors import InputError


def command(
    shards: Annotated[
        list[str],
        Argument(
            metavar="PATH_OR_ID...",
            help="Paths as planned or as stored, or ids. - reads them from stdin, by line or NUL.",
        ),
    ],
    manifest: Manifest,
    checkpoint: Annotated[str, Option(metavar="FILE", help="The checkpoint, made if need be.")],
    failed: Annotated[
        str | None, Option(metavar="REASON", help="Record a failed attempt instead.")
    ] = None,
    rows: Annotated[
        str | None, Option(metavar="START:END", help="Mark only these rows, END not included.")
    ] = None,
) -> None:
    """Record shards as done. Any number of processes and hosts may do so at once.

    Example: shardflow mark --manifest corpus.json --checkpoint progress.json train/part-0.jsonl
    """
    span = None if rows is None else _span(rows)
    if span is not None and failed is not None:
        raise typer.BadParameter("a failure belongs to the whole shard, so it takes no --rows")
    names = [stored_name(name) for name in shards if name != "-"]
    if "-" in shards:
        names += [name.decode("utf-8", "surrogateescape") for name in read_names("-")]
    loaded, journal = open_manifest(manifest, may_be_part=True), Journal(checkpoint)
    if journal.store.is_at(manifest):
        raise InputError(f"refusing to overwrite {checkpoint}: it is the manifest")
    refuse_shard(journal, loaded)

    catalog = Catalog(loaded, names)
    try:
        found = {name: catalog.of_name(name, needs_paths=span is not None) for name in names}
    except InputError as error:
        raise InputError(f"{manifest}: {error}; nothing was marked") from None
    if unknown := [name for name, blanks in found.items() if not blanks]:
        more = f" (and {len(unknown) - 1:,} more)" if unknown[1:] else ""
        fault = f"no shard has the path or id {unknown[0]}{more}"
        raise InputError(f"{manifest}: {fault}, so nothing was marked")
    # A shard that is named twice has still failed once.
    subjects: dict[tuple[str | None, str], Mark] = {
        (blank.path, blank.digest): blank for blanks in found.values() for blank in blanks
    }
    marks = [with_outcome(blank, span, failed) for blank in subjects.values()]
    journal.join()
    if marks:
        journal.append(marks)


def _span(text: str) -> RowRange:
    match = re.fullmatch(r"([0-9]{1,19}):([0-9]{1,19})", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise typer.BadParameter("must be START:END, as in 0:500", param_hint="--rows")
    return int(match[1]), int(match[2])
