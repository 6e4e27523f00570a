"""Sizes as people type them."""

import re
from fractions import Fraction

import typer


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i)?)?b?", text.strip().lower())
    if match is None:
        raise typer.BadParameter(f"{text!r} is not a size such as 1500, 10MB or 2GiB")
    scale: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return round(Fraction(match[1]) * scale)
