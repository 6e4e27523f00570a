"""The judge of `make bench-ci`, on made-up results."""

import pytest
from ci.judge import FLOORS, judge


def results(kernels, **ratios):
    ratios = dict.fromkeys(FLOORS, 100) | ratios
    return {
        "machine_info": {"processor": "a CPU", "cores": 2, "kernels": kernels},
        "benchmarks": [
            {"name": f"test_{name}", "extra_info": {"times as fast": ratio, "peer": "a peer"}}
            for name, ratio in ratios.items()
            if ratio is not None
        ],
    }


@pytest.mark.parametrize(
    ("share", "verdict", "passes"),
    [(1, "ok", True), (0.9, "near the floor", True), (0.8, "**too slow**", False)],
)
def test_only_a_clear_drop_fails(share, verdict, passes):
    floor = FLOORS["sha256"]["avx512"]
    summary, passed = judge(results(["avx512", "sha2"], sha256=floor * share))
    assert (f"| {floor} | {verdict} |" in summary, passed) == (True, passes)


def test_the_floor_goes_by_the_cpu_and_a_missing_job_fails():
    assert judge(results(["sha2"], sha256=FLOORS["sha256"]["any"]))[1]
    assert not judge(results(["sha2"], zstd=None))[1]
