"""Names columns and the fields inside them, and finds out which of those some rows have.

A *path* is a column's name, and then the names of any nested fields, each after a null character.
"""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

from shardflow._rows.expr.nodes import ColumnExpr, Expr, FieldExpr
from shardflow._rows.values.types import Map

_SEPARATOR = "\0"
_MAX_NAMES_SHOWN = 8


def top_level(path: str) -> str:
    return path.partition(_SEPARATOR)[0]


def paths_in(expr: Expr) -> set[str]:
    """Return the paths that an expression reads, with those that lead to them."""
    if isinstance(expr, ColumnExpr):
        return {expr.name}
    paths = set().union(*(paths_in(x) for x in vars(expr).values() if isinstance(x, Expr)))
    if isinstance(expr, FieldExpr) and isinstance(expr.parent, ColumnExpr | FieldExpr) and paths:
        paths.add(max(paths, key=len) + _SEPARATOR + expr.name)
    return paths


def paths_of(record_or_schema: Any, wanted: Collection[str]) -> set[str]:
    """Return the columns of a dict or an Arrow schema, and the fields beside each wanted one."""
    columns = _children(record_or_schema) or {}
    found = set(map(str, columns))
    for path in (path for path in wanted if _SEPARATOR in path):
        *parents, _ = path.split(_SEPARATOR)
        children: dict[Any, Any] | None = columns
        for name in parents:
            children = children and _children(children.get(name))
        prefix = "".join(name + _SEPARATOR for name in parents)
        found.update([path] if children is None else (f"{prefix}{name}" for name in children))
    return found


def _children(value: Any) -> dict[Any, Any] | None:
    """Return the fields of a value or an Arrow type. A map may have any, so it gives None."""
    if isinstance(value, dict):
        return None if isinstance(value, Map) else value
    if type(value).__name__ in ("Schema", "StructType"):
        return {field.name: field.type for field in value}
    return None if type(value).__name__ == "MapType" or hasattr(value, "storage_type") else {}


def describe_absent(path: str, known: Iterable[str], lead: str = "their columns include") -> str:
    """Spell a path for a message, and then the names that might have been meant."""
    *parents, name = path.split(_SEPARATOR)
    beside = (each.split(_SEPARATOR) for each in known)
    by_folded = {each[-1].casefold(): each[-1] for each in beside if each[:-1] == parents}
    nearest = difflib.get_close_matches(name.casefold(), by_folded)
    shown = [by_folded[each] for each in nearest] or list(by_folded.values())[:_MAX_NAMES_SHOWN]
    lead = "the nearest names are" if nearest else "its fields include" if parents else lead
    spelled = "".join(f"[{each!r}]" if n else repr(each) for n, each in enumerate([*parents, name]))
    return spelled + (f"; {lead} {', '.join(f'{each!r:.80}' for each in shown)}" if shown else "")
