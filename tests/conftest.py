import json
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from shardflow.cli import run
from shardflow_native import kernels

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
# pytest --hypothesis-profile=long
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile("quick")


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


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"SHA-256 kernels that this CPU ran: {', '.join(kernels())}")
