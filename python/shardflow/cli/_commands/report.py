"""`shardflow report`: describes a dataset in one HTML page."""

import os
import warnings
from collections.abc import Callable
from typing import Annotated

from typer import BadParameter, Option

from shardflow._storage.documents import read_json
from shardflow._storage.paths import local_name
from shardflow._storage.urls import redact_url
from shardflow.cli._console import warn
from shardflow.cli._inputs import open_manifest
from shardflow.cli._options import Manifest, Output, Relative
from shardflow.cli._output import Destination
from shardflow.errors import InputError, prefix_input_errors, redact_secrets
from shardflow.manifest.diff import diff_manifests
from shardflow.models import ShardManifest
from shardflow.reports.diff import diff_sections
from shardflow.reports.plans import saved_plan_sections
from shardflow.reports.sections import Section, list_section
from shardflow.reports.summary import summary_sections


def command(
    manifest: Manifest,
    baseline: Annotated[
        str | None,
        Option(metavar="FILE", help="Also show what has changed since this older manifest."),
    ] = None,
    relative: Relative = False,
    checkpoint: Annotated[
        str | None,
        Option(metavar="FILE", help="Also show the progress and the failures in this checkpoint."),
    ] = None,
    plan: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also show each worker's load in this file from `shardflow plan --all-workers`.",
        ),
    ] = None,
    verify: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also show the result in this file, which holds the JSON that `shardflow verify` "
            "printed.",
        ),
    ] = None,
    output: Output = None,
) -> None:
    """Describe a dataset in one HTML page.

    The page is a single file that needs no network to view. No shard is read.

    Example: shardflow report --manifest corpus.json --baseline last-week.json -o report.html
    """
    from shardflow.reports.page import render_page

    if relative and baseline is None:
        raise BadParameter("--relative is for --baseline")
    # Whoever is sent the page does not see stderr, so the warnings go on the page too.
    messages: list[str] = []

    def warn_both(message: str) -> None:
        warn(message)
        messages.append(redact_secrets(message))

    loaded = open_manifest(manifest, may_be_invalid=True, warn=warn_both)
    old = None if baseline is None else open_manifest(baseline, may_be_invalid=True, warn=warn_both)
    destination = Destination(output)
    destination.refuse_any_of([manifest, baseline, checkpoint, plan, verify], "an input")
    for each in [loaded] if old is None else [old, loaded]:
        destination.prepare(each._table(), local_name(each.root or ""))

    sections = summary_sections(loaded)
    if verify is not None:
        sections[1:1] = _read_verification(verify, loaded)
    if old is not None:
        with prefix_input_errors(str(baseline)):
            sections += diff_sections(diff_manifests(old, loaded, relative=relative))
    if plan is not None:
        sections += _read_plan(plan, loaded)
    if checkpoint is not None:
        sections += _read_checkpoint(checkpoint, loaded, warn_both)
    top = list_section("Warnings", ("Warning",), "l", messages, lambda text: (text,), is_bad=True)
    title = os.path.basename(redact_url(manifest))
    destination.write([render_page(title, top + sections, loaded._table())], b"")


def _read_verification(path: str, manifest: ShardManifest) -> list[Section]:
    from shardflow.reports.verification import parse_verification, verification_sections

    result = read_json(path, parse_verification)
    if result.checked.fingerprint != manifest.fingerprint:
        raise InputError(f"{path}: it is the result of verifying another manifest")
    return verification_sections(result)


def _read_plan(path: str, manifest: ShardManifest) -> list[Section]:
    from shardflow.planner.files import load_plans

    plans = load_plans(path)
    with prefix_input_errors(path):
        return saved_plan_sections(plans, manifest)


def _read_checkpoint(
    checkpoint: str, manifest: ShardManifest, on_warning: Callable[[str], None]
) -> list[Section]:
    from shardflow.checkpoint.operations import load_progress
    from shardflow.reports.progress import progress_sections, progress_summary

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        progress = load_progress(checkpoint, manifest)
    for warning in caught:
        on_warning(str(warning.message))
    return progress_sections(progress_summary(progress, manifest))
