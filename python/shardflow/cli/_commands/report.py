"""`shardflow report`."""

import os
import warnings
from collections.abc import Callable
from typing import Annotated

from typer import BadParameter, Option

from shardflow._storage.paths import local_name
from shardflow._storage.urls import redact_url
from shardflow.cli._console import warn
from shardflow.cli._options import Manifest, Output, Relative, open_manifest
from shardflow.cli._output import Destination
from shardflow.errors import InputError, redact_secrets
from shardflow.models import ShardManifest
from shardflow.reports.sections import Section, listing
from shardflow.reports.views import Load, diff_view, manifest_view, plan_view, progress_view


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
    from shardflow.reports.page import page

    if relative and baseline is None:
        raise BadParameter("--relative is for --baseline")
    # Whoever is sent the page does not see stderr.
    doubts: list[str] = []

    def doubt(message: str) -> None:
        warn(message)
        doubts.append(redact_secrets(message))

    loaded = open_manifest(manifest, may_be_invalid=True, warn=doubt)
    old = None if baseline is None else open_manifest(baseline, may_be_invalid=True, warn=doubt)
    destination = Destination(output)
    destination.refuse_any_of(filter(None, (manifest, baseline, checkpoint, plan)), "an input")
    for each in [loaded] if old is None else [old, loaded]:
        destination.prepare(each._table(), local_name(each.root or ""))

    sections = manifest_view(loaded)
    if old is not None:
        sections += _changes(str(baseline), old, loaded, relative)
    if plan is not None:
        sections += _balance(plan, loaded)
    if checkpoint is not None:
        sections += _progress(checkpoint, loaded, doubt)
    sections[:0] = listing("Warnings", ("Warning",), "l", doubts, lambda d: (d,), is_bad=True)
    title = os.path.basename(redact_url(manifest))
    destination.write([page(title, sections, loaded._table())], b"")


def _changes(
    baseline: str, old: ShardManifest, manifest: ShardManifest, relative: bool
) -> list[Section]:
    from shardflow.manifest import diff_manifests

    try:
        return diff_view(diff_manifests(old, manifest, relative=relative))
    except InputError as error:
        raise InputError(f"{baseline}: {error}") from None


def _balance(plan: str, manifest: ShardManifest) -> list[Section]:
    from shardflow.planner.files import load_plans

    plans = sorted(load_plans(plan), key=lambda each: each.worker_id)
    if {each.fingerprint for each in plans} - {None, manifest.fingerprint}:
        cause = "it is of other shards, or of an index with another --hash"
        raise InputError(f"{plan}: not a plan for this manifest: {cause}")
    if any(each.fingerprint is None for each in plans):
        known = set(zip(*map(manifest._table().column, ("path", "shard_id")), strict=True))
        for record in (record for each in plans for record in each.records):
            if (record.path, record.shard_id) not in known:
                raise InputError(f"{plan}: not a plan for this manifest, which lacks {record.path}")
    loads = [Load(p.worker_id, len(p.records), p.total_size_bytes, p.total_rows) for p in plans]
    if len(plans) != plans[0].worker_count:
        return plan_view(plans[0], loads)
    planned = {record.path for each in plans for record in each.records}
    return plan_view(plans[0], loads, left_out=len(manifest._table()) - len(planned))


def _progress(
    checkpoint: str, manifest: ShardManifest, doubt: Callable[[str], None]
) -> list[Section]:
    from shardflow.checkpoint.operations import load_progress
    from shardflow.reports.progress import progress_summary

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        progress = load_progress(checkpoint, manifest)
    for each in caught:
        doubt(str(each.message))
    return progress_view(progress_summary(progress, manifest))
