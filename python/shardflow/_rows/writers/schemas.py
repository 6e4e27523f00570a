"""Works out the schema of a table that is being written."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardflow._rows.arrays.features import same_columns
from shardflow._rows.arrays.widen import widen_dictionaries, widen_fields
from shardflow._rows.errors import UnwritableError
from shardflow._rows.values.arrow_types import duplicate_name_message, walk_type


def widen_schema(schema: Any, other: Any) -> Any:
    """Return a schema that holds both. `schema` is None before the first batch."""
    if schema is None:
        # pandas describes the columns in the metadata, which steps may have made untrue.
        return storable_schema(other.remove_metadata())
    if same_columns(schema, other):
        return schema
    return pa.schema(widen_fields(schema, storable_schema(other), ""), schema.metadata)


def storable_schema(schema: Any) -> Any:
    require_distinct_names(schema)
    return widen_dictionaries(schema)


def require_distinct_names(schema: Any) -> None:
    """Raise if two columns, or two fields of any struct, have the same name."""
    nested = (dtype for each in schema.types if each.num_fields for dtype in walk_type(each))
    for fields in [schema, *filter(pa.types.is_struct, nested)]:
        if len(set(fields.names)) < len(fields.names):
            raise UnwritableError(duplicate_name_message(fields.names))


def empty_structs(fields: Any, prefix: str = "") -> Iterator[str]:
    """Yield the path of each struct that has no fields, which Parquet cannot store."""
    for field in fields:
        dtype = field.type
        if dtype.num_fields:
            children = map(dtype.field, range(dtype.num_fields))
            yield from empty_structs(children, f"{prefix}{field.name}.")
        elif pa.types.is_struct(dtype):
            yield prefix + str(field.name)
