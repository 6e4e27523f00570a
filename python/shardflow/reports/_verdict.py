"""What `verify` found, as text."""

from shardflow import _json
from shardflow._text import code, prose, table
from shardflow.manifest._verify import Verdict


def verdict_json(verdict: Verdict) -> str:
    keys = ("path", "kind", "expected", "found")
    findings = [{key: getattr(finding, key) for key in keys} for finding in verdict.findings]
    errors = verdict.errors
    return _json.dumps(
        {"passed": not errors, "errors": errors, "findings": findings, "checked": verdict.checked}
    )


def verdict_markdown(verdict: Verdict) -> str:
    checked = verdict.checked
    metrics = [
        ("Result", "failed" if verdict.errors else "passed"),
        ("Shards compared", f"{checked['shards']} of {checked['shards_in_manifest']}"),
        ("Bytes read", checked["bytes_read"]),
        ("Sizes compared", checked["sizes"]),
        ("Digests compared", ", ".join(checked["digests"]) or "none"),
        ("Row counts compared", checked["row_counts"]),
        ("Looked for extra files", "yes" if checked["extra_files"] else "no"),
        *([("Sample's seed", checked["sample"]["seed"])] if "sample" in checked else []),
    ]
    lines = ["# ShardFlow Verification", "", *table(("Metric", "Value"), metrics, "lr")]
    if verdict.findings:
        rows = [
            (f.path and code(f.path), f.kind, "yes" if f.fails else "no", prose(f.message))
            for f in verdict.findings
        ]
        lines += ["", "## Findings", "", *table(("Path", "Kind", "Fails", "Detail"), rows, "llll")]
    return "\n".join(lines)
