"""Follows the types of Arrow columns while their rows are Python objects.

A writer gives a column its earlier type again if the values fit it. A type that says more than the
values show, such as a class label with its names, is kept only while the values are seen to be
unchanged. pyarrow is imported only if some rows did come from Arrow.
"""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardflow._rows.chunks import Chunk, Chunks, is_batch, to_items
from shardflow._rows.errors import UnwritableError

# The distinct schemas of some rows, serialised.
SchemaSet = frozenset[bytes]
# In such a set, it stands for rows whose columns nothing vouches for.
NO_SCHEMA = b""

# More schemas than this are merged into one, which bounds the size of a set.
_MAX_SCHEMAS = 8


class SchemaLog:
    """Notes the schemas of the chunks that pass through it."""

    def __init__(self) -> None:
        self.schemas: SchemaSet = frozenset()

    def watch(self, chunks: Iterable[Chunk]) -> Chunks:
        last, has_rows = None, False
        for chunk in chunks:
            schema = chunk.schema()
            # A reader begins with an empty batch, which knows less than those that have rows.
            if is_batch(chunk.rows) and not chunk.rows.num_rows:
                if not has_rows:
                    self.schemas = frozenset([serialize_schema(schema.remove_metadata())])
                yield chunk
                continue
            if schema is None or last is None or not schema.equals(last, check_metadata=True):
                stored = NO_SCHEMA if schema is None else serialize_schema(schema.remove_metadata())
                if not has_rows or stored not in self.schemas:
                    self.schemas = union([self.schemas] * has_rows + [frozenset([stored])])
            last, has_rows = schema, True
            yield chunk


def serialize_schema(schema: Any) -> bytes:
    stored: bytes = schema.serialize().to_pybytes()
    return stored


def deserialize_schema(stored: bytes) -> Any:
    import pyarrow as pa

    return pa.ipc.read_schema(pa.py_buffer(stored))


def union(sets: Iterable[SchemaSet]) -> SchemaSet:
    schemas: SchemaSet = frozenset().union(*sets)
    if len(schemas) <= _MAX_SCHEMAS:
        return schemas
    return frozenset([serialize_schema(common_schema(schemas))]) | schemas & {NO_SCHEMA}


@functools.lru_cache(maxsize=16)
def common_schema(schemas: SchemaSet) -> Any:
    """Return what is true of the columns of all the rows, or None if none had a schema."""
    if not any(schemas):
        return None
    import pyarrow as pa

    from shardflow._rows.arrays.features import without_meaning
    from shardflow._rows.arrays.widen import widen_fields

    fields: dict[str, Any] = {}
    for stored in filter(None, sorted(schemas)):
        for field in deserialize_schema(stored):
            try:
                (fields[field.name],) = widen_fields([fields.get(field.name, field)], [field], "")
            except UnwritableError:
                fields[field.name] = without_meaning(fields[field.name])
    return pa.schema(
        map(without_meaning, fields.values()) if NO_SCHEMA in schemas else fields.values()
    )


def select_fields(schema: Any, names: Iterable[str]) -> Any:
    """Return a schema of those of these columns that it has. It may be None."""
    if schema is None:
        return None
    import pyarrow as pa

    by_name = {field.name: field for field in schema}
    return pa.schema(by_name[name] for name in names if name in by_name)


class ChangeDetector:
    """Compares each record that a user's function gives with the last one that it was given."""

    def __init__(self, schema: Any = None) -> None:
        self._changed: set[str] = set()
        self._before: dict[str, object] = {}
        self._version = 0
        self.expect(schema)

    def expect(self, schema: Any) -> None:
        """Set the schema of the function's inputs, which may be None."""
        self._version += 1
        # What still holds for the function's results.
        self.schema = schema
        self.watched: list[str] = []
        if schema is not None:
            import pyarrow as pa

            from shardflow._rows.arrays.features import has_meaning, without_meaning

            self.schema = pa.schema(
                without_meaning(each) if each.name in self._changed else each for each in schema
            )
            self.watched = [each.name for each in self.schema if has_meaning(each)]

    def inputs(self, items: Iterable[Any]) -> Iterable[Any]:
        return self._noting(items) if self.watched else items

    def outputs(self, results: Iterable[Any], path: str | None) -> Chunks:
        """Put the results in chunks, for a function whose inputs have one schema."""
        if self.watched:
            yield from self.split(results, lambda: path)
        else:
            yield Chunk(results, path, self.schema)

    def split(self, results: Iterable[Any], path: Callable[[], str | None]) -> Chunks:
        """Cut the results into chunks wherever their schema or their source's path changes."""

        def describe(result: Any) -> tuple[str | None, int]:
            if self.watched:
                self._compare(result)
            return path(), self._version

        for (source, _), group in itertools.groupby(results, describe):
            yield Chunk(group, source, self.schema)

    def _noting(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            record = item if isinstance(item, dict) else {}
            self._before = {name: _snapshot(record.get(name)) for name in self.watched}
            yield item

    def _compare(self, result: Any) -> None:
        changed = self.watched
        if isinstance(result, dict):
            values = ((name, result.get(name)) for name in self.watched)
            changed = [
                name
                for name, value in values
                if value is not None and _snapshot(value) != self._before.get(name)
            ]
        if changed:
            self._changed.update(changed)
            self.expect(self.schema)


def _snapshot(value: Any) -> object:
    """Return something that stays as it is if the value is changed in place."""
    if type(value) in (int, str, bytes):
        return type(value), value
    try:
        return pickle.dumps(value)
    except Exception:
        return object()


def transform_chunk(chunk: Chunk, transform: Callable[[Iterable[Any]], Iterable[Any]]) -> Chunks:
    """Run a user's function over one chunk's items, and keep what is still true of their types."""
    detector = ChangeDetector(chunk.schema())
    results = transform(detector.inputs(to_items(chunk.rows, chunk.path)))
    return detector.outputs(results, chunk.path)


def transform_shard(chunks: Chunks, transform: Callable[[Iterator[Any]], Iterable[Any]]) -> Chunks:
    """Like `transform_chunk`, for a function that takes all of a shard's items as one stream.

    The results keep their source path only as long as every item so far came from the same file.
    """
    log, detector = SchemaLog(), ChangeDetector()
    paths: set[str | None] = set()

    def items() -> Iterator[Any]:
        expected = None
        for chunk in log.watch(chunks):
            paths.add(chunk.path)
            if log.schemas is not expected:
                detector.expect(common_schema(expected := log.schemas))
            yield from detector.inputs(to_items(chunk.rows, chunk.path))

    def common_path() -> str | None:
        return next(iter(paths)) if len(paths) == 1 else None

    yield from detector.split(transform(items()), common_path)
