"""Usage: judge.py RESULTS.json SUMMARY.md. Exits 1 if a ratio is clearly below its floor."""

import json
import sys
from pathlib import Path

FLOORS = json.loads(Path(__file__).with_name("floors.json").read_text())
# Ratios on a shared machine vary by about a tenth.
CLEARLY_BELOW = 0.85


def judge(results):
    """Return the summary, and whether all is well."""
    machine = results["machine_info"]
    measured = {b["name"].removeprefix("test_"): b["extra_info"] for b in results["benchmarks"]}
    lines = [
        "## Benchmarks",
        "",
        f"{machine['processor']}; {machine['cores']} cores. Ratios of medians, from one run.",
        "",
        "| Job | Peer | Times as fast | Floor | Verdict |",
        "|---|---|--:|--:|---|",
    ]
    passed = True
    for name, floors in FLOORS.items():
        # A floor goes by the best kernel that the CPU has, whichever one was used.
        floor = next(floors[key] for key in floors if key in (*machine["kernels"], "any"))
        figures = measured.get(name, {})
        ratio = figures.get("times as fast", 0)
        holds = ratio >= floor * CLEARLY_BELOW
        verdict = "ok" if ratio >= floor else "near the floor" if holds else "**too slow**"
        if not figures:
            verdict = "**not measured**"
        lines.append(f"| {name} | {figures.get('peer', '')} | {ratio:.2f} | {floor} | {verdict} |")
        passed &= holds
    return "\n".join(lines) + "\n", passed


if __name__ == "__main__":
    summary, passed = judge(json.loads(Path(sys.argv[1]).read_text()))
    Path(sys.argv[2]).write_text(summary)
    print(summary)
    sys.exit(not passed)
