"""Finds where the schemas of a manifest's shards disagree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Columns = list[dict[str, str]]


class Users(NamedTuple):
    """The shards that have one schema: how many, and the first."""

    shards: int
    path: str


# A field's name, the start of a nested type, a whole simple type, or punctuation.
_TOKEN = r'"(?:\\.|[^"\\])*": |\w+: |\w+<|\w+(?:\([^)]*\)|\[[^\]]*\])?|.'


def schema_drift(
    schemas: Mapping[str, Columns], users: Mapping[str, Users]
) -> list[dict[str, Any]]:
    """Return each disagreement, with how many shards have it and the first of them."""
    if len(users) < 2:
        return []
    holders: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for schema_id in users:
        for column in schemas[schema_id]:
            holders[column["name"]].setdefault(schema_id, column["type"])

    total = sum(each.shards for each in users.values())
    drift: list[dict[str, Any]] = []
    for name, types in holders.items():
        drift += _conflicts(name, types, users)
        if len(types) < len(users):
            lacking = next(schema_id for schema_id in users if schema_id not in types)
            count = total - sum(users[schema_id].shards for schema_id in types)
            entry = {"kind": "missing", "column": name, "path": users[lacking].path}
            drift.append(
                {**entry, "shard_count": count, "other_path": users[next(iter(types))].path}
            )
    return [*drift, *_reorderings(schemas, users)]


def _conflicts(
    column: str, types: Mapping[str, str], users: Mapping[str, Users]
) -> Iterator[dict[str, Any]]:
    first_path: dict[str, str] = {}
    shards: defaultdict[str, int] = defaultdict(int)
    for schema_id, kind in types.items():
        first_path.setdefault(kind, users[schema_id].path)
        shards[kind] += users[schema_id].shards

    # Null agrees with both of two types that conflict, so each is held against all accepted so far.
    accepted: list[str] = []
    for kind in sorted(shards, key=lambda kind: -shards[kind]):
        other = next((other for other in accepted if not _agree(kind, other)), None)
        if other is None:
            accepted.append(kind)
            continue
        yield {
            "kind": "type",
            "column": column,
            "type": kind,
            "path": first_path[kind],
            "shard_count": shards[kind],
            "other_type": other,
            "other_path": first_path[other],
        }


def _agree(first: str, second: str) -> bool:
    """True if the types are equal wherever neither has null, at any depth."""
    left, right = iter(re.findall(_TOKEN, first)), iter(re.findall(_TOKEN, second))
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
    depth = int(token.endswith("<"))
    while depth and (token := next(rest, "")):
        depth += token.endswith("<") - (token == ">")


def _reorderings(
    schemas: Mapping[str, Columns], users: Mapping[str, Users]
) -> Iterator[dict[str, Any]]:
    usual: dict[frozenset[str], tuple[list[str], str]] = {}
    for schema_id, (count, path) in sorted(users.items(), key=lambda item: -item[1].shards):
        names = [column["name"] for column in schemas[schema_id]]
        order, other_path = usual.setdefault(frozenset(names), (names, path))
        moved = next((a for a, b in zip(names, order, strict=False) if a != b), None)
        if moved is not None:
            entry = {"kind": "order", "column": moved, "path": path}
            yield {**entry, "shard_count": count, "other_path": other_path}
