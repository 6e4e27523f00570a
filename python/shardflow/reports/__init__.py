"""Summaries, diffs, plans and the manifest's fields, as JSON and Markdown.

The commands also draw them as tables and as a page.
"""

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names

if TYPE_CHECKING:
    from shardflow.reports._fields import manifest_schema_json, manifest_schema_markdown
    from shardflow.reports._plans import (
        all_worker_plans_json,
        worker_plan_json,
        worker_plan_markdown,
    )
    from shardflow.reports._summary import (
        manifest_summary,
        manifest_summary_json,
        manifest_summary_markdown,
    )
    from shardflow.reports.diff import diff_to_json, diff_to_markdown
else:
    __getattr__, __dir__ = lazy_names(globals(), "_summary", "_plans", "_fields", "diff")

__all__ = [
    "all_worker_plans_json",
    "diff_to_json",
    "diff_to_markdown",
    "manifest_schema_json",
    "manifest_schema_markdown",
    "manifest_summary",
    "manifest_summary_json",
    "manifest_summary_markdown",
    "worker_plan_json",
    "worker_plan_markdown",
]
