"""What `verify` found, as text."""

from collections.abc import Callable

from shardflow import _json
from shardflow._text import markdown_code, markdown_table
from shardflow.manifest.verify import VerifyResult


def verdict_json(verdict: VerifyResult) -> str:
    keys = ("path", "kind", "expected", "found")
    findings = [{key: getattr(finding, key) for key in keys} for finding in verdict.findings]
    errors = verdict.errors
    return _json.dumps(
        {"passed": not errors, "errors": errors, "findings": findings, "checked": verdict.checked}
    )


def verdict_metrics(
    verdict: VerifyResult, number: Callable[[int], str] = str, size: Callable[[int], str] = str
) -> dict[str, str]:
    checked = verdict.checked
    compared, listed = checked["shards"], checked["shards_in_manifest"]
    return {
        "Result": "failed" if verdict.errors else "passed",
        "Base": checked["base"],
        "Shards compared": f"{number(compared)} of {number(listed)}",
        "Bytes read": size(checked["bytes_read"]),
        "Sizes compared": number(checked["sizes"]),
        "Digests compared": ", ".join(checked["digests"]) or "none",
        "Row counts compared": number(checked["row_counts"]),
        "Looked for extra files": "yes" if checked["extra_files"] else "no",
        **({"Sample's seed": str(checked["sample"]["seed"])} if "sample" in checked else {}),
    }


def verdict_markdown(verdict: VerifyResult) -> str:
    metrics = (verdict_metrics(verdict) | {"Base": markdown_code(verdict.checked["base"])}).items()
    lines = ["# ShardFlow Verification", "", *markdown_table(("Metric", "Value"), metrics, "lr")]
    if verdict.findings:
        rows = [
            (
                f.path and markdown_code(f.path),
                f.kind,
                "yes" if f.fails else "no",
                markdown_code(f.message),
            )
            for f in verdict.findings
        ]
        lines += [
            "",
            "## Findings",
            "",
            *markdown_table(("Path", "Kind", "Fails", "Detail"), rows, "llll"),
        ]
    return "\n".join(lines)
