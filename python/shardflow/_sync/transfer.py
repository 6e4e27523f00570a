"""Copies files from one source. The scan writes each as it hashes it, and threads commit them."""

import contextlib
import errno
import resource
import threading
from collections.abc import Callable, Mapping
from queue import SimpleQueue

from shardflow._scan.options import ProgressCallback, ScanOptions
from shardflow._scan.remote.objects import Observer
from shardflow._scan.system_errors import raise_if_fatal
from shardflow._storage.urls import is_url
from shardflow._sync.places import Found, Place, Shard, describe
from shardflow._sync.targets import Committed, Copy, Target
from shardflow._threads import start_thread
from shardflow.errors import StoreError
from shardflow_native import ScanResult

# The scan pauses while this many checked copies wait for their names. Each is an open file.
_MAX_WAITING = 96


class SourceError(Exception):
    """The source as a whole has failed, and not the target. Its argument is the error."""


class Transfer(Observer):
    """`wanted` has each shard with what has its name now. `on_commit` runs on other threads."""

    copies = True

    def __init__(
        self,
        target: Target,
        wanted: Mapping[Shard, Found | OSError],
        on_commit: Callable[[Shard, Committed], None],
    ) -> None:
        self._target, self._wanted, self._on_commit = target, wanted, on_commit
        # Why this source's file is no use, and why the target cannot take a file from any source.
        self.faults: dict[Shard, str] = {}
        self.refusals: dict[Shard, str] = {}
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_waiting = max(1, min(_MAX_WAITING, descriptors // 8))
        self._batch: list[Shard] = []
        self._unfinished: dict[Shard, Copy] = {}
        self._checked: set[Shard] = set()
        self._queue: SimpleQueue[Shard | None] = SimpleQueue()
        self._changed = threading.Condition()
        self._error: BaseException | None = None

    def run(
        self,
        source: Place,
        shards: list[Shard],
        options: ScanOptions,
        meter: Callable[[], ProgressCallback],
    ) -> None:
        """`meter` returns the callback for one more scan."""
        threads = min(self._target.width, len(shards))
        for _ in range(threads):
            start_thread(self._commit_all)
        try:
            earlier: set[Shard] = set()
            for batch in self._target.batches(shards):
                try:
                    self._read(source, batch, options, meter())
                except SourceError:
                    self._wait(lambda: not self._checked)
                    raise
                # A batch is read while the one before it is committed.
                self._wait(lambda: self._checked.isdisjoint(earlier))  # noqa: B023
                earlier = set(batch)
            self._wait(lambda: not self._checked)
        finally:
            with self._changed:
                self._error = self._error or InterruptedError()
                self._changed.notify_all()
            for _ in range(threads):
                self._queue.put(None)
            for shard in list(self._unfinished):
                self._discard(shard)

    def copy_of(self, index: int) -> Copy:
        self._discard(shard := self._batch[index])
        try:
            return self._unfinished.setdefault(shard, self._target.begin(shard))
        except OSError as error:
            self._refuse(shard, error)
            raise OSError(errno.ECANCELED, "it is not needed") from None

    def ended(self, index: int, result: ScanResult) -> None:
        if (shard := self._batch[index]).fault_in(result):
            self._discard(shard)
            return
        with self._changed:
            self._changed.wait_for(lambda: self._error or len(self._checked) < self._max_waiting)
            self._checked.add(shard)
        self._queue.put(shard)

    def _read(
        self, source: Place, batch: list[Shard], options: ScanOptions, report: ProgressCallback
    ) -> None:
        def progress(done: int, total: int) -> None:
            self._raise_any_error()
            report(done, total)

        self._batch = batch
        try:
            results = source.read(batch, options, self, progress)
        except OSError as error:
            if error is not self._error and (
                isinstance(error, StoreError) or is_url(str(error.filename))
            ):
                raise SourceError(error) from None
            raise
        for shard, result in zip(batch, results, strict=True):
            if result.error:
                raise_if_fatal(result.error)
            if fault := shard.fault_in(result):
                self.faults[shard] = fault

    def _commit_all(self) -> None:
        while (shard := self._queue.get()) and self._error is None:
            try:
                copy = self._unfinished[shard]
                self._on_commit(shard, self._target.commit(shard, copy, self._wanted[shard]))
            except OSError as error:
                self._refuse(shard, error)
            except BaseException as error:
                self._error = self._error or error
            self._discard(shard)
            with self._changed:
                self._checked.discard(shard)
                self._changed.notify_all()

    def _refuse(self, shard: Shard, error: OSError) -> None:
        """Note why the target cannot take a file, or end the run if it can take none."""
        try:
            raise_if_fatal(error)
            if error.errno in (errno.EROFS, errno.EACCES):
                raise error
        except OSError:
            self._error = self._error or error
        self.refusals[shard] = describe(error)

    def _discard(self, shard: Shard) -> None:
        if copy := self._unfinished.pop(shard, None):
            with contextlib.suppress(OSError), copy.file:
                pass

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._error or is_done())
        self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error
