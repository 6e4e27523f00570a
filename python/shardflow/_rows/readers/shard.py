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
from typing import IO, TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

from shardflow._native import DamageError, RecordReader, Spans
from shardflow._rows.chunks import Rows
from shardflow._rows.readers.request import ReadRequest
from shardflow._rows.task import note
from shardflow._scan.system_errors import is_interruption, system_error
from shardflow._storage.registry import store_for
from shardflow._storage.stamp import Stamp
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError

if TYPE_CHECKING:
    from shardflow._seek.source import ShardSource

T = TypeVar("T")

PARQUET = "application/vnd.apache.parquet"
# An estimate of the memory that a decoded footer takes, for each of its stored bytes.
FOOTER_MEMORY_FACTOR = 16
# Bounds the memory spent on a footer that pyarrow may then have to decode again.
_MAX_KEPT_FOOTER_BYTES = 16 << 20
_STREAM_BUFFER_BYTES = 256 << 10
_CHUNK_BYTES = 1 << 20
# Towards the size of a chunk, each record counts for this much more than its bytes.
_RECORD_OVERHEAD_BYTES = 256


@dataclass
class OpenShard:
    request: ReadRequest
    # The stored bytes, which may be compressed.
    file: BinaryIO
    # The number of records that have been consumed. Only the text readers keep it up to date.
    position: int = 0
    # In an Arrow file, the number of the batch that begins at `position`.
    first_batch: int = 0

    @functools.cached_property
    def native(self) -> RecordReader:
        """Detects the format, decompresses and counts, with the same code as `index`."""
        request = self.request
        return RecordReader(self.file, redact_url(request.path), request.format, request.options)

    @property
    def media_type(self) -> str | None:
        return self.native.media_type

    @property
    def compression(self) -> str | None:
        """The codec that `file` is compressed with."""
        return self.native.compression

    @property
    def column_names(self) -> list[bytes]:
        return self.native.column_names

    def text_blocks(self) -> Iterator[list[Any] | Spans] | None:
        """Return the requested records of a text format, if marks lead straight to them."""
        return None

    def skip(self, size: int) -> None:
        """Pass over some bytes of `stream`."""
        while size:
            size -= len(self.read_exactly(min(size, _CHUNK_BYTES)))

    def expect(self, size: int) -> None:
        """Say that this many more bytes of `stream` will be read."""

    @functools.cached_property
    def stream(self) -> io.BufferedReader:
        """The decompressed bytes, to be read from start to end."""
        return io.BufferedReader(_DecompressedStream(self.native), _STREAM_BUFFER_BYTES)

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Give the decompressed bytes as a file. A compressed shard needs a temporary one."""
        if self.compression is None:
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
                self.raise_known_damage()
                raise self.request.fault("it ends inside a record")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def parse_wanted(
        self, records: Iterable[tuple[T, int]], parse: Callable[[T], Any]
    ) -> Iterator[Rows]:
        """Yield the requested rows, given the records from `position` on, each with its size."""
        request, rows, held, count = self.request, [], 0, self.position
        for count, (record, size) in enumerate(records, self.position + 1):
            if request.overlap(count - 1, 1):
                rows.append(parse(record))
                held += size + _RECORD_OVERHEAD_BYTES
            if request.is_done(count):
                break
            if held >= request.chunk_bytes:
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
            self.raise_known_damage()
            raise self.request.fault(f"cannot be decoded: {error}") from error

    def raise_known_damage(self) -> None:
        """Raise the description that `index` would give, if it sees damage too."""
        with open_shard(self.request) as again:
            again.native.finish()


class _DecompressedStream(io.RawIOBase):
    def __init__(self, native: RecordReader) -> None:
        self._native = native

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._native.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_stored(
    path: str, source: "ShardSource | None", buffer_bytes: int = 0
) -> contextlib.AbstractContextManager[BinaryIO]:
    if source is None or not (source.is_checked or source.has_ranges):
        return store_for(path).open(path)
    from shardflow._seek.views import StoredView

    view = StoredView(source, buffer_bytes)
    view.expect(source.size)
    return cast(BinaryIO, view)


@contextlib.contextmanager
def open_shard(request: ReadRequest) -> Iterator[OpenShard]:
    """Open the file. Damage that native code finds inside the block becomes a `FormatError`."""
    try:
        with open_stored(request.path, request.source, request.buffer_bytes) as file:
            shard = OpenShard(request, file)
            _ = shard.native  # it must see the file from its start
            yield shard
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


def parquet_footer(shard: OpenShard) -> bytes | None:
    """Return the footer with its trailer, unless it is very large. A source keeps it."""
    kept, file = shard.request.source.kept if shard.request.source else {}, shard.file
    if "footer" not in kept:
        # The footer is followed by its length and by the magic number, of four bytes each.
        size = file.seek(0, io.SEEK_END)
        file.seek(max(0, size - 8))
        length = int.from_bytes(file.read(4), "little") + 8
        file.seek(max(0, size - length))
        fits = length <= _MAX_KEPT_FOOTER_BYTES and can_allocate(FOOTER_MEMORY_FACTOR * length)
        kept["footer"] = file.read(length) if fits else None
    return cast(bytes | None, kept["footer"])


def can_allocate(size: int) -> bool:
    """Check that this much memory is available, before calling code that aborts without it."""
    try:
        mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE).close()
    except (OSError, OverflowError):
        return False
    return True
