"""The Ray executor. Ray chooses a node for each task; the queue and the retries are ours."""

import contextlib
import importlib.util
import math
import os
import sys
import time
import warnings
from collections.abc import Generator, Iterator

from shardflow._executors.base import Attempt, TaskFunction, TaskQueue
from shardflow._executors.messages import decode_reply, dumps, dumps_user_value
from shardflow._executors.ray.connection import Driver, DriverProcess, session_driver
from shardflow._executors.ray.node import WorkerSetup
from shardflow._executors.version_check import describe_build, user_module_digests
from shardflow._executors.worker import require_not_loading
from shardflow.errors import ShardflowError, ShardflowWarning

_RECOUNT_SECONDS = 1.0
_STALL_SECONDS = 20.0
# More tasks are submitted than can run. Those that wait for a CPU hide the delay of submitting,
# and are what makes an autoscaler add nodes.
_IN_FLIGHT_PER_CPU = 2
_MIN_IN_FLIGHT = 8
# The variables that are copied to the nodes, because they decide what a time or a URL means. Each
# node has its own credentials, so it must also be told when not to send its token to our endpoint.
_PASSED_ON = (
    *("TZ", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ACCOUNT_NAME"),
    *("HF_ENDPOINT", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "STORAGE_EMULATOR_HOST"),
)


class RayExecutor:
    """Attaches when it is first used, and keeps the connection and the workers between runs."""

    shares_memory = False
    shares_files = False

    def __init__(self, workers: int | None, address: str | None) -> None:
        if importlib.util.find_spec("ray") is None:
            raise ShardflowError("the executor 'ray' needs Ray: pip install 'shardflow[ray]'")
        self._workers, self._address = workers, address
        self._idle_drivers: list[DriverProcess] = []
        # The nodes reuse worker processes for as long as the id stays the same. The state is the
        # modules and the environment that those processes have.
        self._pool_id = ""
        self._pool_state: dict[str, object] = {}

    def width(self) -> int:
        with self._borrow_driver() as driver:
            cpus = max(1, driver.count_cpus())
        return min(cpus, self._workers or cpus)

    def run(self, function: TaskFunction, queue: TaskQueue) -> Generator[Attempt, None, None]:
        require_not_loading()
        if not queue:
            return
        setup = _worker_setup(function)
        with self._borrow_driver() as driver:
            try:
                driver.begin_run(setup.build, self._pool_id_for(setup), dumps(setup))
                yield from self._drain(queue, driver)
            finally:
                driver.end_run()

    def close(self) -> None:
        self._pool_id, self._pool_state = "", {}
        while self._idle_drivers:
            if (driver := self._idle_drivers.pop()).process.is_ours():
                driver.close()

    def _drain(self, queue: TaskQueue, driver: Driver) -> Iterator[Attempt]:
        monitor, in_flight = _ClusterMonitor(driver), 0
        while queue or in_flight:
            limit = self._workers or max(_MIN_IN_FLIGHT, _IN_FLIGHT_PER_CPU * monitor.cpus())
            tasks = [queue.popleft() for _ in range(min(len(queue), limit - in_flight))]
            replies = driver.submit_and_wait([(n, dumps_user_value(item)) for n, item in tasks])
            in_flight += len(tasks) - len(replies)
            for task, reply in replies:
                yield Attempt(task, *decode_reply(reply))
            if replies:
                monitor.note_progress()
            else:
                monitor.warn_if_stalled()

    @contextlib.contextmanager
    def _borrow_driver(self) -> Iterator[Driver]:
        """Lend a driver in the user's session, or else an idle or a new driver process."""
        if (in_session := session_driver(self._address)) is not None:
            yield in_session
            return
        driver = self._take_driver_process()
        try:
            yield driver
        finally:
            self._idle_drivers.append(driver)

    def _take_driver_process(self) -> DriverProcess:
        while self._idle_drivers:
            driver = self._idle_drivers.pop()
            if driver.process.is_ours():
                if driver.process.is_alive():
                    return driver
                driver.close()
        return DriverProcess(self._address)

    def _pool_id_for(self, setup: WorkerSetup) -> str:
        """Return the pool's id, which is a new one if the pool's processes would be out of date."""
        state: dict[str, object] = {**setup.module_digests, "<environment>": setup.environment}
        if not self._pool_id or any(state.get(k, v) != v for k, v in self._pool_state.items()):
            self._pool_id = os.urandom(16).hex()
        self._pool_state |= state
        return self._pool_id


def _worker_setup(function: TaskFunction) -> WorkerSetup:
    # These go with the tasks, because a `runtime_env` would be shown in Ray's list of jobs.
    environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
    environment |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return WorkerSetup(
        build=describe_build(),
        module_digests=user_module_digests(),
        environment=environment,
        folder=os.getcwd(),
        path=list(map(os.fspath, sys.path)),
        argv=sys.argv,
        function=dumps_user_value(function),
    )


class _ClusterMonitor:
    """Follows the cluster's size, and warns if it starts none of our tasks."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._cpus, self._recount_at = 0, 0.0
        self.note_progress()

    def cpus(self) -> int:
        if time.monotonic() >= self._recount_at:
            self._cpus = self._driver.count_cpus()
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._cpus

    def note_progress(self) -> None:
        self._warn_at = time.monotonic() + _STALL_SECONDS

    def warn_if_stalled(self) -> None:
        if time.monotonic() < self._warn_at:
            return
        if self._driver.has_running_task():
            self.note_progress()
            return
        self._warn_at = math.inf
        message = (
            f"Ray has started no task for {_STALL_SECONDS:g} s: {self._driver.count_free_cpus()} "
            f"of the cluster's {self.cpus()} CPUs are free. Still waiting; see `ray status`"
        )
        warnings.warn(message, ShardflowWarning, stacklevel=2)
