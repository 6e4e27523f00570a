"""Turns manifests, diffs and plans into summaries, JSON text and Markdown.

None of these functions reads a shard.
"""

# Each subject, such as a summary, a diff or a plan, has one module with all of its formats. Those
# include the sections that a terminal or an HTML page shows.

from typing import TYPE_CHECKING

from shardflow._lazy import lazy_names

if TYPE_CHECKING:
    from shardflow.reports.diff import diff_to_json, diff_to_markdown
    from shardflow.reports.fields import manifest_schema_json, manifest_schema_markdown
    from shardflow.reports.plans import (
        all_worker_plans_json,
        worker_plan_json,
        worker_plan_markdown,
    )
    from shardflow.reports.summary import (
        manifest_summary,
        manifest_summary_json,
        manifest_summary_markdown,
    )
else:
    __getattr__, __dir__ = lazy_names(globals(), "summary", "plans", "fields", "diff")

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
