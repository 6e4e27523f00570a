"""Executes datasets."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardflow._arguments import require_count
from shardflow._executors import create_executor
from shardflow._native import default_threads
from shardflow._storage.options import StorageOptions, iterate_with_scopes, using_scopes
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import normalize_url
from shardflow.dataset._plan.ops import Pipeline
from shardflow.dataset._plan.storage_options import access_of
from shardflow.dataset._run.compiler import compiled, explained, require_clear_way
from shardflow.dataset._run.run import Progress, Run
from shardflow.dataset._run.stages import Stage
from shardflow.dataset._run.writing import WrittenStage
from shardflow.models import ShardManifest

_MOST_WORKERS = 1024


@dataclass(frozen=True)
class ExecutionResult:
    """`manifest` describes the files of the last write, and is None if there was none."""

    results: list[Any]
    counters: dict[str, int]
    execution_id: str
    manifest: ShardManifest | None = None


class Context:
    """Runs datasets on worker processes. In a `with` block, the workers are kept between runs.

    Args:
        max_workers: By default, the cores allowed, or all the cluster's CPUs.
        executor: `local`; `ray`, for a cluster that is running; or `inline`, to run everything in
            the calling thread, as for debugging.
        max_shard_failures: A shard that has failed this often fails the job.
        spill_dir: Where shuffles keep their data; by default, the system's temporary folder.
            Every node of a cluster must share it.
        address: The Ray cluster's `host:port`. By default, that of `ray.init`, of `RAY_ADDRESS`,
            or of the last `ray start` on this machine.
        storage_options: For URLs, where the dataset gives none.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        executor: str = "local",
        max_shard_failures: int = 3,
        *,
        spill_dir: StrPath | None = None,
        address: str | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if max_workers is not None:
            most = None if executor == "ray" else _MOST_WORKERS
            max_workers = require_count("max_workers", max_workers, most=most)
        elif executor != "ray":
            max_workers = min(default_threads(), _MOST_WORKERS)
        self.max_workers = max_workers
        self.max_shard_failures = require_count("max_shard_failures", max_shard_failures)
        self._executor = create_executor(executor, max_workers, address)
        self._spill_dir = None if spill_dir is None else normalize_url(os.fspath(spill_dir))
        self._storage_options = storage_options
        self._shared: dict[str, bytes] = {}
        self._keeps_workers = False

    def __enter__(self) -> "Context":
        self._keeps_workers = True
        return self

    def __exit__(self, *_: object) -> None:
        self._keeps_workers = False
        self._executor.close()

    def put(self, name: str, value: Any) -> None:
        """Share a value as it is now. Tasks get it with `worker_context().get_shared(name)`."""
        from shardflow._executors.messages import dumps

        self._shared[name] = dumps(value)

    def execute(
        self, ds: Pipeline, verbose: bool = False, dry_run: bool = False, *, name: str | None = None
    ) -> ExecutionResult:
        """Run a dataset, and return its items in the order of their shards.

        Args:
            verbose: Print the plan and the progress on stderr.
            dry_run: Print the plan, and run nothing.
            name: Begins the message of a failure.

        Raises:
            ShardError: It names the shard, and has the original exception as its cause.
        """
        with using_scopes(access_of(ds, self._storage_options, self._spill_dir)):
            stage = compiled(ds)
            if verbose or dry_run:
                print(explained(stage), file=sys.stdout if dry_run else sys.stderr)
            if dry_run:
                return ExecutionResult([], {}, _new_id())
            return self._execute(stage, name, _Printer() if verbose else None)

    def _execute(
        self, stage: Stage, name: str | None, progress: Progress | None
    ) -> ExecutionResult:
        execution_id = _new_id()
        with self._run(stage, name, progress) as run:
            results = stage.results(run)
        manifests = [each.manifest for each in stage.lineage() if isinstance(each, WrittenStage)]
        manifest = next(filter(None, reversed(manifests)), None)
        return ExecutionResult(results, dict(run.counters), execution_id, manifest)

    def _stream(self, ds: Pipeline) -> Iterator[Any]:
        """Run the last stage in this thread, an item at a time, and any others in the workers."""
        return iterate_with_scopes(access_of(ds), lambda: self._items(ds))

    def _items(self, ds: Pipeline) -> Iterator[Any]:
        stage = compiled(ds)
        with self._run(stage, None, None) as run:
            arguments = stage.arguments(run)
            self._executor.close()
            yield from run.stream(stage, arguments)

    @contextlib.contextmanager
    def _run(self, stage: Stage, name: str | None, progress: Progress | None) -> Iterator[Run]:
        run = Run(
            executor=self._executor,
            most_attempts=self.max_shard_failures,
            shared=dict(self._shared),
            spill_dir=self._spill_dir,
            name=name,
            progress=progress,
        )
        with run:
            try:
                require_clear_way(stage, run)
                yield run
            finally:
                if not self._keeps_workers:
                    self._executor.close()


ZephyrContext = Context


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


class _Printer:
    """Prints progress at a stage's start and end, and at most once a second between."""

    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, title: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() > self._next:
            self._next = time.monotonic() + 1
            print(f"{title}: {done:,} of {total:,} shards", file=sys.stderr, flush=True)
