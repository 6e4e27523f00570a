"""Writes Parquet and Vortex, which need their schema before the first row.

A later row may widen the schema. To learn the final one, batches are put in a *spool*, which is a
temporary file of pickled batches, and are written from there. Vortex is always written that way.
Parquet is written directly, and is spooled and written again only if the schema does widen.
"""

import base64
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
from shardflow._rows.arrays.features import same_columns, with_stored_features
from shardflow._rows.arrays.widen import EMPTY_MAP
from shardflow._rows.chunks import Chunk, compact_batch
from shardflow._rows.column_types import serialize_schema
from shardflow._rows.errors import UnwritableError
from shardflow._rows.readers.registry import read_chunks
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.readers.vortex import import_vortex
from shardflow._rows.values.arrow_types import rewrite_schema
from shardflow._rows.writers.batching import Batcher
from shardflow._rows.writers.blame import Culprit
from shardflow._rows.writers.options import TableOptions
from shardflow._rows.writers.output import OutputFile, TableFacts, WriteResult
from shardflow._rows.writers.schemas import empty_structs
from shardflow._scan.system_errors import system_error
from shardflow._scan.vortex import schema_columns

# A row group is held in memory until it reaches either size.
_ROW_GROUP_BYTES = 32 << 20
_ROW_GROUP_ROWS = 1 << 20
# Pickles and files count their rows by their columns, so this stands in while rows have none.
_STAND_IN = pa.field("_", pa.null())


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


def write_parquet(chunks: Iterable[Chunk], path: str, options: TableOptions) -> WriteResult:
    batcher = Batcher(options)
    batches = _with_depth_check(batcher.batches(chunks), batcher.schema, _PARQUET_NESTING)
    groups = _gather_row_groups(batches, lambda: batcher.schema)

    def commit(output: OutputFile, count: int, schema: Any) -> WriteResult:
        unstorable = {
            column: _describe_empty_dict(column, batcher.empty_dicts.get(column))
            for column in (empty_structs(schema) if count else ())
        }
        return output.commit(count, table=_table_facts(batcher, schema, options, unstorable))

    with tempfile.TemporaryFile() as spool:
        # The first pass uses the schema of the first row group, and is usually the only one.
        with OutputFile(path) as output:
            first = next(groups)
            schema, groups = first.schema, itertools.chain([first], groups)
            count, unwritten = _write_row_groups(output, schema, groups)
            if unwritten is None:
                return commit(output, count, schema)
            written: Iterable[Any] = ()
            if count:
                output.finish()
                written = read_chunks(ReadRequest(path=output.temp_file.path, format="parquet"))
            rest = (b for group in itertools.chain([unwritten], groups) for b in group.batches)
            schema = _write_spool(itertools.chain(written, rest), spool, batcher)
        with OutputFile(path) as output:
            groups = _gather_row_groups(_read_spool(spool), lambda: schema)
            return commit(output, _write_row_groups(output, schema, groups).rows, schema)


def write_vortex(chunks: Iterable[Chunk], path: str, options: TableOptions) -> WriteResult:
    vortex, batcher = import_vortex(path), Batcher(options)
    with tempfile.TemporaryFile() as spool, OutputFile(path) as output:
        batches = _with_depth_check(batcher.batches(chunks), batcher.schema, _VORTEX_NESTING)
        schema = _write_spool(batches, spool, batcher)
        # Each batch is first cast here, because Vortex would hide an error raised by its input.
        count = sum(cast_batch(batch, schema).num_rows for batch in _read_spool(spool))
        batches = (cast_batch(batch, schema) for batch in _read_spool(spool))
        temp_path = os.path.abspath(output.temp_file.path)

        def try_schema(part: Any) -> None:
            vortex.io.write(part.empty_table(), temp_path)

        with _translating_errors("Vortex", schema, try_schema):
            vortex.io.write(pa.RecordBatchReader.from_batches(schema, batches), temp_path)
        output.scan_temp_file()
        columns = schema_columns(vortex.open(temp_path).dtype.to_arrow_schema())
        return output.commit(count, columns, table=_table_facts(batcher, schema, options, {}))


def _table_facts(
    batcher: Batcher, schema: Any, options: TableOptions, unstorable: dict[str, str]
) -> TableFacts:
    """Describe a file that has this schema, or raise if it must not be kept as it is."""
    needed = batcher.schema or pa.schema([])
    if len(schema) > len(needed):
        unstorable = {"": "the records have no columns, so a table could not count them"}
    if unstorable and not options.is_provisional:
        raise UnwritableError(next(iter(unstorable.values())))
    texts = (base64.b64encode(serialize_schema(each)).decode() for each in (needed, schema))
    return TableFacts(next(texts), next(texts), unstorable)


def _describe_empty_dict(column: str, culprit: Culprit | None) -> str:
    cause = f"Parquet cannot hold the column {column!r}, as it is always an empty dict"
    return culprit.describe(cause) if culprit else f"{cause}; drop it"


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


def _gather_row_groups(batches: Iterable[Any], schema: Callable[[], Any]) -> Iterator[_RowGroup]:
    """Yield the batches in row groups. There is always one, even if it is empty.

    `schema` gives one that holds all the batches so far, or None before the first.
    """
    group = _RowGroup(schema())
    for batch in batches:
        if group.size >= _ROW_GROUP_BYTES or group.rows >= _ROW_GROUP_ROWS:
            yield group
            group = _RowGroup(None)
        group.schema = schema()
        group.batches.append(batch)
        group.size, group.rows = group.size + batch.nbytes, group.rows + batch.num_rows
    group.schema = pa.schema([]) if group.schema is None else group.schema
    yield group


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
    count, stored = 0, with_stored_features(rewrite_schema(schema, _storable_in_parquet))
    with _translating_errors("Parquet", stored, _try_parquet_schema):
        writer = pq.ParquetWriter(output, stored, compression="zstd", write_page_checksum=True)
    with writer:
        for group in groups:
            if not same_columns(group.schema, schema) or (group.rows and not len(schema)):
                return _PassResult(count, group)
            if group.rows:
                table = pa.Table.from_batches(
                    [cast_batch(b, stored) for b in group.batches], stored
                )
                group.batches.clear()
                with _translating_errors("Parquet", stored, _try_parquet_schema):
                    writer.write_table(table, row_group_size=group.rows)
                count += group.rows
    return _PassResult(count, None)


def _storable_in_parquet(dtype: Any) -> Any:
    """Until it is known if a dict ever has a key, an empty map stands in for it."""
    return EMPTY_MAP if dtype == pa.struct([]) else dtype


def _write_spool(batches: Iterable[Any], file: IO[bytes], batcher: Batcher) -> Any:
    """Pickle the batches into the file, and return the schema to write them with."""
    rows = 0
    for batch in batches:
        rows += batch.num_rows
        if not batch.num_columns:
            batch = batch.append_column(_STAND_IN, pa.nulls(batch.num_rows))
        pickle.dump(compact_batch(batch), file, pickle.HIGHEST_PROTOCOL)
    return batcher.schema or pa.schema([_STAND_IN] if rows else [])


def _read_spool(file: IO[bytes]) -> Iterator[Any]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while file.tell() < size:
        yield pickle.load(file)
