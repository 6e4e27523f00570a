"""What `verify` found, as JSON, Markdown or sections."""

from collections.abc import Callable
from typing import Any

from shardflow import _json
from shardflow._text import markdown_code, markdown_section, markdown_table
from shardflow.errors import FormatError
from shardflow.manifest.verify import Coverage, Finding, Sample, VerifyResult
from shardflow.models.type_checks import NULL, Types, require_types
from shardflow.reports.sections import (
    Section,
    format_bytes,
    format_count,
    key_value_section,
    list_section,
)

_FINDING_TYPES: Types = {"path": (str, NULL), "kind": (str,), "message": (str,), "fails": (bool,)}
_CHECKED_TYPES: Types = {
    **dict.fromkeys(Coverage._fields, (int,)),
    **dict.fromkeys(("base", "fingerprint"), (str,)),
    "digests": (list,),
    "extra_files": (bool,),
    "sample": (dict, NULL),
}


def verification_json(result: VerifyResult) -> str:
    findings = [finding._asdict() for finding in result.findings]
    checked, errors = result.checked._asdict(), result.errors
    if result.sample is not None:
        checked["sample"] = result.sample._asdict()
    return _json.dumps(
        {"passed": not errors, "errors": errors, "findings": findings, "checked": checked}
    )


def parse_verification(data: Any) -> VerifyResult:
    """Undo `verification_json`."""
    if not (isinstance(data, dict) and isinstance(data.get("checked"), dict)):
        raise FormatError("not the JSON that `verify` prints")
    checked = data["checked"]
    if "fingerprint" not in checked:
        raise FormatError("it does not say which manifest it is of; run `verify` again")
    require_types(data, {"findings": (list,)})
    require_types(checked, _CHECKED_TYPES, "checked")
    for finding in data["findings"]:
        require_types(finding, _FINDING_TYPES, "a finding")
    sample = checked.get("sample")
    return VerifyResult(
        [Finding(*map(each.get, Finding._fields)) for each in data["findings"]],
        Coverage(*map(checked.get, Coverage._fields))._replace(
            digests=list(map(str, checked["digests"]))
        ),
        sample and Sample(*map(sample.get, Sample._fields)),
    )


def verification_markdown(result: VerifyResult) -> str:
    metrics = _metrics(result, str, str) | {"Base": markdown_code(result.checked.base)}
    lines = ["# ShardFlow Verification", ""]
    lines += markdown_table(("Metric", "Value"), metrics.items(), "lr")
    if result.findings:
        rows = [
            (f.path and markdown_code(f.path), f.kind, _yes_no(f.fails), markdown_code(f.message))
            for f in result.findings
        ]
        table = markdown_table(("Path", "Kind", "Fails", "Detail"), rows, "llll")
        lines += markdown_section("Findings", table)
    return "\n".join(lines)


def verification_sections(result: VerifyResult) -> list[Section]:
    failed, metrics = bool(result.errors), _metrics(result, format_count, format_bytes)
    return [
        key_value_section("Verification", metrics, is_bad=failed),
        *list_section(
            "Findings",
            ("Kind", "Fails", "Detail"),
            "lll",
            sorted(result.findings, key=lambda finding: not finding.fails),
            lambda finding: (finding.kind, _yes_no(finding.fails), finding.message),
            is_bad=failed,
        ),
    ]


def _metrics(
    result: VerifyResult, count: Callable[[int], str], size: Callable[[int], str]
) -> dict[str, str]:
    """Describe what was checked. `count` and `size` format the numbers."""
    checked = result.checked
    return {
        "Result": "failed" if result.errors else "passed",
        "Base": checked.base,
        "Files compared": f"{count(checked.shards)} of {count(checked.shards_in_manifest)}",
        "Bytes read": size(checked.bytes_read),
        "Sizes compared": count(checked.sizes),
        "Digests compared": ", ".join(checked.digests) or "none",
        "Row counts compared": count(checked.row_counts),
        "Looked for extra files": _yes_no(checked.extra_files),
        **({"Sample's seed": str(result.sample.seed)} if result.sample else {}),
    }


def _yes_no(value: bool) -> str:
    return "yes" if value else "no"
