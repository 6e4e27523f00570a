"""examples/index.sbatch, under bash with the variables that Slurm would set."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import DATA, REPOSITORY


def sbatch(*arguments, **array):
    environment = {f"SLURM_ARRAY_{name.upper()}": str(value) for name, value in array.items()}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = ["bash", REPOSITORY / "examples/index.sbatch", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_an_array_gives_the_bytes_of_one_process(cli):
    shutil.copytree(DATA / "cases/files", "my data")
    index = ["index", "my data", "--hash", "both"]
    for task in (3, 1, 2):
        done = sbatch(*index, job_id=70, task_id=task, task_min=1, task_count=3)
        assert done.returncode == 0, done.stderr
    assert sbatch("merge", "70", "array.json").returncode == 0
    cli(*index, "-o", "one.json")
    assert Path("array.json").read_bytes() == Path("one.json").read_bytes()

    # The earlier array's parts do not make up for tasks that never ran.
    sbatch(*index, job_id=71, task_id=0, task_min=0, task_count=3)
    assert "missing from the 3 parts: 1, 2" in sbatch("merge", "71", "short.json").stderr
    assert not os.path.exists("short.json")


def test_an_array_with_gaps_gives_no_manifest(cli):
    shutil.copytree(DATA / "cases/files", "data")
    for task in (3, 7):
        sbatch("index", "data", job_id=72, task_id=task, task_min=3, task_count=2)
    assert "missing from the 2 parts: 1" in sbatch("merge", "72", "short.json").stderr
    assert not os.path.exists("short.json")
