"""One HTML page that needs nothing else."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files

from shardflow._text import printable
from shardflow.models.table import Table
from shardflow.reports._shard_list import packed
from shardflow.reports.sections import Bar, Cell, Section

_MOST_BYTES = 4_900_000
_LONGEST_CELL = 400
_ASSETS = ("_page.css", "_page.js")

_PAGE = """<!doctype html>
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


def page(title: str, sections: Sequence[Section], shards: Table) -> bytes:
    style, script = (files(__package__).joinpath(n).read_text("utf-8") for n in _ASSETS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    opening = _PAGE.format(
        # Should a name ever get through as markup, it can run nothing and fetch nothing.
        policy=f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'",
        title=_text(title),
        style=style,
        links=" ".join(f'<a href="#{_anchor(s)}">{_text(s.title)}</a>' for s in sections),
        sections="\n".join(map(_section, sections)),
    ).encode()
    paths, columns, note = packed(shards, max(_MOST_BYTES - len(opening), 100_000))
    ending = _ENDING.format(note=_text(note), paths=paths, columns=columns, script=script)
    return opening + ending.encode()


def _anchor(section: Section) -> str:
    return "-".join(section.title.lower().split())


def _section(section: Section) -> str:
    def row(tag: str, cells: Sequence[Cell]) -> str:
        drawn = (_cell(tag, cell, side) for cell, side in zip(cells, section.align, strict=True))
        return f"<tr>{''.join(drawn)}"

    is_chart = isinstance(section.rows[0][-1], Bar) and len(section.align) <= 3
    classes = ["half" if is_chart else "wide", *["bad"] * section.is_bad]
    classes += ["facts"] * (not section.headings)
    head = f"<thead>{row('th', section.headings)}" if section.headings else ""
    body = "\n".join(row("td", cells) for cells in section.rows)
    return (
        f'<section id="{_anchor(section)}" class="{" ".join(classes)}">'
        f'<h2>{_text(section.title)}</h2><div class="scroll"><table>{head}<tbody>\n{body}'
        f"</table></div><p>{_text(section.note)}</p></section>"
    )


def _cell(tag: str, cell: Cell, side: str) -> str:
    if isinstance(cell, Bar):
        fill = f'<div style="width:{cell.fraction:.2%}"></div>' if cell.fraction else ""
        return '<td class="bar">' + (f"<span>{fill}</span>" if cell.has_track else fill)
    return f'<{tag} class="{side}">{_text(cell)}'


def _text(text: str) -> str:
    text, half = printable(text), _LONGEST_CELL // 2
    shown = text if len(text) <= _LONGEST_CELL else f"{text[:half]}…{text[-half:]}"
    return html.escape(shown, quote=False)
