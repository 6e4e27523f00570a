"""Scans many objects at once as they download, without writing them to disk."""

import contextlib
import errno
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence

from shardflow._native import RowCounter, Sha256, default_threads, format_from_suffix
from shardflow._scan.options import ScanOptions
from shardflow._scan.remote.hasher import Hasher
from shardflow._scan.remote.results import FileResult
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.download import Download, retry_if_replaced
from shardflow._storage.remote.store import MAX_REQUESTS
from shardflow._storage.urls import redact_url
from shardflow._threads import concurrently, in_background
from shardflow.models.record import OTHER_MEDIA_TYPE

# How much is read, hashed and counted at a time.
_PIECE_BYTES = 1 << 20
# How much of the start is fetched to check the format, and the least of the end for a footer.
_HEAD_BYTES = 4 << 10
_TAIL_BYTES = 64 << 10
# A large object downloads as parallel ranges. Its share of them is its share of all the bytes.
_RANGE_BYTES = 8 << 20
_MAX_RANGES = 32
# To bound memory, only two decompressors at a time may go on with more than this.
_LARGE_DECODER_BYTES = 16 << 20
_FORMATS_WITH_FOOTER = ("application/vnd.apache.parquet", "application/x-vortex")
_UNCOUNTED = "no row count: with the store's digest, only footers are read"

# An object, and an estimate of its size.
_Target = tuple[ObjectInfo, int]


def scan_objects(
    targets: Sequence[_Target],
    options: ScanOptions,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Generator[tuple[int, FileResult], None, None]:
    """Yield the index and the result of each object as it ends.

    `on_progress` is called with the number of bytes received so far.
    """
    if targets:
        with contextlib.closing(_ObjectScan(targets, options)) as scan:
            width = options.io_depth or MAX_REQUESTS
            yield from concurrently(
                scan.scan_object, targets, width, lambda: on_progress(scan.received)
            )


class _ObjectScan:
    """What the downloads of one scan share: the store, the hashing thread and the limits."""

    def __init__(self, targets: Sequence[_Target], options: ScanOptions) -> None:
        self._options, self._store = options, remote_store(targets[0][0].url)
        self._total = max(1, sum(size for _, size in targets))
        self._hasher = Hasher(options.threads or default_threads())
        self._large_decoders = threading.Semaphore(2)
        self._page_decoders = threading.Semaphore(2 * (options.threads or default_threads()))
        self._is_closed = False
        self.received = 0

    def close(self) -> None:
        self._is_closed = True
        self._hasher.close()

    def scan_object(self, target: _Target) -> FileResult:
        entry, size = target
        ranges = min(
            _MAX_RANGES * size // self._total, size // _RANGE_BYTES, self._options.io_depth or 16
        )
        try:
            if entry.size is None and (ranges > 1 or self._options.trust_store):
                entry = self._store.entry(entry.url)
            try:
                return self._scan_version(entry, ranges)
            except _ObjectChanged:
                return retry_if_replaced(
                    lambda: self._scan_version(self._store.entry(entry.url), ranges)
                )
        except OSError as error:
            return FileResult.from_error(error)

    def _scan_version(self, entry: ObjectInfo, ranges: int) -> FileResult:
        is_trusted = self._options.trust_store and entry.size
        if is_trusted and (digest := self._store.backend.reported_sha256(entry)):
            result = self._scan_footer(entry)._replace(sha256=digest, sha256_reported=True)
        else:
            result, entry = self._scan_whole(entry, ranges)
            if result.note:
                with self._page_decoders:  # each holds a row group
                    result = result.with_pages_decoded(entry.url)
        return result._replace(version=entry.version if entry.is_versioned else None)

    def _counter(self, entry: ObjectInfo) -> RowCounter:
        return RowCounter(os.path.basename(redact_url(entry.url)), self._options)

    def _scan_whole(self, entry: ObjectInfo, ranges: int) -> tuple[FileResult, ObjectInfo]:
        counter, state, last = self._counter(entry), Sha256(), deque[bytes](maxlen=2)
        needs_sha256, is_large = self._options.hash != "blake3", False
        is_split = ranges > 1 and entry.is_versioned and self._store.backend.has_ranges
        download = Download(self._store.backend, entry, 0, _RANGE_BYTES if is_split else None)
        with contextlib.ExitStack() as stack:
            stack.callback(download.close)
            stack.enter_context(_restart_unless_versioned(download))
            feed = stack.enter_context(self._hasher.feeding(state))
            for piece in self._pieces(download, ranges if is_split else 0):
                if self._is_closed:
                    raise InterruptedError
                if needs_sha256:
                    feed(piece)
                if counter.update(piece) > _LARGE_DECODER_BYTES and not is_large:
                    is_large = stack.enter_context(self._large_decoders)
                last.append(piece)
                self.received += len(piece)
        with _restart_unless_versioned(download):
            result = self._finish_count(counter, download, last)
        return result._replace(sha256=state.hexdigest() if needs_sha256 else None), download.entry

    def _pieces(self, first: Download, ranges: int) -> Iterator[bytes]:
        """Yield the pieces of `first`. If `ranges` is not 0, fetch the rest that many at a time."""
        try:
            piece = first.read(_PIECE_BYTES)
        except OSError as error:
            raise _ObjectChanged(*error.args) if error.errno == errno.ESTALE else error from None
        starts = iter(range(_RANGE_BYTES, first.entry.size or 0, _RANGE_BYTES) if ranges else ())

        def begin(start: int) -> Callable[[], list[bytes]]:
            return in_background(functools.partial(self._fetch_range, first.entry, start))

        pending = deque(begin(start) for _, start in zip(range(ranges - 1), starts, strict=False))
        while piece:
            yield piece
            piece = first.read(_PIECE_BYTES)
        while pending:
            if (start := next(starts, None)) is not None:
                pending.append(begin(start))
            yield from pending.popleft()()

    def _fetch_range(self, entry: ObjectInfo, start: int) -> list[bytes]:
        download = Download(self._store.backend, entry, start, start + _RANGE_BYTES)
        with contextlib.closing(download):
            return list(iter(lambda: download.read(_PIECE_BYTES), b""))

    def _scan_footer(self, entry: ObjectInfo) -> FileResult:
        """Count the rows without downloading the whole object, where its format allows that."""
        media_type, compression = format_from_suffix(redact_url(entry.url))
        if compression or media_type not in _FORMATS_WITH_FOOTER or not self._options.rows:
            note = _UNCOUNTED if media_type and self._options.rows else None
            kind = media_type or OTHER_MEDIA_TYPE
            return FileResult(entry.size, media_type=kind, compression=compression, note=note)
        head = (download := Download(self._store.backend, entry, 0, _HEAD_BYTES)).read_all()
        has_footer = head.startswith((b"PAR", b"VTXF")) and entry.is_versioned
        if not has_footer and len(head) != entry.size:
            # It is not what its name says, and a count of its start alone would be wrong.
            return self._scan_whole(entry, 0)[0]
        counter = self._counter(entry)
        counter.update(head)
        return self._finish_count(counter, download, [head] if len(head) == entry.size else [])

    def _finish_count(
        self, counter: RowCounter, download: Download, last: Sequence[bytes]
    ) -> FileResult:
        """End the count. `last` is the end of the object, and more is fetched if it is needed."""
        entry = download.entry
        size, held = entry.size or 0, b""

        def read_tail(count: int) -> bytes:
            nonlocal held
            if count > len(held := held or b"".join(last)):
                start, stop = max(0, size - max(count, _TAIL_BYTES)), size - len(held)
                if entry.is_versioned:
                    held = Download(self._store.backend, entry, start, stop).read_all() + held
                else:
                    held = _bytes_from(start, download.again())
            return held[len(held) - count :]

        return FileResult.from_native(counter.finish(size, read_tail))


def _bytes_from(start: int, pieces: Iterator[bytes]) -> bytes:
    """Join the pieces, leaving out the first `start` bytes."""
    kept = []
    for piece in pieces:
        kept.append(piece[start:])
        start = max(0, start - len(piece))
    return b"".join(kept)


class _ObjectChanged(OSError):
    """The object has changed, and must be read again from its start."""


@contextlib.contextmanager
def _restart_unless_versioned(download: Download) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ESTALE and not download.entry.is_versioned:
            raise _ObjectChanged(*error.args) from None
        raise
