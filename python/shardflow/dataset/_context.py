"""`Context`, which owns the workers and runs datasets on them."""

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
from shardflow.dataset._plan.storage_options import resolve_scopes
from shardflow.dataset._run.compiler import compile_pipeline, describe_stages
from shardflow.dataset._run.execution import Execution, StageProgress
from shardflow.dataset._run.output_checks import require_replaceable
from shardflow.dataset._run.stages import SourceStage, Stage
from shardflow.dataset._run.writing import WriteStage
from shardflow.models import ShardManifest

# Refuses a mistaken count before that many processes are started on one machine.
_MAX_LOCAL_WORKERS = 1024


@dataclass(frozen=True)
class ExecutionResult:
    """What `Context.execute` returns.

    Attributes:
        results: The items that the last step gave, in the order of their shards. After a write,
            these are the paths of the files.
        counters: The total of each counter over all the shards, by its name.
        execution_id: A unique name for this run, which begins with the date and time in UTC.
        manifest: The manifest of the files from the last write, or None if nothing was written.
    """

    results: list[Any]
    counters: dict[str, int]
    execution_id: str
    manifest: ShardManifest | None = None


class Context:
    """Runs pipelines on worker processes.

    The workers are started for each call of `execute`, and stopped after it. To keep them between
    calls, use the context in a `with` block.

    Args:
        max_workers: The most workers to run at once. The default is the number of cores that this
            process may use or, with Ray, all the CPUs of the cluster.
        executor: Where the work runs. `"local"` uses processes on this machine. `"ray"` uses a Ray
            cluster that is already running. `"inline"` uses the calling thread, which helps with
            debugging.
        max_shard_failures: How many times to try a shard whose function raises or whose worker
            dies, before the job fails.
        spill_dir: The folder or URL where shuffles and joins keep their temporary data. The default
            is the system's temporary folder. On a cluster, every node must be able to reach it.
        address: The `host:port` of the Ray cluster. The default is the cluster of `ray.init`, of
            `RAY_ADDRESS`, or of the last `ray start` on this machine.
        storage_options: Credentials and other settings for those URLs that the dataset gives none
            for.

    Attributes:
        max_workers: The most workers that run at once. None stands for all the CPUs of a Ray
            cluster.
        max_shard_failures: How many times a shard is tried.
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
            most = None if executor == "ray" else _MAX_LOCAL_WORKERS
            max_workers = require_count("max_workers", max_workers, most=most)
        elif executor != "ray":
            max_workers = min(default_threads(), _MAX_LOCAL_WORKERS)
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
        """Share a value with the functions of the pipelines that this context runs.

        A function gets it with `worker_context().get_shared(name)`.

        Args:
            name: The name to share it under.
            value: Anything that can be pickled. It is copied now, so later changes are not shared.
        """
        from shardflow._executors.messages import dumps

        self._shared[name] = dumps(value)

    def execute(
        self, ds: Pipeline, verbose: bool = False, dry_run: bool = False, *, name: str | None = None
    ) -> ExecutionResult:
        """Run a pipeline to its end.

        Args:
            ds: The `Dataset` to run.
            verbose: Print the stages, and then the progress, on stderr.
            dry_run: Print the stages on stdout, and run nothing.
            name: A name for the job, with which the message of a `ShardError` begins.

        Returns:
            The final items, the counters, and the manifest of any files that were written.

        Raises:
            ShardError: A shard kept failing. The original exception is the `__cause__`.
            InputError: The pipeline cannot run as it is, for example because other files are in the
                way of its outputs.
        """
        with using_scopes(resolve_scopes(ds, self._storage_options, self._spill_dir)):
            stage = compile_pipeline(ds)
            if verbose or dry_run:
                print(describe_stages(stage), file=sys.stdout if dry_run else sys.stderr)
            if dry_run:
                return ExecutionResult([], {}, _new_execution_id())
            return self._execute_stage(stage, name, _ProgressPrinter() if verbose else None)

    def _execute_stage(
        self, last: Stage, name: str | None = None, progress: StageProgress | None = None
    ) -> ExecutionResult:
        """Run a job that is already compiled. `convert` builds its own stages, and calls this."""
        execution_id = _new_execution_id()
        with self._start(last, name, progress) as execution:
            results = last.collect(execution)
        manifests = [stage.manifest for stage in last.walk() if isinstance(stage, WriteStage)]
        manifest = next(filter(None, reversed(manifests)), None)
        return ExecutionResult(results, dict(execution.counters), execution_id, manifest)

    def _stream(self, ds: Pipeline) -> Iterator[Any]:
        """Run the last stage in this thread, an item at a time, and any others in the workers."""

        def items() -> Iterator[Any]:
            last = compile_pipeline(ds)
            with self._start(last) as execution:
                arguments = last.opener_arguments(execution)
                self._executor.close()  # The earlier stages are done.
                yield from execution.stream(last.work(), arguments)

        return iterate_with_scopes(resolve_scopes(ds), items)

    @contextlib.contextmanager
    def _start(
        self, last: Stage, name: str | None = None, progress: StageProgress | None = None
    ) -> Iterator[Execution]:
        """Check that no file is in the job's way, and give an execution for the `with` block."""
        with Execution(
            executor=self._executor,
            max_attempts=self.max_shard_failures,
            shared=dict(self._shared),
            spill_dir=self._spill_dir,
            name=name,
            progress=progress,
        ) as execution:
            try:
                require_replaceable(last, execution)
                for stage in last.walk():
                    if isinstance(stage, SourceStage):
                        stage.require_columns(execution)
                yield execution
            finally:
                if not self._keeps_workers:
                    self._executor.close()


ZephyrContext = Context
"""Another name for `Context`."""


def _new_execution_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


class _ProgressPrinter:
    """Prints progress at a stage's start and end, and at most once a second between."""

    def __init__(self) -> None:
        self._next_time = 0.0

    def __call__(self, title: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() > self._next_time:
            self._next_time = time.monotonic() + 1
            print(f"{title}: {done:,} of {total:,} shards", file=sys.stderr, flush=True)
