"""Opens a shard, learns its format as `index` would, and hands it to that format's reader."""

import contextlib
import errno
import functools
import io
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any, BinaryIO

from shardflow._native import DamageError, RecordReader
from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.task import note, record_read
from shardflow._scan.system_errors import is_interruption, system_error
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

PARQUET = "application/vnd.apache.parquet"

# Each media type's name as a `Format`, and the module and function that read it.
_READERS = {
    "application/x-ndjson": ("jsonl", "text", "read_json"),
    "application/json": ("json", "text", "read_json"),
    "text/plain": ("text", "text", "read_lines"),
    "text/csv": ("csv", "text", "read_table"),
    "text/tab-separated-values": ("tsv", "text", "read_table"),
    PARQUET: ("parquet", "parquet", "read_parquet"),
    "application/vnd.apache.arrow.file": ("arrow", "arrow", "read_ipc"),
    "application/vnd.apache.arrow.stream": ("arrow", "arrow", "read_ipc"),
    "application/x-vortex": ("vortex", "vortex", "read_vortex"),
    "application/x-tar": ("tar", "tar", "read_samples"),
    "application/x-npy": ("npy", "npy", "read_array"),
}


@dataclass
class OpenShard:
    request: ReadRequest
    file: BinaryIO
    native: RecordReader
    # The records that have been passed, where another reader may have to go on from there.
    position: int = 0

    @functools.cached_property
    def stream(self) -> io.BufferedReader:
        """The unpacked bytes."""
        return io.BufferedReader(_Unpacked(self.native), 256 << 10)

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes in a file, which is a temporary one if they are compressed."""
        if self.native.compression is None:
            yield self.file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            copy.seek(0)
            yield copy

    def finish(self, rows: int) -> None:
        """Hold a reader that has gone through the whole stream to the count of `index`."""
        counted, remark = (rows, None) if self.native.problem else self.native.finish()
        if counted != rows:
            raise self.request.fault(f"{rows:,} records were read, but `index` counts {counted}")
        # With a count from a manifest, the user heard this as that was made.
        if remark and "--deep" not in remark and self.request.expected_rows is None:
            note(f"{self.request.path}: {remark}")
        self.request.check_total(rows)

    @contextlib.contextmanager
    def blaming(self, *errors: type[BaseException]) -> Iterator[None]:
        """Turn a library's complaint into ours, in the words of `index` if it sees the damage."""
        try:
            yield
        except (FormatError, DamageError, MemoryError):
            raise
        except errors as error:
            if is_interruption(error):
                raise
            if failure := getattr(self.file, "failure", None):
                raise failure from None
            if isinstance(error, OSError) and error.errno:
                raise
            if failure := system_error(error, redact_url(self.request.path)):
                raise failure from None
            with open_shard(self.request) as again:
                again.native.finish()
            raise self.request.fault(f"cannot be decoded: {error}") from error


class _Unpacked(io.RawIOBase):
    def __init__(self, native: RecordReader) -> None:
        self._native = native

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._native.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def open_shard(request: ReadRequest) -> Iterator[OpenShard]:
    try:
        with store_for(request.path).open(request.path) as file:
            yield OpenShard(
                request,
                file,
                RecordReader(file, redact_url(request.path), request.format, request.header),
            )
    except DamageError as damage:
        raise request.fault(damage) from None
    except OSError as error:
        if error.errno == errno.ENOMEM and error.filename is None:
            error.filename = redact_url(request.path)
        raise


# The reader that stopped last in the middle of its file, with what closes it.
_parked: list[tuple[tuple[str, Stamp], OpenShard, contextlib.ExitStack]] = []


@contextlib.contextmanager
def _resumed(request: ReadRequest) -> Iterator[OpenShard]:
    """Go on from the range before. A large file that is cut many times is then unpacked once."""
    key = (request.path, store_for(request.path).stamp(request.path))
    parked_key, shard, closer = _parked.pop() if _parked else (None, None, contextlib.ExitStack())
    with closer:
        if shard is None or parked_key != key or shard.position > request.start:
            closer.close()
            shard = closer.enter_context(open_shard(request))
        shard.request = request
        yield shard
        if (
            shard.position == request.stop != request.expected_rows
            and shard.native.media_type != PARQUET
        ):
            _parked.append((key, shard, closer.pop_all()))


def read_chunks(request: ReadRequest) -> Iterator[Rows]:
    """Yield the rows in the range, a batch or a list at a time."""
    record_read(request.path)
    with (_resumed if request.keeps_place else open_shard)(request) as shard:
        if shard.native.media_type is None:
            if store_for(request.path).stamp(request.path).size == 0:
                return  # a marker, such as _SUCCESS
            raise request.fault(
                "neither its content nor its suffix is of a format that has records; "
                "leave it out, or name the format"
            )
        name, module, function = _READERS[shard.native.media_type]
        if request.format not in ("auto", name):
            raise request.fault(f"it was to be read as {request.format}, but it holds {name}")
        yield from getattr(import_module(f"{__package__}.{module}"), function)(shard)
