"""`shardflow verify`."""

import math
import os
import random
import re
from typing import Annotated

import typer
from typer import Option

from shardflow._scan.options import Hash, ScanOptions
from shardflow._storage.documents import HEAD_BYTES, read_document
from shardflow._storage.urls import is_url, redact_url
from shardflow._text import count_noun
from shardflow.cli._console import DRIFT, emit, warn
from shardflow.cli._options import (
    Address,
    Executor,
    FormatOrTable,
    Io,
    IoDepth,
    Threads,
    open_base,
    warn_if_part,
)
from shardflow.cli._progress import Meter
from shardflow.errors import InputError
from shardflow.manifest.base import Base
from shardflow.manifest.checksums import decode_checksums, looks_like_checksums
from shardflow.manifest.files import decode_manifest, require_manifest_opening, with_file
from shardflow.manifest.verify import Verifier
from shardflow.models import ShardManifest
from shardflow.reports.verdict import verdict_json, verdict_markdown


def command(
    manifest: Annotated[
        str, Option(metavar="FILE", help="A manifest, or a checksum file such as SHA256SUMS.")
    ],
    base_dir: Annotated[
        str | None,
        Option(metavar="DIR", help="Where the data is. Default: the root, or by the manifest."),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Also recount rows, and fail on problems and extra files.")
    ] = False,
    quick: Annotated[bool, Option("--quick", help="Compare sizes only.")] = False,
    sample: Annotated[
        float | None, Option(metavar="FRACTION", help="Check this part of the shards, as in 0.05.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Picks the sample. Default: a new one, reported.")
    ] = None,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="Check only the shards in this plan.")
    ] = None,
    hash: Annotated[
        Hash | None, Option(help="The digest to compare. Default: the faster that there is.")
    ] = None,
    output_format: FormatOrTable = "json",
    threads: Threads = None,
    io: Io = "auto",
    io_depth: IoDepth = None,
    executor: Executor = "local",
    address: Address = None,
) -> None:
    """Read every shard and compare it with the manifest. Exits 2 on drift.

    Example: shardflow verify --manifest corpus.json --base-dir /scratch/corpus
    """
    if sample is not None and not 0 < sample <= 1:
        raise typer.BadParameter("must be above 0, and at most 1", param_hint="--sample")
    if seed is not None and sample is None:
        raise typer.BadParameter("--seed picks a sample, so it needs --sample")
    loaded = _load(manifest, hash)
    warn_if_part(manifest, loaded)
    if loaded._was_edited():
        warn(f"{manifest}: the records do not match the fingerprint, so the file was edited")
    base = _base(loaded, base_dir)

    rows = None if plan is None else _rows_in_plan(loaded, plan)
    if sample is not None:
        seed = random.randrange(1 << 32) if seed is None else seed
        among = range(len(loaded._table())) if rows is None else rows
        count = min(len(among), max(1, math.ceil(round(sample * len(among), 6))))
        rows = sorted(random.Random(seed).sample(among, count))

    request = ScanOptions(
        threads=threads, io=io, io_depth=io_depth, executor=executor, address=address
    )
    check = Verifier(loaded, base, request, hash, quick, strict)
    with Meter("Verifying") as meter:
        try:
            # A worker may have been given only its share, among other files.
            verdict = check.run(rows, meter, search=plan is None)
        except InputError as error:
            raise InputError(f"{manifest}: {error}") from None
    if sample is not None:
        verdict.checked["sample"] = {"fraction": sample, "seed": seed}
    if output_format == "table":
        from shardflow.cli._tables import drawn
        from shardflow.reports.views import verdict_view

        emit(drawn(verdict_view(verdict)))
    else:
        emit((verdict_json if output_format == "json" else verdict_markdown)(verdict))

    if not strict and (damaged := len(loaded._table().rows_with_field("problem"))):
        warn(
            f"the manifest records problems in {count_noun(damaged, 'shard')}; `inspect` lists them"
        )
    if unlisted := [finding.path for finding in verdict.findings if not finding.fails]:
        count_of = count_noun(len(unlisted), "extra or unreadable path")
        warn(f"{count_of} beside the shards, such as {unlisted[0]}; --strict fails on these")
    shards, errors = count_noun(verdict.checked["shards"], "shard"), verdict.errors
    meter.summarise(f"Checked {shards}, {count_noun(len(errors), 'error')}")
    if errors:
        raise typer.Exit(DRIFT)


def _load(path: str, hash: Hash | None) -> ShardManifest:
    def check_opening(head: bytes) -> None:
        if not looks_like_checksums(head):
            require_manifest_opening(head)

    def decode(data: bytes) -> ShardManifest:
        if not looks_like_checksums(data[:HEAD_BYTES]):
            return decode_manifest(data)
        # Both digests have 64 digits, so only the name can tell them apart.
        named = re.findall(
            r"sha256|b3sum|blake3|\.b3\b", os.path.basename(redact_url(path)).lower()
        )
        is_blake3 = hash == "blake3" or (hash is None and named and named[-1] != "sha256")
        return decode_checksums(data, "blake3" if is_blake3 else "sha256")

    return with_file(read_document(path, decode, check_opening), path)


def _base(manifest: ShardManifest, base_dir: str | None) -> Base:
    base = open_base(manifest, base_dir)
    if not (is_url(base.name) or os.path.isdir(base.name)):
        warn(f"{base.name} is not a folder; say where the data is with --base-dir")
    return base


def _rows_in_plan(manifest: ShardManifest, plan: str) -> list[int]:
    from shardflow.planner.files import load_plans

    table = manifest._table()
    joined = table.rebased("", os.path.join(manifest.root or "", "")).column("path")
    # A plan from the library has the paths as they are stored.
    places = {
        path: row for paths in (table.column("path"), joined) for row, path in enumerate(paths)
    }
    shard_ids = table.column("shard_id")
    rows = set()
    for shard in (shard for share in load_plans(plan) for shard in share.records):
        row = places.get(shard.path)
        if row is None or shard_ids[row] != shard.shard_id:
            raise InputError(f"{plan}: not a plan for this manifest, which lacks that {shard.path}")
        rows.add(row)
    return sorted(rows)
