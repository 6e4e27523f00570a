"""Usage: chart.py build/bench.json docs/speed.svg. Draws the README's chart from `make bench`."""

import json
import sys
from html import escape
from pathlib import Path

WORKLOADS = {
    "test_cold[128x32MiB]": "On disk: 128 files of 32 MiB",
    "test_cold[larger-than-memory]": "On disk: 1.3 times the memory",
    "test_index_small_files[evicted]": "On disk: 200,000 files of 4 KiB",
    "test_index[128x32MiB]": "Cached: 128 files of 32 MiB",
    "test_index[300-log-normal]": "Cached: 300 files of mixed sizes",
    "test_index[1x1GiB]": "Cached: one file of 1 GiB",
    "test_index_small_files[cached]": "Cached: 200,000 files of 4 KiB",
}
WIDTH, LEFT, TOP, ROW, LONGEST = 680, 230, 62, 26, 390


def chart(results):
    figures = {each["name"]: each["extra_info"] for each in results["benchmarks"]}
    ratios = {label: figures[name]["times as fast as rhash"] for name, label in WORKLOADS.items()}
    machine = results["machine_info"]
    scale, bottom = LONGEST / max(1, *ratios.values()), TOP + ROW * len(ratios)
    title = "shardflow index: times as fast as rhash --sha256 on every core"
    method = f"{machine['processor']}; {machine['cores']} cores; medians"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1c2330">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="16" y="26" font-size="15" font-weight="bold">{title}</text>',
        f'<text x="16" y="45" fill="#5c6675">{escape(method)}</text>',
    ]
    for row, (label, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, ratio * scale
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="18" fill="#2563b8"/>',
            f'<text x="{LEFT + max(length, scale) + 6:.1f}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    parts += [
        f'<path d="M{LEFT + scale:.1f} {TOP - 4}V{bottom}" stroke="#1c2330" stroke-dasharray="3"/>',
        f'<text x="{LEFT + scale:.1f}" y="{bottom + 15}" text-anchor="middle">rhash</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chart(json.loads(Path(sys.argv[1]).read_text())))
