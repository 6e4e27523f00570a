"""An open shard, as every reader receives it: its bytes, its format and its error handling."""

import contextlib
import errno
import functools
import io
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, TypeVar

from shardflow._native import DamageError, RecordReader
from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.task import note
from shardflow._scan.system_errors import is_interruption, system_error
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

T = TypeVar("T")

PARQUET = "application/vnd.apache.parquet"
# An estimate of the memory that a decoded footer takes, for each of its stored bytes.
FOOTER_MEMORY_FACTOR = 16
_STREAM_BUFFER_BYTES = 256 << 10
# Bounds the records that `parse_wanted` holds at one time. Each counts for this much more than
# its bytes.
_CHUNK_BYTES = 1 << 20
_RECORD_OVERHEAD_BYTES = 256


@dataclass
class OpenShard:
    request: ReadRequest
    # The stored bytes, which may be compressed.
    file: BinaryIO
    # Detects the format, decompresses and counts, with the same code as `index`.
    native: RecordReader
    # The number of records that have been consumed. Only the text readers keep it up to date.
    position: int = 0

    @functools.cached_property
    def stream(self) -> io.BufferedReader:
        """The decompressed bytes, to be read from start to end."""
        return io.BufferedReader(_DecompressedStream(self.native), _STREAM_BUFFER_BYTES)

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Give the decompressed bytes as a file. A compressed shard needs a temporary one."""
        if self.native.compression is None:
            yield self.file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            copy.seek(0)
            yield copy

    def read_exactly(self, size: int) -> bytes:
        """Read from `stream`. A damaged length may be huge, so memory is taken as it fills."""
        pieces = []
        while size:
            if not (piece := self.stream.read(min(size, 16 * _CHUNK_BYTES))):
                self.native.finish()  # raises a clearer description
                raise self.request.fault("it ends inside a record")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def parse_wanted(
        self, records: Iterable[tuple[T, int]], parse: Callable[[T], Any]
    ) -> Iterator[Rows]:
        """Yield the requested rows, given all of the file's records, each with its size."""
        request, rows, held, count = self.request, [], 0, 0
        for count, (record, size) in enumerate(records, 1):
            if request.overlap(count - 1, 1):
                rows.append(parse(record))
                held += size + _RECORD_OVERHEAD_BYTES
            if request.is_done(count):
                break
            if held >= _CHUNK_BYTES:
                yield rows
                rows, held = [], 0
        else:
            self.finish(count)
        yield rows

    def finish(self, rows: int) -> None:
        """Check that a reader that has read the whole stream found the rows that `index` counts."""
        counted, remark = (rows, None) if self.native.problem else self.native.finish()
        if counted != rows:
            raise self.request.fault(f"{rows:,} records were read, but `index` counts {counted}")
        # If the expected count came from a manifest, `index` has already given this warning.
        if (
            remark
            and "--deep" not in remark
            and "cannot be read" not in remark
            and self.request.expected_rows is None
        ):
            note(f"{self.request.path}: {remark}")
        self.request.check_total(rows)

    @contextlib.contextmanager
    def translating_errors(self, *errors: type[BaseException]) -> Iterator[None]:
        """Turn a decoder's errors into a `FormatError`, unless the store or the machine failed."""
        try:
            yield
        except (FormatError, DamageError, MemoryError):
            raise
        except errors as error:
            if is_interruption(error):
                raise
            # A remote file remembers its own failure, which the decoder may have disguised.
            if failure := getattr(self.file, "failure", None):
                raise failure from None
            if isinstance(error, OSError) and error.errno:
                raise
            if failure := system_error(error, redact_url(self.request.path)):
                raise failure from None
            # If `index` sees the damage too, this raises its clearer description.
            with open_shard(self.request) as again:
                again.native.finish()
            raise self.request.fault(f"cannot be decoded: {error}") from error


class _DecompressedStream(io.RawIOBase):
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
    """Open the file. Damage that native code finds inside the block becomes a `FormatError`."""
    try:
        with store_for(request.path).open(request.path) as file:
            native = RecordReader(file, redact_url(request.path), request.format, request.options)
            yield OpenShard(request, file, native)
    except DamageError as damage:
        raise request.fault(damage) from None
    except OSError as error:
        if error.errno == errno.ENOMEM and error.filename is None:
            error.filename = redact_url(request.path)
        raise


@dataclass(frozen=True)
class _PausedShard:
    """A text shard that was left open in the middle, for the request that continues from there."""

    shard: OpenShard
    stamp: Stamp
    closer: contextlib.ExitStack

    def can_serve(self, request: ReadRequest, stamp: Stamp) -> bool:
        is_same_file = self.shard.request.path == request.path and self.stamp == stamp
        return (
            is_same_file
            and self.shard.request.options == request.options
            and self.shard.position <= request.start
        )


# The shard that this process paused last, if any.
_paused: list[_PausedShard] = []


@contextlib.contextmanager
def open_or_resume_shard(request: ReadRequest) -> Iterator[OpenShard]:
    """Like `open_shard`, but continue from where the previous request for this file stopped.

    A large compressed file that is read as many consecutive ranges is then decompressed once.
    """
    stamp = store_for(request.path).stamp(request.path)
    paused = _paused.pop() if _paused else None
    with paused.closer if paused else contextlib.ExitStack() as closer:
        if paused and paused.can_serve(request, stamp):
            shard = paused.shard
            shard.request = request
        else:
            closer.close()
            shard = closer.enter_context(open_shard(request))
        yield shard
        if 0 < shard.position == request.stop and request.stop != request.expected_rows:
            _paused.append(_PausedShard(shard, stamp, closer.pop_all()))


def can_allocate(size: int) -> bool:
    """Check that this much memory is available, before calling code that aborts without it."""
    try:
        mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE).close()
    except (OSError, OverflowError):
        return False
    return True
