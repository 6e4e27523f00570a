"""`shardflow verify`: compares the files with a manifest or a checksum file."""

import os
from dataclasses import replace
from typing import Annotated, Literal

import typer
from typer import Option

from shardflow._scan.options import Hash, ScanOptions
from shardflow._storage.urls import is_url
from shardflow._text import count_noun
from shardflow.cli._console import DRIFT, emit, emit_paths, error, warn
from shardflow.cli._inputs import (
    open_base,
    read_planned_rows,
    refuse_folder,
    warn_if_missing,
    warn_if_part,
)
from shardflow.cli._options import Address, Executor, Io, IoDepth, Threads, parse_part
from shardflow.cli._progress import Meter
from shardflow.errors import prefix_input_errors
from shardflow.manifest.base import misplaced_hint
from shardflow.manifest.checksums import load_manifest_or_checksums
from shardflow.manifest.verify import (
    Sample,
    Verifier,
    VerifyOptions,
    VerifyResult,
)
from shardflow.reports.verification import (
    verification_json,
    verification_markdown,
    verification_sections,
)


def command(
    manifest: Annotated[
        str,
        Option(
            metavar="FILE",
            help="The manifest to compare the files with, or a checksum file such as SHA256SUMS.",
        ),
    ],
    base_dir: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder or URL that the manifest's paths are relative to. Default: the "
            "manifest's root or the folder that it is in, whichever has the shards.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Also count the rows again, and fail on damaged shards, on files that the "
            "manifest does not list, and on files that it records as missing.",
        ),
    ] = False,
    quick: Annotated[
        bool, Option("--quick", help="Compare only the sizes, without reading the files.")
    ] = False,
    sample: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Check only this fraction of the shards, chosen at random, such as 0.05.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The seed that chooses the --sample. Default: a random one, which is reported.",
        ),
    ] = None,
    plan: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Check only the shards in this plan, a file from `shardflow plan`."
        ),
    ] = None,
    part: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Check only part I of N, counted from 0, to share the work among machines.",
        ),
    ] = None,
    hash: Annotated[
        Hash | None,
        Option(
            help="Which digests to compare. Default: BLAKE3 if every record has one, and "
            "otherwise SHA-256."
        ),
    ] = None,
    output_format: Annotated[
        Literal["json", "markdown", "table", "paths"],
        Option("--format", help="How to print the result. `paths` lists only the files that fail."),
    ] = "json",
    threads: Threads = None,
    io: Io = "auto",
    io_depth: IoDepth = None,
    executor: Executor = "local",
    address: Address = None,
) -> None:
    """Check that the files still match a manifest.

    Every file is read, and compared with its recorded size and digest. The command lists each one
    that is missing, unreadable or different, and exits with 2 if there is any.

    Example: shardflow verify --manifest corpus.json --base-dir /scratch/copy
    """
    if sample is not None and not 0 < sample <= 1:
        raise typer.BadParameter("must be above 0, and at most 1", param_hint="--sample")
    if seed is not None and sample is None:
        raise typer.BadParameter("--seed picks a sample, so it needs --sample")
    options = VerifyOptions(
        scan=ScanOptions(
            threads=threads, io=io, io_depth=io_depth, executor=executor, address=address
        ),
        hash=hash,
        quick=quick,
        strict=strict,
        # A worker may have been given only its share, in a folder with other files.
        find_extra_files=plan is None,
        part=parse_part(part),
        sample=None if sample is None else Sample(sample, seed),
    )

    refuse_folder(manifest)
    loaded = load_manifest_or_checksums(manifest, hash)
    warn_if_part(manifest, loaded)
    if loaded._was_edited():
        warn(f"{manifest}: the records do not match the fingerprint, so the file was edited")
    if (seek := loaded._seek_path()) and not (is_url(seek) or os.path.exists(seek)):
        warn(f"{seek} is missing, so streams will refuse this manifest; index with --seek")
    base = open_base(loaded, base_dir, to_check=True)
    if not (is_url(base.name) or os.path.isdir(base.name)):
        warn(f"{base.name} is not a folder; say where the data is with --base-dir")
    if plan is not None:
        options = replace(options, rows=read_planned_rows(loaded, plan))
    with Meter("Verifying") as meter, prefix_input_errors(manifest):
        result = Verifier(loaded, base, options).run(meter)

    _print_result(result, output_format)
    if not strict and (damaged := len(loaded._table().rows_with_field("problem"))):
        shards = count_noun(damaged, "shard")
        warn(f"the manifest records problems in {shards}; `inspect` lists them")
    if not strict:
        warn_if_missing(manifest, loaded)
    if message := result.recount_message():
        warn(message)
    if extra := [
        f.path for f in result.findings if not f.fails and f.kind in ("extra", "unreadable")
    ]:
        paths = count_noun(len(extra), "extra or unreadable path")
        warn(f"{paths} beside the shards, such as {extra[0]}; --strict fails on these")
    if not result.checked.shards and (hint := misplaced_hint(loaded, base)):
        warn(hint)
    checked, errors = result.checked.shards, len(result.errors)
    meter.summarise(f"Checked {count_noun(checked, 'file')}, {count_noun(errors, 'error')}")
    if errors:
        raise typer.Exit(DRIFT)


def _print_result(result: VerifyResult, output_format: str) -> None:
    if output_format == "json":
        emit(verification_json(result))
    elif output_format == "paths":
        failed = [finding for finding in result.findings if finding.fails]
        emit_paths(sorted({finding.path for finding in failed if finding.path is not None}))
        for message in (finding.message for finding in failed if finding.path is None):
            error(message)
    elif output_format == "markdown":
        emit(verification_markdown(result))
    else:
        from shardflow.cli._tables import draw_sections

        emit(draw_sections(verification_sections(result)))
