"""`shardflow report`."""

import os
import warnings
from typing import Annotated

from typer import Option

from shardflow.cli._console import warn
from shardflow.cli._options import Manifest, Output, Relative, open_manifest
from shardflow.cli._output import Destination
from shardflow.errors import InputError, _without_secrets
from shardflow.models import ShardManifest
from shardflow.reports._sections import Section, listing
from shardflow.reports._views import Load, diff_view, manifest_view, plan_view, progress_view
from shardflow.storage import local_name
from shardflow.storage._urls import public


def command(
    manifest: Manifest,
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="An older manifest, to show what changed.")
    ] = None,
    relative: Relative = False,
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="A checkpoint, to show progress.")
    ] = None,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="From `plan --all-workers`, to show the balance.")
    ] = None,
    output: Output = None,
) -> None:
    """Describe a dataset in one HTML page that needs no network, reading no shard.

    Example: shardflow report --manifest corpus.json --baseline last-week.json -o report.html
    """
    from shardflow.reports._page import page

    loaded, destination = open_manifest(manifest), Destination(output)
    destination.refuse_any_of(filter(None, (manifest, baseline, checkpoint, plan)), "an input")
    destination.prepare(loaded._table(), local_name(loaded.root or ""))
    sections = manifest_view(loaded)
    if baseline is not None:
        sections += _changes(baseline, loaded, relative)
    if plan is not None:
        sections += _balance(plan, loaded)
    if checkpoint is not None:
        sections += _progress(checkpoint, loaded)
    title = os.path.basename(public(manifest))
    destination.write([page(title, sections, loaded._table())], b"")


def _changes(baseline: str, manifest: ShardManifest, relative: bool) -> list[Section]:
    from shardflow.manifest import diff_manifests

    old = open_manifest(baseline)
    try:
        return diff_view(diff_manifests(old, manifest, relative=relative))
    except InputError as error:
        raise InputError(f"{baseline}: {error}") from None


def _balance(plan: str, manifest: ShardManifest) -> list[Section]:
    from shardflow.planner._files import load_plans

    plans = sorted(load_plans(plan), key=lambda each: each.worker_id)
    if {each.fingerprint for each in plans} - {None, manifest.fingerprint}:
        raise InputError(f"{plan}: not a plan for this manifest, whose fingerprint differs")
    if any(each.fingerprint is None for each in plans):
        known = set(zip(*map(manifest._table().column, ("path", "shard_id")), strict=True))
        for record in (record for each in plans for record in each.records):
            if (record.path, record.shard_id) not in known:
                raise InputError(f"{plan}: not a plan for this manifest, which lacks {record.path}")
    loads = [Load(p.worker_id, len(p.records), p.total_size_bytes, p.total_rows) for p in plans]
    return plan_view(plans[0], loads)


def _progress(checkpoint: str, manifest: ShardManifest) -> list[Section]:
    from shardflow.models._progress import Progress
    from shardflow.reports._progress import progress_summary
    from shardflow.storage._journal import Journal

    # Whoever is sent the page does not see stderr.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        progress = Progress(Journal(checkpoint).load().marks, manifest)
        progress.warn(checkpoint)
    doubts = [_without_secrets(str(each.message)) for each in caught]
    for doubt in doubts:
        warn(doubt)
    return [
        *progress_view(progress_summary(progress, manifest)),
        *listing("Checkpoint warnings", ("Warning",), "l", doubts, lambda d: (d,), is_bad=True),
    ]
