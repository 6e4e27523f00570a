"""Times a command in turn with its peers, and prints each figure beside its target.

A missed target is reported, not failed, as shared machines are noisy. A wrong result fails.
"""

import statistics
import time
from pathlib import Path

import pytest
from commands import CORES

from shardflow_native import _native, kernels

ROUNDS = 9
FIGURES = []


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFLOW_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def race(benchmark):
    """Return the median seconds of `ours` and of each peer. Taking turns shares the noise."""

    def run(ours, *peers, before=lambda: None, rounds=ROUNDS):
        seconds = [[] for _ in peers]

        def run_peers():
            for peer, times in zip(peers, seconds, strict=True):
                before()
                started = time.perf_counter()
                peer()
                times.append(time.perf_counter() - started)
            before()

        benchmark.pedantic(ours, setup=run_peers, rounds=rounds, warmup_rounds=1)
        return benchmark.stats["median"], *(statistics.median(times[1:]) for times in seconds)

    return run


@pytest.fixture
def report(benchmark, request):
    def add(what, value, unit, *, at_least=None, at_most=None):
        benchmark.extra_info[what] = value
        target = ""
        if at_least is not None:
            target = f"at least {at_least:.3g}: {'met' if value >= at_least else 'MISSED'}"
        if at_most is not None:
            target = f"at most {at_most:.3g}: {'met' if value <= at_most else 'MISSED'}"
        name = request.node.name.removeprefix("test_")
        FIGURES.append(f"{name:32} {what:30} {value:8.2f} {unit:5} {target}")

    return add


def pytest_configure():
    if _native.DEBUG_BUILD:
        raise pytest.UsageError("this is a debug build; run `make install`")


def pytest_benchmark_update_machine_info(machine_info):
    machine_info.update(processor=processor(), cores=CORES, kernels=kernels())


def processor():
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return f"{cpu.get('model name')}, family {cpu.get('cpu family')}, model {cpu.get('model')}"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"{processor()}; {CORES} cores; kernels {', '.join(kernels())}")
    for figure in FIGURES:
        terminalreporter.line(figure)
