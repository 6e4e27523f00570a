"""Scans objects as they download, many at once and none by way of a disk."""

import contextlib
import errno
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING

from shardflow._native import RowCounter, Sha256, default_threads, format_from_suffix
from shardflow._scan.hasher import Hasher
from shardflow._scan.results import Facts
from shardflow._storage.registry import remote_store
from shardflow._storage.remote.backend import ObjectInfo
from shardflow._storage.remote.download import Download, retry_if_replaced
from shardflow._storage.remote.store import MAX_REQUESTS
from shardflow._storage.urls import redact_url
from shardflow._threads import concurrently, in_background
from shardflow.models.record import OTHER_MEDIA_TYPE

if TYPE_CHECKING:
    from shardflow._scan.options import ScanOptions

_PIECE = 1 << 20
_HEAD = 4 << 10
_TAIL = 64 << 10
# An object that is a large share of the work gets that share of these ranges at once.
_RANGE = 8 << 20
_RANGES = 32
# A decoder that holds more than this must have one of a few places.
_LARGE_DECODER = 16 << 20
_FOOTED = ("application/vnd.apache.parquet", "application/x-vortex")
_UNCOUNTED = "no row count: with the store's digest, only footers are read"

# An object, and a guess at its size.
Wanted = tuple[ObjectInfo, int]


def scan_objects(
    wanted: Sequence[Wanted], request: "ScanOptions", tick: Callable[[int], object] = lambda _: None
) -> Generator[tuple[int, Facts], None, None]:
    """Yield each one's place and facts as it ends. `tick` hears of the bytes that have come."""
    if wanted:
        with contextlib.closing(_Scan(wanted, request)) as scan:
            width = request.io_depth or MAX_REQUESTS
            yield from concurrently(scan.facts, wanted, width, lambda: tick(scan.received))


class _Scan:
    def __init__(self, wanted: Sequence[Wanted], request: "ScanOptions") -> None:
        self._request, self._store = request, remote_store(wanted[0][0].url)
        self._total = max(1, sum(size for _, size in wanted))
        self._hasher = Hasher(request.threads or default_threads())
        self._large_decoders = threading.Semaphore(2)
        self._is_closed = False
        self.received = 0

    def close(self) -> None:
        self._is_closed = True
        self._hasher.close()

    def facts(self, wanted: Wanted) -> Facts:
        entry, size = wanted
        ranges = min(_RANGES * size // self._total, size // _RANGE, self._request.io_depth or 16)
        try:
            if entry.size is None and (ranges > 1 or self._request.trust_store):
                entry = self._store.entry(entry.url)
            try:
                return self._learn(entry, ranges)
            except _Outdated:
                return retry_if_replaced(lambda: self._learn(self._store.entry(entry.url), ranges))
        except OSError as error:
            return Facts.failed(error)

    def _learn(self, entry: ObjectInfo, ranges: int) -> Facts:
        trusts = self._request.trust_store and entry.size
        if trusts and (digest := self._store.backend.reported_sha256(entry)):
            facts = self._from_footer(entry)._replace(sha256=digest, sha256_reported=True)
        else:
            facts, entry = self._from_all(entry, ranges)
        return facts._replace(version=entry.version if entry.is_versioned else None)

    def _counter(self, entry: ObjectInfo) -> RowCounter:
        asked, name = self._request, os.path.basename(redact_url(entry.url))
        return RowCounter(name, asked.hash != "sha256", asked.rows, asked.deep, asked.header)

    def _from_all(self, entry: ObjectInfo, ranges: int) -> tuple[Facts, ObjectInfo]:
        counter, state, last = self._counter(entry), Sha256(), deque[bytes](maxlen=2)
        needs_sha256, is_large = self._request.hash != "blake3", False
        is_split = ranges > 1 and entry.is_versioned and self._store.backend.has_ranges
        download = Download(self._store.backend, entry, 0, _RANGE if is_split else None)
        with contextlib.ExitStack() as stack:
            stack.callback(download.close)
            stack.enter_context(_outdated_unless_versioned(download))
            feed = stack.enter_context(self._hasher.feeding(state))
            for piece in self._pieces(download, ranges if is_split else 0):
                if self._is_closed:
                    raise InterruptedError
                if needs_sha256:
                    feed(piece)
                if counter.update(piece) > _LARGE_DECODER and not is_large:
                    is_large = stack.enter_context(self._large_decoders)
                last.append(piece)
                self.received += len(piece)
        with _outdated_unless_versioned(download):
            facts = self._finished(counter, download, last)
        return facts._replace(sha256=state.hexdigest() if needs_sha256 else None), download.entry

    def _pieces(self, first: Download, ranges: int) -> Iterator[bytes]:
        """The first download, and then, if there are to be `ranges` at once, the rest."""
        try:
            piece = first.read(_PIECE)
        except OSError as error:
            raise _Outdated(*error.args) if error.errno == errno.ESTALE else error from None
        starts = iter(range(_RANGE, first.entry.size or 0, _RANGE) if ranges else ())

        def begin(start: int) -> Callable[[], list[bytes]]:
            return in_background(functools.partial(self._fetched, first.entry, start))

        coming = deque(begin(start) for _, start in zip(range(ranges - 1), starts, strict=False))
        while piece:
            yield piece
            piece = first.read(_PIECE)
        while coming:
            if (start := next(starts, None)) is not None:
                coming.append(begin(start))
            yield from coming.popleft()()

    def _fetched(self, entry: ObjectInfo, start: int) -> list[bytes]:
        download = Download(self._store.backend, entry, start, start + _RANGE)
        with contextlib.closing(download):
            return list(iter(lambda: download.read(_PIECE), b""))

    def _from_footer(self, entry: ObjectInfo) -> Facts:
        media_type, compression = format_from_suffix(redact_url(entry.url))
        if compression or media_type not in _FOOTED or not self._request.rows:
            note = _UNCOUNTED if media_type and self._request.rows else None
            kind = media_type or OTHER_MEDIA_TYPE
            return Facts(entry.size, media_type=kind, compression=compression, note=note)
        head = (download := Download(self._store.backend, entry, 0, _HEAD)).read_all()
        is_footed = head.startswith((b"PAR", b"VTXF")) and entry.is_versioned
        if not is_footed and len(head) != entry.size:
            # It is not what its name says, and a count of its start alone would be wrong.
            return self._from_all(entry, 0)[0]
        counter = self._counter(entry)
        counter.update(head)
        return self._finished(counter, download, [head] if len(head) == entry.size else [])

    def _finished(self, counter: RowCounter, download: Download, last: Sequence[bytes]) -> Facts:
        entry = download.entry
        size, held = entry.size or 0, b""

        def end(count: int) -> bytes:
            nonlocal held
            if count > len(held := held or b"".join(last)):
                start, stop = max(0, size - max(count, _TAIL)), size - len(held)
                if entry.is_versioned:
                    held = Download(self._store.backend, entry, start, stop).read_all() + held
                else:
                    held = _from(start, download.again())
            return held[len(held) - count :]

        return Facts.of(counter.finish(size, end))


def _from(start: int, pieces: Iterator[bytes]) -> bytes:
    kept = []
    for piece in pieces:
        kept.append(piece[start:])
        start = max(0, start - len(piece))
    return b"".join(kept)


class _Outdated(OSError):
    """The object has changed, and is to be read from its start."""


@contextlib.contextmanager
def _outdated_unless_versioned(download: Download) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ESTALE and not download.entry.is_versioned:
            raise _Outdated(*error.args) from None
        raise
