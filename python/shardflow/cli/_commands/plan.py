"""`shardflow plan`."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

import typer
from typer import Option

from shardflow import _json
from shardflow._storage.urls import is_web
from shardflow._text import count_noun, printable
from shardflow._threads import in_background
from shardflow.cli._console import encoded, say
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import Manifest, Output
from shardflow.cli._output import Destination
from shardflow.errors import FormatError, InputError
from shardflow.models import ShardManifest
from shardflow.models.table import Table
from shardflow.planner.assignment import Assignment, assign_shards
from shardflow.planner.rules import PlanOptions, Remainder, Strategy


def command(
    manifest: Manifest,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same plan.")],
    epoch: Annotated[int, Option(metavar="N", help="Each epoch gives another plan.")] = 0,
    worker_count: Annotated[
        int | None, Option(metavar="N", help="How many workers there are. Default: 1.")
    ] = None,
    worker_id: Annotated[
        int | None, Option(metavar="N", help="This worker, counted from 0. Default: 0.")
    ] = None,
    from_env: Annotated[
        bool, Option("--from-env", help="Take the count and the id from torchrun or Slurm.")
    ] = False,
    all_workers: Annotated[bool, Option("--all-workers", help="Give every worker's plan.")] = False,
    strategy: Annotated[
        Strategy, Option(help="Deal whole shards, balance them, or cut some for equal rows.")
    ] = "shuffle",
    batch_size: Annotated[
        int | None, Option(metavar="N", help="With exact: give all as many whole batches.")
    ] = None,
    remainder: Annotated[
        Remainder | None, Option(help="Drop rows, or repeat some, to make whole batches.")
    ] = None,
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="Leave out the work that it has as done.")
    ] = None,
    stable: Annotated[
        bool | None,
        Option(
            "--stable/--no-stable",
            help="Assign first and then leave out what is done, or divide what is left. "
            "Default: stable for one worker of several.",
        ),
    ] = None,
    max_attempts: Annotated[
        int | None, Option(metavar="N", help="Leave out shards that have failed this often.")
    ] = None,
    output_format: Annotated[
        Literal["json", "markdown", "table", "paths"] | None,
        Option("--format", help="How to print the result. Default: json."),
    ] = None,
    null: Annotated[
        bool, Option("--null", "-0", help="Print paths that end with NUL, for xargs -0.")
    ] = False,
    output: Output = None,
) -> None:
    """Share the shards among workers.

    Example: shardflow plan --manifest corpus.json --seed 42 --worker-count 8 --worker-id 3
    """
    form = output_format or ("paths" if null else "json")
    if null and form != "paths":
        raise typer.BadParameter(f"-0 prints paths, so it cannot go with --format {form}")
    if form == "paths" and all_workers:
        raise typer.BadParameter("paths do not say whose they are, so they are for one worker")
    if from_env:
        if all_workers or worker_count is not None or worker_id is not None:
            others = "--worker-count, --worker-id or --all-workers"
            raise typer.BadParameter(f"--from-env cannot go with {others}")
        worker_count, worker_id = _place()
    workers = 1 if worker_count is None else worker_count
    rules = PlanOptions(seed, workers, strategy, epoch, batch_size, remainder, stable, max_attempts)
    worker = None if all_workers else worker_id or 0
    try:
        rules.check(worker, has_checkpoint=checkpoint is not None)
    except InputError as error:
        raise typer.BadParameter(_with_flags(error)) from None

    loaded = open_manifest(manifest)
    shards = loaded._table(whole=True)
    stored = loaded._holding(shards)
    if loaded.root:
        say(f"root: {loaded.root}")
        shards = _joined(loaded.root, shards, manifest)
    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.refuse_any_of([checkpoint or ""], "the checkpoint")
    destination.prepare(shards, "")
    try:
        shares = assign_shards(stored, rules, worker, checkpoint)
    except InputError as error:
        raise InputError(f"{manifest}: {error}") from None
    if loaded.root:
        shares = [replace(share, header=replace(share.header, root=None)) for share in shares]

    if form == "paths":
        on_screen = destination.path is None and os.isatty(1)
        destination.write(_paths(shares[0], shards, null, on_screen), b"")
    elif form == "markdown":
        from shardflow.reports import worker_plan_markdown

        plans = (share.to_plan(loaded._holding(shards)) for share in shares)
        destination.write(encoded(["\n".join(map(worker_plan_markdown, plans))]))
    elif form == "table":
        text = _table(shares, loaded._holding(shards), for_stdout=destination.path is None)
        destination.write(encoded([text + "\n"]), b"")
    else:
        described = _described(shares, shards)
        destination.write(_json.pieces(described if all_workers else described[str(worker)]))


def _table(shares: list[Assignment], manifest: ShardManifest, *, for_stdout: bool) -> str:
    from shardflow.cli._tables import draw_sections
    from shardflow.reports.plans import Load, plan_sections, reading_order_sections

    def load(share: Assignment) -> Load:
        plan = share.describe(manifest._table())
        return Load(
            *(plan[k] for k in ("worker_id", "shard_count", "total_size_bytes", "total_rows"))
        )

    sections = plan_sections(shares[0].header, list(map(load, shares)))
    if len(shares) == 1:
        sections += reading_order_sections(shares[0].to_plan(manifest))
    return draw_sections(sections, for_stdout=for_stdout)


def _described(shares: list[Assignment], shards: Table) -> dict[str, object]:
    def describe(some: list[Assignment]) -> dict[str, object]:
        return {str(share.header.worker_id): share.describe(shards) for share in some}

    # Gathering records from all over the table waits on memory, so a second thread helps.
    others = in_background(lambda: describe(shares[1::2]))
    return describe(shares[::2]) | others()


def _place() -> tuple[int, int]:
    from shardflow.planner.launcher import worker_from_environment

    try:
        place = worker_from_environment()
    except InputError as error:
        raise InputError(_with_flags(error)) from None
    say(f"worker {place.worker} of {place.workers}, from {place.source}")
    return place.workers, place.worker


def _with_flags(error: InputError) -> str:
    return re.sub(r"`(\w+)`", lambda name: f"--{name[1].replace('_', '-')}", str(error))


def _joined(root: str, shards: Table, manifest: str) -> Table:
    for path in shards.take(shards.unusual_paths()).column("path"):
        if ".." in path.split("/"):
            raise FormatError(f"{manifest}: Shard path escapes base directory: {path}")
    for path in shards.column("path") if is_web(root) else ():
        if re.search("[%#?]", path):
            raise InputError(f"{manifest}: as an address, {path} would name another file")
    return shards.rebased("", os.path.join(root, ""))


def _paths(share: Assignment, shards: Table, null: bool, on_screen: bool) -> Iterable[bytes]:
    plan, own = share.header, shards.take(share.rows)
    ranges = zip(share.starts, share.ends, own.column("row_count"), strict=False)
    parts = sum((start, end) != (0, count) for start, end, count in ranges)
    # Every worker refuses a plan with cuts, even one whose own shards are whole.
    if parts or plan.cut_shards or plan.repeated_rows:
        cut = plan.cut_shards or parts
        what = f"cuts {count_noun(cut, 'shard')}" if cut else "repeats rows"
        fault = f"this plan {what}, which a list of paths cannot say"
        raise InputError(f"{fault}; use --format json, or --strategy rows")
    paths, ending = own.column("path"), "\0" if null else "\n"
    if odd := next(filter(re.compile("\0" if null else "[\0\n\r]").search, paths), None):
        raise InputError(f"{odd}: a list cannot hold this name; use {'JSON' if null else '-0'}")
    return encoded(["".join(p + ending for p in (map(printable, paths) if on_screen else paths))])
