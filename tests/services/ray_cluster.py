"""A real Ray cluster on loopback. Import `ray_cluster` into a test module to use it.

A node other than the head stands for another machine: it has processes of its own, which all die
at once when it is killed, and its own empty `private` folder. Tasks find its name in $NODE.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

_START_SECONDS = 90
_APART = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_MOUNT = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"']
# By default, a dead node is noticed only after half a minute.
_QUICK_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "200",
}


class RayCluster:
    def __init__(self, folder, head_cpus=1):
        self.private = Path(folder, "private")
        self.private.mkdir()
        self.logs = Path(folder, "ray/session_latest/logs")
        self._folder, self._nodes, self.address = folder, {}, None
        self.address = self._start("head", [], head_cpus, _QUICK_HEALTH_CHECKS)

    def add(self, name="worker", cpus=1, **environment):
        self._start(name, [*_APART, *_MOUNT, self.private], cpus, environment)

    def kill(self, name="worker"):
        """End all of a node's processes at once, as a power cut would."""
        with self._nodes.pop(name) as node:
            node.kill()

    def restore(self):
        """Leave the head and one plain worker."""
        for name in self._nodes.keys() - {"head", "worker"}:
            self.kill(name)
        if "worker" not in self._nodes:
            self.add()

    def stop(self):
        for name in self._nodes.keys() - {"head"}:
            self.kill(name)
        with self._nodes.pop("head") as head:
            try:
                head.communicate(timeout=_START_SECONDS)
            finally:
                # Ray's agents would stay for another minute.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)

    def _start(self, name, prefix, cpus, environment):
        log = Path(self._folder, f"{name}.log")
        with log.open("w") as errors:
            self._nodes[name] = node = subprocess.Popen(
                [*prefix, sys.executable, __file__, json.dumps([self.address, cpus])],
                env=os.environ | {"NODE": name, "RAY_TMPDIR": self._folder} | environment,
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        answered = select.select([node.stdout], [], [], _START_SECONDS)[0]
        if not (address := answered and node.stdout.readline().strip()):
            self.kill(name)
            pytest.fail(f"Ray's node {name!r} did not start:\n{log.read_text()}")
        return address


def require_confined():
    if not os.environ.get("SHARDFLOW_CONFINED"):
        pytest.fail("Ray probes cloud metadata addresses: run this under tests/services/confined")


@contextlib.contextmanager
def started(head_cpus=1):
    """Start a cluster that has only its head."""
    require_confined()
    folder = tempfile.mkdtemp(prefix="ray")  # pytest's are too long for Ray's sockets
    try:
        cluster = RayCluster(folder, head_cpus)
        try:
            yield cluster
        finally:
            cluster.stop()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def ray_cluster():
    """Two nodes of one CPU each. After a test that kills or adds one, call `restore`."""
    with started() as cluster:
        cluster.add()
        yield cluster


def _serve(address, cpus):
    """Be a node until stdin closes."""
    require_confined()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    if address:
        # `Cluster` asks only for the address of its head, which another process has started.
        cluster.head_node = SimpleNamespace(gcs_address=address)
    cluster.add_node(
        node_ip_address="127.0.0.1",
        num_cpus=cpus,
        resources={"TPU": 0},  # otherwise Ray asks a metadata service for them
        include_dashboard=False,
        dashboard_agent_listen_port=0,
    )
    print(cluster.gcs_address, file=answer, flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
