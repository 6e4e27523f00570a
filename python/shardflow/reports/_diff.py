"""A diff as text."""

from shardflow import _json
from shardflow._text import code, table
from shardflow.manifest import diff_manifests
from shardflow.models import ShardManifest

_CATEGORIES = ("added", "removed", "changed")


def diff_to_json(baseline: ShardManifest, candidate: ShardManifest) -> str:
    return _json.dumps(diff_manifests(baseline, candidate))


def diff_to_markdown(baseline: ShardManifest, candidate: ShardManifest) -> str:
    diff = diff_manifests(baseline, candidate)
    counts = [(category.title(), len(diff[category])) for category in _CATEGORIES]
    lines = ["# ShardFlow Manifest Diff", "", *table(("Category", "Count"), counts, "lr")]
    for category in filter(diff.get, _CATEGORIES):
        lines += ["", f"## {category.title()}", ""]
        lines += [f"- {code(entry['path'])}" for entry in diff[category]]
    if "unicode_variants" in diff:
        lines += ["", "## Same Name in Another Unicode Normalisation (NFC, NFD)", ""]
        lines += [f"- {code(pair['candidate'])}" for pair in diff["unicode_variants"]]
    return "\n".join(lines)
