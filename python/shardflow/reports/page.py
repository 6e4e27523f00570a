"""Renders sections and a searchable list of shards as one self-contained HTML page."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files

from shardflow._text import printable
from shardflow.models.table import Table
from shardflow.reports._shard_list import encode_shard_list
from shardflow.reports.sections import Bar, Cell, Section

# The page is to stay under 5 MB. The margin is for the script and the markup after the list.
_MAX_PAGE_BYTES = 4_900_000
_MIN_LIST_BYTES = 100_000
_MAX_CELL_LENGTH = 400
_ASSETS = ("_page.css", "_page.js")

_OPENING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="shardflow">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
<header><h1>{title}</h1><nav>{links} <a href="#shards">Shards</a></nav></header>
<main>
{sections}
<section id="shards" class="wide"><h2>Shards</h2>
<input type="search" aria-label="Search the shards" placeholder="Path, format or problem" disabled>
<span role="status">The list needs JavaScript.</span>
<div class="scroll"><table><thead><tr>
<th><button>Path</button><th class="r"><button>Size</button><th class="r"><button>Rows</button>
<th><button>Format</button><th><button>Problem</button>
<tbody></table></div>
<button id="more" hidden>Show more</button>
"""
_ENDING = """<p>{note}</p></section>
</main>
<script type="text/plain" id="paths">{paths}</script>
<script type="text/plain" id="columns">{columns}</script>
<script>{script}</script>
</html>
"""


def render_page(title: str, sections: Sequence[Section], shards: Table) -> bytes:
    style, script = (files(__package__).joinpath(n).read_text("utf-8") for n in _ASSETS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    opening = _OPENING.format(
        # Should a name ever get through as markup, it can run nothing and fetch nothing.
        policy=f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'",
        title=_escape(title),
        style=style,
        links=" ".join(f'<a href="#{_anchor(s)}">{_escape(s.title)}</a>' for s in sections),
        sections="\n".join(map(_render_section, sections)),
    ).encode()
    budget = max(_MAX_PAGE_BYTES - len(opening), _MIN_LIST_BYTES)
    paths, columns, note = encode_shard_list(shards, budget)
    ending = _ENDING.format(note=_escape(note), paths=paths, columns=columns, script=script)
    return opening + ending.encode()


def _anchor(section: Section) -> str:
    return "-".join(section.title.lower().split())


def _render_section(section: Section) -> str:
    def row(tag: str, cells: Sequence[Cell]) -> str:
        rendered = (
            _render_cell(tag, cell, side) for cell, side in zip(cells, section.align, strict=True)
        )
        return f"<tr>{''.join(rendered)}"

    is_chart = isinstance(section.rows[0][-1], Bar) and len(section.align) <= 3
    classes = ["half" if is_chart else "wide", *["bad"] * section.is_bad]
    classes += ["facts"] * (not section.headings)
    head = f"<thead>{row('th', section.headings)}" if section.headings else ""
    body = "\n".join(row("td", cells) for cells in section.rows)
    return (
        f'<section id="{_anchor(section)}" class="{" ".join(classes)}">'
        f'<h2>{_escape(section.title)}</h2><div class="scroll"><table>{head}<tbody>\n{body}'
        f"</table></div><p>{_escape(section.note)}</p></section>"
    )


def _render_cell(tag: str, cell: Cell, side: str) -> str:
    if isinstance(cell, Bar):
        fill = f'<div style="width:{cell.fraction:.2%}"></div>' if cell.fraction else ""
        return '<td class="bar">' + (f"<span>{fill}</span>" if cell.has_track else fill)
    return f'<{tag} class="{side}">{_escape(cell)}'


def _escape(text: str) -> str:
    """Escape text for HTML, and cut the middle out of any that is very long."""
    text, half = printable(text), _MAX_CELL_LENGTH // 2
    shown = text if len(text) <= _MAX_CELL_LENGTH else f"{text[:half]}…{text[-half:]}"
    return html.escape(shown, quote=False)
