"""`shardflow plan`: divides a manifest's shards among workers."""

import os
import re
from dataclasses import replace
from typing import Annotated, Literal

import typer
from typer import Option

from shardflow import _json
from shardflow._storage.urls import is_web
from shardflow._text import count_noun, printable
from shardflow._threads import in_background
from shardflow.cli._console import encoded, say
from shardflow.cli._inputs import open_manifest, warn_if_missing
from shardflow.cli._options import Manifest, Output
from shardflow.cli._output import Destination
from shardflow.errors import FormatError, InputError
from shardflow.models import ShardManifest
from shardflow.models.table import Table
from shardflow.planner.assignment import Assignment, assign_shards
from shardflow.planner.launcher import require_lone_process, worker_from_environment
from shardflow.planner.options import PlanOptions, Remainder, Strategy

_Format = Literal["json", "markdown", "table", "paths"]


def command(
    manifest: Manifest,
    seed: Annotated[
        int,
        Option(
            metavar="N",
            help="Decides which worker gets which shards, and in what order. Give every worker "
            "the same seed.",
        ),
    ],
    epoch: Annotated[
        int,
        Option(
            metavar="N",
            help="The number of the epoch. Each epoch gives another plan from the same seed.",
        ),
    ] = 0,
    worker_count: Annotated[
        int | None, Option(metavar="N", help="How many workers share the job. Default: 1.")
    ] = None,
    worker_id: Annotated[
        int | None, Option(metavar="N", help="Whose plan to print, counted from 0. Default: 0.")
    ] = None,
    from_env: Annotated[
        bool,
        Option(
            "--from-env",
            help="Take the worker count and id from the environment variables that torchrun or "
            "Slurm sets.",
        ),
    ] = False,
    all_workers: Annotated[
        bool, Option("--all-workers", help="Print the plans of all the workers.")
    ] = False,
    strategy: Annotated[
        Strategy,
        Option(
            help="How to divide the work. `shuffle` deals out whole shards in turn. `bytes` and "
            "`rows` keep shards whole and balance the workers' bytes or rows. `exact` also "
            "cuts shards, so that workers differ by at most one row."
        ),
    ] = "shuffle",
    batch_size: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Give every worker the same number of whole batches of this many rows. Needs "
            "--strategy exact and --remainder.",
        ),
    ] = None,
    remainder: Annotated[
        Remainder | None,
        Option(
            help="How to reach whole batches with --batch-size. `drop` leaves some rows out, and "
            "`pad` repeats some."
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        Option(metavar="FILE", help="Leave out the work that this checkpoint has as done."),
    ] = None,
    stable: Annotated[
        bool | None,
        Option(
            "--stable/--no-stable",
            help="How to apply --checkpoint. --stable divides all the work and then drops what is "
            "done, which is safe while other workers are marking. --no-stable divides only "
            "the remaining work. Default: stable if the plan is for one of several workers.",
        ),
    ] = None,
    max_attempts: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Also leave out the shards that have failed this many times, according to "
            "--checkpoint.",
        ),
    ] = None,
    output_format: Annotated[
        _Format | None,
        Option(
            "--format",
            help="How to print the plan. `paths` gives one path on each line. Default: json.",
        ),
    ] = None,
    null: Annotated[
        bool,
        Option("--null", "-0", help="Print only the paths, each ended by NUL, for `xargs -0`."),
    ] = False,
    output: Output = None,
) -> None:
    """Divide a manifest's shards among workers.

    This prints a plan, which lists the shards that one worker should read. The same arguments give
    the same plans on any machine, so each worker can compute its own.

    Example: shardflow plan --manifest corpus.json --seed 42 --worker-count 8 --worker-id 3
    """
    output_format = _choose_format(output_format, null=null, all_workers=all_workers)
    if from_env:
        if all_workers or worker_count is not None or worker_id is not None:
            others = "--worker-count, --worker-id or --all-workers"
            raise typer.BadParameter(f"--from-env cannot go with {others}")
        worker_count, worker_id = _slot_from_env()
    options = PlanOptions(
        seed=seed,
        worker_count=1 if worker_count is None else worker_count,
        strategy=strategy,
        epoch=epoch,
        batch_size=batch_size,
        remainder=remainder,
        stable=stable,
        max_attempts=max_attempts,
    )
    worker = None if all_workers else worker_id or 0
    try:
        if worker_id is None and not all_workers and options.worker_count > 1:
            require_lone_process("`worker_id`")
        options.check(worker, has_checkpoint=checkpoint is not None)
    except InputError as error:
        raise typer.BadParameter(_with_flags(error)) from None

    stored, joined = _load_manifest(manifest)
    destination = Destination(output)
    destination.refuse_any_of([manifest], "the manifest")
    destination.refuse_any_of([checkpoint or ""], "the checkpoint")
    destination.prepare(joined._table(), "")
    try:
        shares = assign_shards(stored, options, worker, checkpoint)
    except InputError as error:
        raise InputError(f"{manifest}: {error}") from None
    if stored.root:  # the printed paths already begin with it
        shares = [replace(share, header=replace(share.header, root=None)) for share in shares]

    if output_format == "paths":
        _print_paths(destination, shares[0], joined._table(), null=null)
    elif output_format == "markdown":
        _print_markdown(destination, shares, joined)
    elif output_format == "table":
        _print_table(destination, shares, joined)
    else:
        _print_json(destination, shares, joined._table(), all_workers=all_workers)


def _choose_format(given: _Format | None, *, null: bool, all_workers: bool) -> _Format:
    chosen = given or ("paths" if null else "json")
    if null and chosen != "paths":
        raise typer.BadParameter(f"-0 prints paths, so it cannot go with --format {chosen}")
    if chosen == "paths" and all_workers:
        raise typer.BadParameter(
            "a list of paths is for one worker; give --worker-id, or another --format"
        )
    return chosen


def _slot_from_env() -> tuple[int, int]:
    """Return the worker count and id from the environment, and say where they came from."""
    try:
        slot = worker_from_environment()
    except InputError as error:
        raise InputError(_with_flags(error)) from None
    say(f"worker {slot.worker} of {slot.workers}, from {slot.source}")
    return slot.workers, slot.worker


def _with_flags(error: InputError) -> str:
    """Return the planner's message with each `argument_name` spelled as its flag."""
    return re.sub(r"`(\w+)`", lambda name: f"--{name[1].replace('_', '-')}", str(error))


def _load_manifest(name: str) -> tuple[ShardManifest, ShardManifest]:
    """Return the manifest as it is stored, to plan from, and with its root joined, to print."""
    loaded = open_manifest(name)
    warn_if_missing(name, loaded)
    shards = loaded._table(whole=True)
    stored = loaded._with_table(shards)
    if not loaded.root:
        return stored, stored
    say(f"root: {loaded.root}")
    for path in shards.take(shards.rows_with_unsafe_paths()).column("path"):
        if ".." in path.split("/"):
            raise FormatError(f"{name}: Shard path escapes base directory: {path}")
    for path in shards.column("path") if is_web(loaded.root) else ():
        if re.search("[%#?]", path):
            raise InputError(f"{name}: as an address, {path} would name another file")
    return stored, loaded._with_table(shards.rebased("", os.path.join(loaded.root, "")))


def _print_json(
    destination: Destination, shares: list[Assignment], shards: Table, *, all_workers: bool
) -> None:
    def by_worker(some: list[Assignment]) -> dict[str, object]:
        return {str(share.header.worker_id): share.to_document(shards) for share in some}

    if all_workers:
        # Gathering records from all over the table waits on memory, so a second thread helps.
        other_half = in_background(lambda: by_worker(shares[1::2]))
        document = by_worker(shares[::2]) | other_half()
    else:
        document = shares[0].to_document(shards)
    destination.write(_json.pieces(document))


def _print_markdown(
    destination: Destination, shares: list[Assignment], manifest: ShardManifest
) -> None:
    from shardflow.reports import worker_plan_markdown

    plans = (share.to_plan(manifest) for share in shares)
    destination.write(encoded(["\n".join(map(worker_plan_markdown, plans))]))


def _print_table(
    destination: Destination, shares: list[Assignment], manifest: ShardManifest
) -> None:
    from shardflow.cli._tables import draw_sections
    from shardflow.reports.plans import Load, plan_sections, reading_order_sections

    shards = manifest._table()
    loads = [
        Load(share.header.worker_id, *share.totals(shards.take(share.shards))) for share in shares
    ]
    sections = plan_sections(shares[0].header, loads)
    if len(shares) == 1:
        sections += reading_order_sections(shares[0].to_plan(manifest))
    text = draw_sections(sections, for_stdout=destination.path is None)
    destination.write(encoded([text + "\n"]), b"")


def _print_paths(destination: Destination, share: Assignment, shards: Table, *, null: bool) -> None:
    plan, own = share.header, shards.take(share.shards)
    ranges = zip(share.starts, share.ends, own.column("row_count"), strict=False)
    partial = sum((start, end) != (0, count) for start, end, count in ranges)
    # Every worker refuses a plan with cuts, even one whose own shards are whole.
    if partial or plan.cut_shards or plan.repeated_rows:
        cut = plan.cut_shards or partial
        what = f"cuts {count_noun(cut, 'shard')}" if cut else "repeats rows"
        fault = f"this plan {what}, which a list of paths cannot say"
        raise InputError(f"{fault}; use --format json, or --strategy rows")

    paths, ending = own.column("path"), "\0" if null else "\n"
    separator = re.compile("\0" if null else "[\0\n\r]")
    if path := next(filter(separator.search, paths), None):
        raise InputError(f"{path}: a list cannot hold this name; use {'JSON' if null else '-0'}")
    if destination.path is None and os.isatty(1):
        paths = list(map(printable, paths))
    destination.write(encoded(["".join(path + ending for path in paths)]), b"")
