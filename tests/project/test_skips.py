"""Under .ci/run, a test that lacks a file or a program fails."""

import os
import shutil
import subprocess
import sys

import pytest
from support import REPOSITORY, write

SKIPPING = """
import pytest

@pytest.mark.skipif(True, reason="no files")
def test_marked(): ...

def test_called():
    pytest.skip("no program")

@pytest.mark.may_skip
def test_excused():
    pytest.skip("no disk")
"""


@pytest.mark.parametrize(
    ("setting", "code", "summary"),
    [("", 0, "4 skipped"), ("1", 1, "1 failed, 1 skipped, 2 errors")],
)
def test_a_skip_can_be_made_a_failure(setting, code, summary, tmp_path):
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    write(tmp_path / "test_tests.py", SKIPPING)
    write(tmp_path / "test_module.py", "import pytest\npytest.importorskip('absent')\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"SHARDFLOW_NO_SKIPS": setting, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, summary in done.stdout) == (code, True), done.stdout


def test_the_checks_stop_at_once_without_the_outside_suites(tmp_path):
    script = write(tmp_path / "checkout/.ci/run", (REPOSITORY / ".ci/run").read_bytes())
    done = subprocess.run(["bash", script], capture_output=True, text=True)
    assert (done.returncode, "../shared/public" in done.stderr) == (1, True), done.stderr
