"""Parquet and Vortex, whose schema must be known before the first row is written.

Parquet is written with the schema so far. If a later row widens it, all rows go to a temporary file
and the output is written once more, at the end.
"""

import contextlib
import itertools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardflow._rows.chunks import Chunk, compact_batch
from shardflow._rows.readers.opening import read_chunks
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.vortex import import_vortex
from shardflow._rows.values.arrow_types import retyped_schema
from shardflow._rows.writers.batching import conformed, require_distinct_names, to_record_batches
from shardflow._rows.writers.errors import UnwritableError
from shardflow._rows.writers.output import Output, WriteResult
from shardflow._rows.writers.types import widen_fields
from shardflow._scan.system_errors import system_error
from shardflow._scan.vortex import schema_columns

_GROUP_BYTES = 32 << 20
_GROUP_ROWS = 1 << 20
# The deepest nesting that each library reads back, and the levels that a list takes there.
_DEEPEST = {"Parquet": (98, 2), "Vortex": (30, 1)}


def write_parquet(chunks: Iterable[Chunk], path: str, schema: Any = None) -> WriteResult:
    schema = None if schema is None else _storable(schema)
    groups = _groups(_readable(to_record_batches(chunks, schema), schema, "Parquet"), schema)
    first = next(groups)
    if not first.rows and _empty_struct(first.schema):  # it may be only in rows that were dropped
        first.schema = pa.schema(f for f in first.schema if not _empty_struct([f]))
    with tempfile.TemporaryFile() as spool:
        with Output(path) as output:
            late, count = first, 0
            if not _empty_struct(first.schema):
                late, count = _write(output, first.schema, itertools.chain([first], groups))
                if late is None:
                    return output.commit(count)
                output.end()
            del first
            written = (
                read_chunks(ReadRequest(path=output.draft.path, format="parquet")) if count else ()
            )
            rest = (batch for group in itertools.chain([late], groups) for batch in group.batches)
            schema = _spool(itertools.chain(written, rest), spool, late.schema)
        if column := _empty_struct(schema):
            raise UnwritableError(
                f"Parquet cannot hold the column {column!r}, as it is always an empty dict; drop it"
            )
        with Output(path) as output:
            return output.commit(_write(output, schema, _groups(_replay(spool), schema))[1])


def write_vortex(chunks: Iterable[Chunk], path: str, schema: Any = None) -> WriteResult:
    vortex = import_vortex(path)
    schema = None if schema is None else _storable(schema)
    with tempfile.TemporaryFile() as spool, Output(path) as output:
        schema = _spool(
            _readable(to_record_batches(chunks, schema), schema, "Vortex"), spool, schema
        )
        count = 0
        # Vortex would hide an error that came from the stream that it reads.
        for batch in _replay(spool):
            count += conformed(batch, schema).num_rows
        stream = (conformed(batch, schema) for batch in _replay(spool))
        draft = os.path.abspath(output.draft.path)
        with _refusing("Vortex", schema, lambda part: vortex.io.write(part.empty_table(), draft)):
            vortex.io.write(pa.RecordBatchReader.from_batches(schema, stream), draft)
        output.adopt_draft()
        return output.commit(count, schema_columns(vortex.open(draft).dtype.to_arrow_schema()))


def _readable(stream: Iterable[Any], schema: Any, name: str) -> Iterator[Any]:
    """Both libraries write columns that are nested deeper than they can read."""
    if schema is not None:
        _check_depth(schema, name)
    for batch in stream:
        if schema is None or batch.schema != schema:
            _check_depth(schema := batch.schema, name)
        yield batch


def _check_depth(schema: Any, name: str) -> None:
    deepest, list_levels = _DEEPEST[name]
    waiting = [(field.name, field.type, 0) for field in schema]
    while waiting:
        column, kind, depth = waiting.pop()
        if depth > deepest:
            raise UnwritableError(
                f"the column {column!r} is nested past {name}'s limit of {deepest} levels; "
                "store it as JSON text, or write JSON Lines"
            )
        kind = getattr(kind, "storage_type", kind)
        # A map holds a struct of its key and its value, which is its second level.
        depth += 1 if pa.types.is_struct(kind) or pa.types.is_map(kind) else list_levels
        waiting += [(column, kind.field(n).type, depth) for n in range(kind.num_fields)]


class _Group:
    """The batches of one row group, and a schema that holds them and all before."""

    def __init__(self, schema: Any) -> None:
        self.schema, self.size, self.rows = schema, 0, 0
        self.batches: list[Any] = []


def _groups(stream: Iterable[Any], schema: Any) -> Iterator[_Group]:
    """Yield at least one."""
    group = _Group(schema)
    for batch in stream:
        if group.size >= _GROUP_BYTES or group.rows >= _GROUP_ROWS:
            yield group
            group = _Group(group.schema)
        group.schema = _widened(group.schema, batch.schema)
        group.batches.append(batch)
        group.size, group.rows = group.size + batch.nbytes, group.rows + batch.num_rows
    group.schema = pa.schema([]) if group.schema is None else group.schema
    yield group


def _widened(schema: Any, other: Any) -> Any:
    if schema is None:
        # pandas and Hugging Face describe the columns there, and steps may have changed them.
        return _storable(other.remove_metadata())
    if schema == other:
        return schema
    return pa.schema(widen_fields(schema, _storable(other), ""), schema.metadata)


def _storable(schema: Any) -> Any:
    """The dictionaries of many batches become one, which a narrow index could not reach."""

    def wide(kind: Any) -> Any:
        if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
            return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        return kind

    require_distinct_names(schema)
    return retyped_schema(schema, wide)


@contextlib.contextmanager
def _refusing(name: str, schema: Any, attempt: Callable[[Any], object]) -> Iterator[None]:
    """Word a library's complaint. `attempt` raises for a schema that it does not take."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if failure := system_error(error):
            raise failure from error
        for field in schema:
            try:
                attempt(pa.schema([field]))
            except Exception:
                raise UnwritableError(
                    f"{name} cannot hold the column {field.name!r} of {field.type}; "
                    "drop it, or change its type"
                ) from error
        cause = str(error).partition("\n")[0]  # a backtrace may follow
        raise UnwritableError(f"it cannot be written as {name}: {cause}") from error


def _try_parquet(schema: Any) -> None:
    pq.ParquetWriter(pa.BufferOutputStream(), schema).close()


def _write(output: Output, schema: Any, groups: Iterable[_Group]) -> tuple[Any, int]:
    """Stop at a group with a wider schema. Return that, or None, and the rows written."""
    count = 0
    with _refusing("Parquet", schema, _try_parquet):
        writer = pq.ParquetWriter(output, schema, compression="zstd", write_page_checksum=True)
    with writer:
        for group in groups:
            if group.schema != schema or (group.rows and not len(schema)):
                return group, count
            if group.rows:
                table = pa.Table.from_batches([conformed(b, schema) for b in group.batches], schema)
                group.batches.clear()
                with _refusing("Parquet", schema, _try_parquet):
                    writer.write_table(table, row_group_size=group.rows)
                count += group.rows
    return None, count


def _spool(stream: Iterable[Any], file: IO[bytes], schema: Any) -> Any:
    """Put the batches aside, and return a schema that holds them all."""
    rows = 0
    for batch in stream:
        schema = _widened(schema, batch.schema)
        rows += batch.num_rows
        pickle.dump(compact_batch(batch), file, pickle.HIGHEST_PROTOCOL)
    if rows and not len(schema):
        raise UnwritableError("the records have no columns, so a table could not count them")
    return pa.schema([]) if schema is None else schema


def _replay(file: IO[bytes]) -> Iterator[Any]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while file.tell() < size:
        yield pickle.load(file)


def _empty_struct(fields: Any, prefix: str = "") -> str | None:
    for field in fields:
        kind = field.type
        if pa.types.is_struct(kind) and not kind.num_fields:
            return prefix + str(field.name)
        if found := _empty_struct(
            map(kind.field, range(kind.num_fields)), f"{prefix}{field.name}."
        ):
            return found
    return None
