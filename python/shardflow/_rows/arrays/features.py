"""Keeps Hugging Face's features, such as the names of class labels, with their columns.

A file has them in its schema's metadata, which would be untrue once a step changed a column. In a
pipeline each is a *tag* in its own field's metadata, so it goes wherever that column goes.
"""

import functools
import json
import re
from typing import Any

import pyarrow as pa

from shardflow._rows.values.arrow_types import rewrite_type, walk_type

_STORED_KEY, _TAG_KEY = b"huggingface", b"shardflow.feature"
_CATEGORIES_KEY = b"shardflow.categories"
# A field has this key too if its uint64 values would all fit an int64, so that it can still widen
# to take a negative one.
FITS_SIGNED_KEY = b"shardflow.fits_signed"
# These kinds of feature say no more than the column's Arrow type does.
_PLAIN_KINDS = {b"Value", b"Sequence", b"List", b"LargeList"}


def tag_columns(batch: Any) -> Any:
    """Put what a file says of its columns' values into the fields of a batch from it."""
    features = _parse_features((batch.schema.metadata or {}).get(_STORED_KEY))
    if not features and not any(getattr(each, "ordered", False) for each in batch.schema.types):
        return batch
    fields = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        tags = {_TAG_KEY: features[field.name]} if field.name in features else {}
        if getattr(field.type, "ordered", False) and len(column.dictionary):
            tags[_CATEGORIES_KEY] = (
                pa.record_batch([column.dictionary], [""]).serialize().to_pybytes()
            )
        fields.append(field.with_metadata((field.metadata or {}) | tags) if tags else field)
    return pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(fields)) if fields else batch


def categories_of(field: Any) -> Any:
    """Return the values of an ordered dictionary in their order, or None if that is not known."""
    if (stored := (field.metadata or {}).get(_CATEGORIES_KEY)) is None:
        return None
    return pa.ipc.read_record_batch(stored, pa.schema([("", field.type.value_type)])).column(0)


@functools.lru_cache(maxsize=8)
def _parse_features(stored: bytes | None) -> dict[str, bytes]:
    try:
        features = json.loads(stored or b"")["info"]["features"]
        return {name: json.dumps(feature).encode() for name, feature in features.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def with_stored_features(schema: Any) -> Any:
    """Return the schema to write, in which the tags are where `datasets` looks for them."""
    features = {each.name: json.loads(tag) for each in schema if (tag := feature_of(each))}
    fields = [without_keys(each, _TAG_KEY, _CATEGORIES_KEY, FITS_SIGNED_KEY) for each in schema]
    stored = {_STORED_KEY: json.dumps({"info": {"features": features}})} if features else {}
    return pa.schema(fields, stored | (schema.metadata or {}) or None)


def without_keys(field: Any, *keys: bytes) -> Any:
    kept = {key: value for key, value in (field.metadata or {}).items() if key not in keys}
    return field.with_metadata(kept) if kept else field.remove_metadata()


def carry_features(batch: Any, result: Any) -> Any:
    """Give a function's result, a batch or a table, the features of the columns that it kept.

    If it has as many rows as the batch, the values decide. Otherwise a field is taken at its word.
    """
    for field in filter(feature_of, batch.schema) if result.num_rows == batch.num_rows else ():
        if (index := result.schema.get_field_index(field.name)) >= 0:
            values = result.column(index)
            whole = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
            is_same = whole.equals(pa.chunked_array([batch.column(field.name)]))
            kept = field if is_same else result.field(index).remove_metadata()
            result = result.set_column(index, kept, values)
    return result


def feature_of(field: Any) -> bytes | None:
    tag: bytes | None = (field.metadata or {}).get(_TAG_KEY)
    return tag


def same_columns(one: Any, other: Any) -> bool:
    """Return whether two schemas have the same names, types and features."""
    if one.equals(other, check_metadata=True):
        return True
    return bool(one == other) and list(map(_tags, one)) == list(map(_tags, other))


def _tags(field: Any) -> tuple[bytes | None, bool]:
    return feature_of(field), FITS_SIGNED_KEY in (field.metadata or ())


def has_meaning(field: Any) -> bool:
    """Return whether a field says something of its values that other values may not bear out."""
    kinds = re.findall(rb'"_type": "(\w+)"', feature_of(field) or b"")
    return (
        not _PLAIN_KINDS.issuperset(kinds)
        or b"ARROW:extension:name" in (field.metadata or {})
        or any(isinstance(each, pa.BaseExtensionType) for each in walk_type(field.type))
    )


def without_meaning(field: Any) -> Any:
    """Return what still holds of a field after its values have changed."""
    if not has_meaning(field):
        return field
    return pa.field(field.name, rewrite_type(field.type, lambda t: getattr(t, "storage_type", t)))
