"""Prepares text for people: escapes what comes from their data, and formats counts and sizes.

A file's name can hold anything, so it must not reach a terminal, a CI log or Markdown unescaped.
"""

import codecs
import re
from collections.abc import Iterable, Sequence

# The patterns are compiled at their first use, which most commands never reach.
# A terminal obeys these: control codes other than white space, line separators, direction marks.
CONTROLS = r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
# A CI runner obeys these in its log: `::` first on a line, and `##[` or `##vso[` anywhere.
_CI_COMMAND = r"((?:^|[\r\n])\s*):(?=:)|#(?=#(?:vso)?\[)"
# Markdown renderers turn these into a link or a mention, even with no markup around them.
_AUTOLINK = r"(?i)//|\bwww\.|@|#\d|\b(?:mailto|xmpp):"


def strip_bom(data: bytes) -> bytes:
    """Drop a text file's byte order mark, and turn UTF-16 into UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def printable(text: str) -> str:
    """Escape line breaks, escape codes, direction marks, CI commands and invalid bytes."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _escape_char(char) for char in text)
    return escape_ci_commands(text)


def escape_controls(text: str) -> str:
    """Like `printable`, but keep white space, and the joiners that some scripts need."""
    return escape_ci_commands(re.sub(CONTROLS, lambda match: _escape_char(match[0]), text))


def escape_ci_commands(lines: str) -> str:
    """Escape one character of anything that a CI runner would take for a command."""
    if "::" not in lines and "##" not in lines:
        return lines
    return re.sub(_CI_COMMAND, lambda found: (found[1] or "") + _escape_char(found[0][-1]), lines)


def _escape_char(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # stands for a byte that was not valid UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return f"\\x{ord(char):02x}" if char in ":#" else char.encode("unicode_escape").decode()


def markdown_code(text: str) -> str:
    """Return a Markdown code span."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text.strip("` ") != text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_text(text: str) -> str:
    """Return Markdown that shows exactly `text`. `markdown_table` escapes the pipes."""
    if re.search(_AUTOLINK, text):
        return markdown_code(text)
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", printable(text))


def markdown_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], align: str
) -> list[str]:
    """Return a Markdown table's lines. `align` has `l` or `r` for each column; None shows as -."""

    def line(cells: Iterable[object]) -> str:
        texts = ("-" if cell is None else str(cell).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    rule = ("---:" if side == "r" else "---" for side in align)
    return [line(headings), line(rule), *map(line, rows)]


def markdown_section(title: str, body: Sequence[str]) -> list[str]:
    """Return the lines of a second-level section, or none if its body is empty."""
    return ["", f"## {title}", "", *body] if body else []


def count_noun(number: int, noun: str) -> str:
    """Return "1 shard" or "1,200 shards"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def readable_size(size: float) -> str:
    """Return a number of bytes to three digits, in powers of 1,000, as in "1.25 GB"."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
