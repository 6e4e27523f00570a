"""Writes Parquet and Vortex, which need their schema before the first row.

A later row may widen the schema. To learn the final one, batches are put in a *spool*, which is a
temporary file of pickled batches, and are written from there. Vortex is always written that way.
Parquet is written directly, and is spooled and written again only if the schema does widen.
"""

import contextlib
import dataclasses
import itertools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardflow._rows.arrays.cast import cast_batch
from shardflow._rows.arrays.widen import widen_fields
from shardflow._rows.chunks import Chunk, compact_batch
from shardflow._rows.errors import UnwritableError
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.vortex import import_vortex
from shardflow._rows.values.arrow_types import rewrite_schema
from shardflow._rows.writers.batching import require_distinct_names, to_record_batches
from shardflow._rows.writers.output import OutputFile, WriteResult
from shardflow._scan.system_errors import system_error
from shardflow._scan.vortex import schema_columns

# A row group is held in memory until it reaches either size.
_ROW_GROUP_BYTES = 32 << 20
_ROW_GROUP_ROWS = 1 << 20


class _NestingLimit(NamedTuple):
    """How deep a column a format's library can read back. Both libraries write deeper ones."""

    format_name: str
    max_depth: int
    levels_per_list: int


_PARQUET_NESTING = _NestingLimit("Parquet", max_depth=98, levels_per_list=2)
_VORTEX_NESTING = _NestingLimit("Vortex", max_depth=30, levels_per_list=1)


@dataclasses.dataclass
class _RowGroup:
    """The batches of one row group, with a schema that holds them and all earlier batches."""

    schema: Any
    batches: list[Any] = dataclasses.field(default_factory=list)
    size: int = 0
    rows: int = 0


class _PassResult(NamedTuple):
    """How far one attempt to write a Parquet file got."""

    rows: int
    # The first row group that did not fit the schema, or None if all were written.
    unwritten: _RowGroup | None


def write_parquet(chunks: Iterable[Chunk], path: str, schema: Any = None) -> WriteResult:
    schema = None if schema is None else _storable_schema(schema)
    batches = _with_depth_check(to_record_batches(chunks, schema), schema, _PARQUET_NESTING)
    groups = _gather_row_groups(batches, schema)
    first = next(groups)
    # If a filter dropped every row, a column that Parquet cannot hold is no reason to fail.
    if not first.rows and _find_empty_struct(first.schema):
        first.schema = pa.schema(f for f in first.schema if not _find_empty_struct([f]))
    with tempfile.TemporaryFile() as spool:
        # The first pass uses the schema of the first row group, and is usually the only one.
        with OutputFile(path) as output:
            count = 0
            unwritten: _RowGroup | None = first
            if not _find_empty_struct(first.schema):
                count, unwritten = _write_row_groups(
                    output, first.schema, itertools.chain([first], groups)
                )
            if unwritten is None:
                return output.commit(count)
            del first
            written: Iterable[Any] = ()
            if count:
                output.finish()
                written = read_chunks(ReadRequest(path=output.temp_file.path, format="parquet"))
            remaining = itertools.chain([unwritten], groups)
            rest = (batch for group in remaining for batch in group.batches)
            schema = _write_spool(itertools.chain(written, rest), spool, unwritten.schema)
        if column := _find_empty_struct(schema):
            raise UnwritableError(
                f"Parquet cannot hold the column {column!r}, as it is always an empty dict; drop it"
            )
        with OutputFile(path) as output:
            groups = _gather_row_groups(_read_spool(spool), schema)
            return output.commit(_write_row_groups(output, schema, groups).rows)


def write_vortex(chunks: Iterable[Chunk], path: str, schema: Any = None) -> WriteResult:
    vortex = import_vortex(path)
    schema = None if schema is None else _storable_schema(schema)
    with tempfile.TemporaryFile() as spool, OutputFile(path) as output:
        batches = _with_depth_check(to_record_batches(chunks, schema), schema, _VORTEX_NESTING)
        schema = _write_spool(batches, spool, schema)
        # Each batch is first cast here, because Vortex would hide an error raised by its input.
        count = sum(cast_batch(batch, schema).num_rows for batch in _read_spool(spool))
        batches = (cast_batch(batch, schema) for batch in _read_spool(spool))
        temp_path = os.path.abspath(output.temp_file.path)

        def try_schema(part: Any) -> None:
            vortex.io.write(part.empty_table(), temp_path)

        with _translating_errors("Vortex", schema, try_schema):
            vortex.io.write(pa.RecordBatchReader.from_batches(schema, batches), temp_path)
        output.scan_temp_file()
        return output.commit(count, schema_columns(vortex.open(temp_path).dtype.to_arrow_schema()))


def _with_depth_check(batches: Iterable[Any], schema: Any, limit: _NestingLimit) -> Iterator[Any]:
    """Pass the batches on, checking the depth of each new schema among them."""
    if schema is not None:
        _check_depth(schema, limit)
    for batch in batches:
        if schema is None or batch.schema != schema:
            _check_depth(schema := batch.schema, limit)
        yield batch


def _check_depth(schema: Any, limit: _NestingLimit) -> None:
    name, max_depth, list_levels = limit
    pending = [(field.name, field.type, 0) for field in schema]
    while pending:
        column, dtype, depth = pending.pop()
        if depth > max_depth:
            raise UnwritableError(
                f"the column {column!r} is nested past {name}'s limit of {max_depth} levels; "
                "store it as JSON text, or write JSON Lines"
            )
        dtype = getattr(dtype, "storage_type", dtype)
        # A map holds a struct of its key and its value, which is its second level.
        depth += 1 if pa.types.is_struct(dtype) or pa.types.is_map(dtype) else list_levels
        pending += [(column, dtype.field(n).type, depth) for n in range(dtype.num_fields)]


def _gather_row_groups(batches: Iterable[Any], schema: Any) -> Iterator[_RowGroup]:
    """Yield the batches in row groups. There is always one, even if it is empty."""
    group = _RowGroup(schema)
    for batch in batches:
        if group.size >= _ROW_GROUP_BYTES or group.rows >= _ROW_GROUP_ROWS:
            yield group
            group = _RowGroup(group.schema)
        group.schema = _widen_schema(group.schema, batch.schema)
        group.batches.append(batch)
        group.size, group.rows = group.size + batch.nbytes, group.rows + batch.num_rows
    group.schema = pa.schema([]) if group.schema is None else group.schema
    yield group


def _widen_schema(schema: Any, other: Any) -> Any:
    """Return a schema that holds both. `schema` is None before the first batch."""
    if schema is None:
        # pandas and Hugging Face describe the columns in the metadata, which steps may make untrue.
        return _storable_schema(other.remove_metadata())
    if schema == other:
        return schema
    return pa.schema(widen_fields(schema, _storable_schema(other), ""), schema.metadata)


def _storable_schema(schema: Any) -> Any:
    """Check the names, and widen dictionary indices, since many batches will share a dictionary."""

    def widen_index(dtype: Any) -> Any:
        if pa.types.is_dictionary(dtype) and dtype.index_type.bit_width < 32:
            return pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered)
        return dtype

    require_distinct_names(schema)
    return rewrite_schema(schema, widen_index)


@contextlib.contextmanager
def _translating_errors(
    name: str, schema: Any, try_schema: Callable[[Any], object]
) -> Iterator[None]:
    """Turn a library's error into an `UnwritableError`, unless the machine failed.

    To name the column at fault, each is given alone to `try_schema`, which raises if it is refused.
    """
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if failure := system_error(error):
            raise failure from error
        for field in schema:
            try:
                try_schema(pa.schema([field]))
            except Exception:
                raise UnwritableError(
                    f"{name} cannot hold the column {field.name!r} of {field.type}; "
                    "drop it, or change its type"
                ) from error
        cause = str(error).partition("\n")[0]  # a backtrace may follow
        raise UnwritableError(f"it cannot be written as {name}: {cause}") from error


def _try_parquet_schema(schema: Any) -> None:
    pq.ParquetWriter(pa.BufferOutputStream(), schema).close()


def _write_row_groups(output: OutputFile, schema: Any, groups: Iterable[_RowGroup]) -> _PassResult:
    """Write a complete Parquet file, but stop at the first group that does not fit the schema."""
    count = 0
    with _translating_errors("Parquet", schema, _try_parquet_schema):
        writer = pq.ParquetWriter(output, schema, compression="zstd", write_page_checksum=True)
    with writer:
        for group in groups:
            if group.schema != schema or (group.rows and not len(schema)):
                return _PassResult(count, group)
            if group.rows:
                table = pa.Table.from_batches(
                    [cast_batch(b, schema) for b in group.batches], schema
                )
                group.batches.clear()
                with _translating_errors("Parquet", schema, _try_parquet_schema):
                    writer.write_table(table, row_group_size=group.rows)
                count += group.rows
    return _PassResult(count, None)


def _write_spool(batches: Iterable[Any], file: IO[bytes], schema: Any) -> Any:
    """Pickle the batches into the file, and return a schema that holds them all."""
    rows = 0
    for batch in batches:
        schema = _widen_schema(schema, batch.schema)
        rows += batch.num_rows
        pickle.dump(compact_batch(batch), file, pickle.HIGHEST_PROTOCOL)
    if rows and not len(schema):
        raise UnwritableError("the records have no columns, so a table could not count them")
    return pa.schema([]) if schema is None else schema


def _read_spool(file: IO[bytes]) -> Iterator[Any]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while file.tell() < size:
        yield pickle.load(file)


def _find_empty_struct(fields: Any, prefix: str = "") -> str | None:
    """Return the path of a struct with no fields, which Parquet cannot store, or None."""
    for field in fields:
        dtype = field.type
        if pa.types.is_struct(dtype) and not dtype.num_fields:
            return prefix + str(field.name)
        children = map(dtype.field, range(dtype.num_fields))
        if found := _find_empty_struct(children, f"{prefix}{field.name}."):
            return found
    return None
