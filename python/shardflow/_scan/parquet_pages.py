"""Decodes every page of a Parquet file, for a deep check that CRCs alone could not finish.

It uses pyarrow, which knows every codec and encoding, as most readers of the file will.
"""

import contextlib
import tempfile
from typing import IO, NamedTuple

from shardflow._native import RecordReader
from shardflow._scan.system_errors import system_error
from shardflow._storage.registry import store_for
from shardflow._storage.urls import is_url, redact_url
from shardflow.models.format_options import NO_OPTIONS

_BUFFER_BYTES = 1 << 20
# A batch has about this many bytes by the footer's sizes, and no more than this many rows.
_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 16_384


class Verdict(NamedTuple):
    """A sound file has neither a problem nor a note."""

    problem: dict[str, str] | None = None
    note: str | None = None


def decode_pages(path: str, compression: str | None) -> Verdict:
    """Raise `OSError` only if the file could not be read."""
    import pyarrow as pa

    with contextlib.ExitStack() as stack:
        stored = stack.enter_context(store_for(path).open(path))
        file: IO[bytes] = stored
        if compression:
            reader = RecordReader(stored, redact_url(path), "", NO_OPTIONS)
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(iter(lambda: reader.read(_BUFFER_BYTES), b""))
        try:
            cause = _find_damage(file, is_remote=is_url(path))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if failure := getattr(stored, "failure", None) or system_error(error, redact_url(path)):
                raise failure from None
            cause = str(error).partition("\n")[0][:200].rstrip(". ")
            if isinstance(error, pa.ArrowNotImplementedError) or "crypt" in cause:
                return Verdict(note=f"its pages were not checked, as pyarrow cannot: {cause}")
    if cause is None:
        return Verdict()
    detail = f"a Parquet page cannot be decoded ({cause}); replace the file with a sound copy"
    return Verdict({"kind": "corrupt", "detail": detail})


def _find_damage(file: IO[bytes], *, is_remote: bool) -> str | None:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(
        file,
        buffer_size=0 if is_remote else _BUFFER_BYTES,
        pre_buffer=is_remote,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",
    )
    for index in range(parquet.num_row_groups):
        group, rows = parquet.metadata.row_group(index), 0
        fitting = group.num_rows * _BATCH_BYTES // max(1, group.total_byte_size)
        size = max(1, min(fitting, _MAX_BATCH_ROWS))
        for batch in parquet.iter_batches(size, [index], use_threads=False):
            batch.validate(full=True)  # text may not be UTF-8
            rows += batch.num_rows
        if rows != group.num_rows:
            return f"row group {index} holds {rows:,} of its {group.num_rows:,} rows"
    return None
