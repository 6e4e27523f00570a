"""A stamp that is kept for a later run must show every write that comes after it."""

import os
import time

import pytest
from support import write

from shardflow._storage.local import LocalStore
from shardflow._storage.stamp import Stamp

SECOND = 1_000_000_000


def test_a_lasting_stamp_outwaits_the_tick_of_the_last_write(tmp_path):
    path = write(tmp_path / "a.jsonl")
    LocalStore().lasting_stamp(str(path))
    assert time.time_ns() - os.stat(path).st_ctime_ns >= 0.03 * SECOND


@pytest.mark.parametrize(
    ("changed", "waits"),
    [(100.49, [0.02]), (100.4, []), (100, [1.5]), (98, []), (500.5, [])],
)
def test_the_wait_is_for_what_is_left_of_the_tick(monkeypatch, changed, waits):
    slept = []
    monkeypatch.setattr(time, "time_ns", lambda: int(100.5 * SECOND))
    monkeypatch.setattr(time, "sleep", slept.append)
    Stamp(1, 0, round(changed * SECOND)).wait_until_settled()
    assert slept == pytest.approx(waits)
