"""Finds one schema for the files of a write, from the schemas that their rows need."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

from shardflow._rows.arrays.column_limit import ColumnLimit
from shardflow._rows.arrays.features import same_columns
from shardflow._rows.arrays.widen import widen_fields
from shardflow._rows.column_types import deserialize_schema
from shardflow._rows.errors import UnwritableError
from shardflow._rows.writers.blame import as_json_remedy
from shardflow._rows.writers.output import TableFacts
from shardflow._rows.writers.schemas import empty_structs, widen_schema
from shardflow.errors import InputError


def unify_schemas(
    tables: Sequence[TableFacts], counts: Sequence[int], label: Callable[[int], str]
) -> tuple[Any, list[int]]:
    """Return the schema, and the indices of the files that do not have it yet.

    `counts` has each file's number of rows, and `label` describes a file for an error.
    """
    # A file with no rows has the columns of rows that were dropped, which need no place.
    first_with: dict[str, int] = {}
    for index in (index for index, count in enumerate(counts) if count):
        first_with.setdefault(tables[index].needed_schema, index)
    if first_with:
        schema = _widen_all({n: _parse(text) for text, n in first_with.items()}, label)
        for column in empty_structs(schema) if len(schema) else [""]:
            for message in filter(None, (each.unstorable.get(column) for each in tables)):
                raise InputError(message)
    else:
        schema = max(map(_parse, dict.fromkeys(each.needed_schema for each in tables)), key=len)
    fits = {text: same_columns(_parse(text), schema) for text in {each.schema for each in tables}}
    return schema, [index for index, each in enumerate(tables) if not fits[each.schema]]


def _parse(text: str) -> Any:
    return deserialize_schema(base64.b64decode(text))


def _widen_all(schemas: dict[int, Any], label: Callable[[int], str]) -> Any:
    widened, limit = None, ColumnLimit()
    for index, schema in schemas.items():
        try:
            limit.add_schema(schema)
            widened = widen_schema(widened, schema)
        except UnwritableError as error:
            for other, earlier in schemas.items():
                if other < index and (column := _conflict(earlier, schema)) is not None:
                    places = f"in {label(other)} and in {label(index)}"
                    raise InputError(f"{error}, {places}; {as_json_remedy(column)}") from None
            raise InputError(f"{label(index)}: {error}") from None
    return widened


def _conflict(one: Any, other: Any) -> str | None:
    """Return a column for which no type holds the values of both schemas."""
    for name in (name for name in one.names if other.get_field_index(name) >= 0):
        try:
            widen_fields([one.field(name)], [other.field(name)], "")
        except UnwritableError:
            return str(name)
    return None
