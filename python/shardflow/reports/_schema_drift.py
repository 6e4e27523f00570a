"""Finds where the schemas of a manifest's shards disagree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Columns = list[dict[str, str]]


class SchemaUse(NamedTuple):
    """How many shards have one schema, and the path of the first."""

    shards: int
    path: str


# A token of a type's text is a field's name, the start of a nested type, a whole simple type, or
# one character of punctuation.
_TYPE_TOKEN = r'"(?:\\.|[^"\\])*": |\w+: |\w+<|\w+(?:\([^)]*\)|\[[^\]]*\])?|.'
# The types of JSON's values, which say less, and how the types that they agree with begin.
_JSON_TYPES = {
    "number": ("int", "uint", "halffloat", "float", "double", "decimal"),
    "list": ("list<",),
    "struct": ("struct<", "map<"),
}


def find_schema_drift(
    schemas: Mapping[str, Columns], uses: Mapping[str, SchemaUse]
) -> list[dict[str, Any]]:
    """Return each disagreement, with how many shards have it and the first of them."""
    if len(uses) < 2:
        return []
    # For each column, its type in each schema that has it.
    types_by_column: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for schema_id in uses:
        for column in schemas[schema_id]:
            types_by_column[column["name"]].setdefault(schema_id, column["type"])

    total = sum(each.shards for each in uses.values())
    drift: list[dict[str, Any]] = []
    for name, types in types_by_column.items():
        drift += _type_conflicts(name, types, uses)
        if len(types) < len(uses):
            lacking = next(schema_id for schema_id in uses if schema_id not in types)
            count = total - sum(uses[schema_id].shards for schema_id in types)
            entry = {"kind": "missing", "column": name, "path": uses[lacking].path}
            drift.append(
                {**entry, "shard_count": count, "other_path": uses[next(iter(types))].path}
            )
    return [*drift, *_order_conflicts(schemas, uses)]


def _type_conflicts(
    column: str, types: Mapping[str, str], uses: Mapping[str, SchemaUse]
) -> Iterator[dict[str, Any]]:
    """Yield each type of this column that conflicts with a more common one."""
    first_path: dict[str, str] = {}
    shards: defaultdict[str, int] = defaultdict(int)
    for schema_id, type_name in types.items():
        first_path.setdefault(type_name, uses[schema_id].path)
        shards[type_name] += uses[schema_id].shards

    # Two types that conflict may each agree with a third that has a null, so a type is compared
    # with all that were accepted before it.
    accepted: list[str] = []
    for type_name in sorted(shards, key=lambda type_name: -shards[type_name]):
        other = next((other for other in accepted if not _types_agree(type_name, other)), None)
        if other is None:
            accepted.append(type_name)
            continue
        yield {
            "kind": "type",
            "column": column,
            "type": type_name,
            "path": first_path[type_name],
            "shard_count": shards[type_name],
            "other_type": other,
            "other_path": first_path[other],
        }


def _types_agree(first: str, second: str) -> bool:
    """Return whether the types are equal wherever neither has null, at any depth."""
    if first in _JSON_TYPES or second in _JSON_TYPES:
        loose, other = (first, second) if first in _JSON_TYPES else (second, first)
        return other in (loose, "null") or other.startswith(_JSON_TYPES[loose])
    if "null" in (first, second):
        return True
    left, right = iter(re.findall(_TYPE_TOKEN, first)), iter(re.findall(_TYPE_TOKEN, second))
    for one in left:
        other = next(right, "")
        if one == "null":
            _skip_nested(other, right)
        elif other == "null":
            _skip_nested(one, left)
        elif one != other:
            return False
    return next(right, None) is None


def _skip_nested(token: str, rest: Iterator[str]) -> None:
    """If the token opens a nested type, consume the rest of that type."""
    depth = int(token.endswith("<"))
    while depth and (token := next(rest, "")):
        depth += token.endswith("<") - (token == ">")


def _order_conflicts(
    schemas: Mapping[str, Columns], uses: Mapping[str, SchemaUse]
) -> Iterator[dict[str, Any]]:
    """Yield each schema that has the columns of a more common one, in another order."""
    usual: dict[frozenset[str], tuple[list[str], str]] = {}
    for schema_id, (count, path) in sorted(uses.items(), key=lambda item: -item[1].shards):
        names = [column["name"] for column in schemas[schema_id]]
        order, other_path = usual.setdefault(frozenset(names), (names, path))
        moved = next((a for a, b in zip(names, order, strict=False) if a != b), None)
        if moved is not None:
            entry = {"kind": "order", "column": moved, "path": path}
            yield {**entry, "shard_count": count, "other_path": other_path}
