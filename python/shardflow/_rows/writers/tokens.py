"""Writes sequences of tokens as Megatron's `.bin` and `.idx`. Each sequence is a document."""

import array
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from shardflow._rows.chunks import Chunk, is_batch, to_items
from shardflow._rows.errors import UnwritableError
from shardflow._rows.readers.tokens import HEADER, TYPE_BY_CODE
from shardflow._rows.writers.options import TokenOptions
from shardflow._rows.writers.output import OutputFile, WriteResult
from shardflow._scan import megatron
from shardflow._storage.registry import store_for

_ENTRIES_PER_WRITE = 1 << 16


def write_megatron(chunks: Iterable[Chunk], path: str, options: TokenOptions) -> WriteResult:
    dtype, lengths = np.dtype(options.dtype).newbyteorder("<"), array.array("i")
    index_path = megatron.index_of(path)
    with OutputFile(path, has_rows=False) as tokens, OutputFile(index_path) as index:
        for rows, source, _ in chunks:
            try:
                for values, sizes in _sequences(rows, source, options.column):
                    tokens.write(_as_tokens(values, dtype).tobytes())
                    lengths.extend(sizes)
            except UnwritableError as error:
                raise UnwritableError(f"{error} (from {source})" if source else error) from None
        _write_index(index, np.frombuffer(lengths, np.intc), dtype)
        of_index = replace(index.describe(0), row_count=None)
        of_tokens = replace(
            tokens.describe(len(lengths), of_index.schema),
            media_type=megatron.TOKENS_MEDIA_TYPE,
            compression=None,
            problem=None,
            token_count=sum(lengths),
            index=of_index,
        )
        # A kill may leave tokens with no index, but never with the index of other tokens.
        written = tokens.commit_as(of_tokens, first=lambda: store_for(path).remove(index_path))
        return replace(written, index=index.commit_as(of_index))


def _sequences(rows: Any, source: str | None, column: str) -> Iterable[tuple[Any, list[int]]]:
    """Yield the tokens of one or more sequences, end to end, and the length of each."""
    if is_batch(rows) and column in rows.schema.names:
        from shardflow._rows.values.arrow_types import is_list

        lists = rows.column(column)
        if (
            is_list(lists.type)
            and not lists.null_count
            and not (flat := lists.flatten()).null_count
        ):
            yield flat.to_numpy(zero_copy_only=False), lists.value_lengths().to_pylist()
            return
    for item in to_items(rows, source):
        if isinstance(item, dict) and column not in item:
            raise UnwritableError(f"a record has no {column!r}, but only {list(item)!r:.200}")
        sequence = item[column] if isinstance(item, dict) else item
        try:
            values = np.asarray(sequence)
        except ValueError:  # Its lists are ragged.
            values = np.empty(())
        if values.ndim != 1:
            raise UnwritableError(f"a sequence must be a flat list of tokens, not {sequence!r:.80}")
        yield values, [len(values)]


def _as_tokens(values: Any, dtype: Any) -> Any:
    if values.size:
        if values.dtype.kind not in "iu":
            raise UnwritableError(f"tokens must be integers, unlike {values[:8].tolist()!r:.80}")
        limits = np.iinfo(dtype)
        for token in (int(values.min()), int(values.max())):
            if not limits.min <= token <= limits.max:
                raise UnwritableError(f"{dtype.name} cannot hold the token {token}; widen `dtype`")
    return values.astype(dtype)


def _write_index(output: OutputFile, lengths: Any, dtype: Any) -> None:
    """Write the header, then each sequence's length and offset, then where each document starts."""
    code = next(code for code, name in TYPE_BY_CODE.items() if np.dtype(name) == dtype)
    count, offset = len(lengths), 0
    output.write(HEADER.pack(megatron.MAGIC, 1, code, count, count + 1))
    parts = [lengths[n : n + _ENTRIES_PER_WRITE] for n in range(0, count, _ENTRIES_PER_WRITE)]
    for part in parts:
        output.write(part.astype("<i4").tobytes())
    for part in parts:
        sizes = part.astype(np.int64) * dtype.itemsize
        output.write((offset + sizes.cumsum() - sizes).astype("<i8").tobytes())
        offset += int(sizes.sum())
    for start in range(0, count + 1, _ENTRIES_PER_WRITE):
        stop = min(start + _ENTRIES_PER_WRITE, count + 1)
        output.write(np.arange(start, stop, dtype="<i8").tobytes())
