import json
import os
import platform
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from shardflow._storage.remote.http import HttpBackend
from shardflow.cli import run
from shardflow_native import kernels

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=75,
    suppress_health_check=list(HealthCheck),
)
# pytest --hypothesis-profile=long
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SHARDFLOW_CACHE_DIR", str(folder))
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def paths(self):
        return [record["path"] for record in self.json["records"]]

    def assert_refused(self, *words):
        """Exit 1, no result, and one line that has all the words."""
        assert (self.code, self.out) == (1, ""), self
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        assert [word for word in words if word not in line] == [], line


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command in this process, in an empty working folder, and expect its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        outcome = Outcome(run(arguments), *capfd.readouterr())
        assert code is None or outcome.code == code, outcome
        return outcome

    return invoke


def pytest_configure(config):
    config.addinivalue_line("markers", "may_skip: it needs hardware that a machine may lack")
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not os.environ.get("SHARDFLOW_CONFINED"):
        # These tests need no network, but a cloud URL would set a client looking for credentials.
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
        sys.addaudithook(refuse_the_network)
        # The extension's own sockets raise no event, but it asks for these settings first.
        HttpBackend.http_settings = lambda _: refuse_the_network("socket.getaddrinfo", ())


def refuse_the_network(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and type(arguments[1]) is tuple):
        pytest.fail("a test that uses the network belongs in tests/services")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("may_skip") else fail_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """Where all that the tests need should be present, a skip would hide that something is not."""
    if report.skipped and os.environ.get("SHARDFLOW_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}, which SHARDFLOW_NO_SKIPS forbids"
    return report


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"SHA-256 kernels that this CPU ran: {', '.join(kernels())}")


@pytest.fixture(scope="session")
def slow_storage(tmp_path_factory):
    """Return the environment for a process whose storage takes these milliseconds to answer."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc's LD_PRELOAD")
    library = tmp_path_factory.mktemp("preload") / "slow.so"
    source = Path(__file__).parent / "helpers/slow_storage.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)

    def environment(**delays):
        slow = {f"SLOW_{call.upper()}": str(delay) for call, delay in delays.items()}
        return os.environ | slow | {"LD_PRELOAD": str(library)}

    return environment
