"""Keeps users' text as text in terminals and Markdown, and words numbers for people."""

import codecs
import re
from collections.abc import Iterable, Sequence

# What a terminal obeys: controls other than white space, line separators and direction marks.
CONTROLS = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)
# What a CI runner obeys in its log: `::` first on a line, and `##[` or `##vso[` anywhere.
_COMMAND = re.compile(r"((?:^|[\r\n])\s*):(?=:)|#(?=#(?:vso)?\[)")
# What Markdown renderers make into a link or a mention, even with no markup around it.
_AUTOLINK = re.compile(r"//|\bwww\.|@|#\d|\b(?:mailto|xmpp):", re.IGNORECASE)


def strip_bom(data: bytes) -> bytes:
    """Drop a text file's byte order mark, and turn UTF-16 into UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def printable(text: str) -> str:
    """Spell out line breaks, escape codes, direction marks, CI commands and invalid bytes."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else _spell(letter) for letter in text)
    return without_commands(text)


def without_controls(text: str) -> str:
    """Like `printable`, but keep white space, and the joiners that some scripts need."""
    return without_commands(CONTROLS.sub(lambda found: _spell(found[0]), text))


def without_commands(lines: str) -> str:
    if "::" not in lines and "##" not in lines:
        return lines
    return _COMMAND.sub(lambda found: (found[1] or "") + _spell(found[0][-1]), lines)


def _spell(letter: str) -> str:
    if "\udc80" <= letter <= "\udcff":
        return f"\\x{ord(letter) - 0xDC00:02x}"
    return f"\\x{ord(letter):02x}" if letter in ":#" else letter.encode("unicode_escape").decode()


def markdown_code(text: str) -> str:
    """Return a Markdown code span."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text.strip("` ") != text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_text(text: str) -> str:
    """Return Markdown that shows exactly `text`. `markdown_table` escapes the pipes."""
    if _AUTOLINK.search(text):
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


def count_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
