"""examples/index.sbatch and `plan --from-env`, under a real Slurm."""

import json
import os
import shutil
from pathlib import Path

import pytest
from planning import saved, shards
from slurm_cluster import slurm  # noqa: F401
from support import DATA, REPOSITORY, write

SCRIPT = REPOSITORY / "examples/index.sbatch"


@pytest.fixture
def cluster(slurm, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    yield slurm
    slurm.run("scancel", "--partition=all")


def logs():
    return "".join(path.read_text() for path in Path().glob("slurm-*.out"))


@pytest.mark.parametrize(
    ("array", "options", "output"),
    [
        ("0-2", ["--hash", "both"], "corpus.json"),
        ("5-6%1", ["--exclude", "*.csv", "--seek"], "corpus.json"),
        ("10-35:10", [], "corpus.parquet"),
    ],
)
def test_an_array_and_its_merge_give_the_bytes_of_one_index(array, options, output, cluster, cli):
    shutil.copytree(DATA / "cases/files", "my data")
    index = ["index", "my data", *options]
    job = cluster.submit(f"--array={array}", SCRIPT, *index)
    merge = cluster.submit(f"--dependency=afterok:{job}", SCRIPT, "merge", job, output)
    assert cluster.wait(merge) == {merge: "COMPLETED"}, logs()

    merged = {path: path.read_bytes() for path in Path().glob("corpus.*")}
    for path in merged:
        path.unlink()
    cli(*index, "-o", output)
    assert merged == {path: path.read_bytes() for path in Path().glob("corpus.*")}


def test_an_earlier_array_does_not_make_up_for_a_task_that_never_ran(cluster):
    shutil.copytree(DATA / "cases/files", "data")
    cluster.submit("--array=0-1", SCRIPT, "index", "data")
    job = cluster.submit("--hold", "--array=0-1", SCRIPT, "index", "data")
    cluster.run("scancel", f"{job}_1")
    cluster.run("scontrol", "release", f"{job}_0")
    merge = cluster.submit("--dependency=singleton", SCRIPT, "merge", job, "corpus.json")
    assert cluster.wait(merge) == {merge: "FAILED"}, logs()
    assert len(list(Path("parts").glob("*/*.json"))) == 3
    assert "missing from the 2 parts: 1" in logs()
    assert not os.path.exists("corpus.json")


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--array=3,7"], "as one range"),
        (["--array=0-4:2,5"], "as one range"),
        ([], "submit this with --array"),
    ],
)
def test_the_script_refuses_tasks_that_it_cannot_number(flags, fault, cluster):
    write("data/a.jsonl")
    states = cluster.wait(cluster.submit(*flags, SCRIPT, "index", "data"))
    assert set(states.values()) == {"FAILED"}
    assert logs().count(fault) == len(states)
    assert not os.path.exists("parts")


# Each launch below runs this as ./plan, once for each worker.
PLAN = """#!/bin/sh
name=$(mktemp -p plans)
exec shardflow plan --manifest m.json --seed 5 --from-env >"$name.json" 2>"$name.err"
"""
# As ./ranked, it also has torchrun's variables, which job scripts often derive from Slurm's.
RANKED = """#!/bin/sh
RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec ./plan
"""


@pytest.fixture
def launch(cluster):
    """Run a shell's command, and return the stdout and stderr of each ./plan that it led to."""
    saved(shards([40, 7, 0, 19, 3, 12, 12, 5, 1]))
    write("plan", PLAN).chmod(0o755)
    write("ranked", RANKED).chmod(0o755)
    os.mkdir("plans")

    def launch(command):
        cluster.run("sh", "-c", command, check=False)
        cluster.wait()
        outputs = Path("plans").glob("*.json")
        return [(path.read_text(), path.with_suffix(".err").read_text()) for path in outputs]

    return launch


WORKERS = {
    "srun --nodes=2 --ntasks=3 ./plan": 3,
    "sbatch plan": 1,
    "sbatch --ntasks=4 --wrap 'srun --ntasks=2 --preserve-env ./plan'": 2,
    "salloc --nodes=2 srun ./plan": 2,
    "srun --ntasks=1 ./plan : --ntasks=2 ./plan": 3,
    "sbatch --array=0-1 plan": 2,
    "sbatch --array=7-9%2 plan": 3,
    "sbatch --array=2-9:3 plan": 3,
    "sbatch --array=1-3:2 --ntasks=2 --wrap 'srun ./plan'": 4,
    "srun --ntasks=2 ./ranked": 2,
    "sbatch --array=1-2 --ntasks=2 --wrap 'srun ./ranked'": 4,
}


@pytest.mark.parametrize(("command", "workers"), WORKERS.items(), ids=WORKERS)
def test_each_shard_goes_to_one_task(command, workers, launch):
    outcomes = launch(command)
    assert [bool(out) for out, _ in outcomes] == [True] * workers, outcomes
    plans = [json.loads(out) for out, _ in outcomes]
    places = sorted((plan["worker_id"], plan["worker_count"]) for plan in plans)
    assert places == [(worker, workers) for worker in range(workers)]
    planned = [record["path"] for plan in plans for record in plan["shards"]]
    everything = json.loads(Path("m.json").read_text())["records"]
    assert sorted(planned) == sorted(record["path"] for record in everything)


NOT_SRUN = "start the command with srun"
# How many processes each launch starts, and what they all say.
REFUSALS = {
    "sbatch --ntasks=2 plan": (1, NOT_SRUN),
    "sbatch --ntasks=2 ranked": (1, NOT_SRUN),
    "salloc --ntasks=2 ./plan": (1, NOT_SRUN),
    "sbatch --array=0-1 --ntasks=2 plan": (2, NOT_SRUN),
    # The job inherits the variables of the step that submits it.
    "srun --ntasks=2 sh -c '[ $SLURM_PROCID = 1 ] || sbatch plan'": (1, NOT_SRUN),
    "sbatch --array=3,7 plan": (2, "evenly spaced"),
    "sbatch --array=0-2:2,3 plan": (3, "evenly spaced"),
    "WORLD_SIZE=8 srun --ntasks=2 ./plan": (2, "WORLD_SIZE is 8"),
    "WORLD_SIZE=1 RANK=0 srun --ntasks=2 ./plan": (2, "unset RANK"),
    "WORLD_SIZE=2 RANK=0 sbatch --array=0-1 plan": (2, "whole array"),
}


@pytest.mark.parametrize(("command", "expected"), REFUSALS.items(), ids=REFUSALS)
def test_tasks_refuse_where_shards_would_be_missed_or_repeated(command, expected, launch):
    (processes, fault), outcomes = expected, launch(command)
    assert [(out, fault in err) for out, err in outcomes] == [("", True)] * processes, outcomes
