"""A worker's place under torchrun and Slurm. The Slurm variables were seen on Slurm 22.05."""

import contextlib
import os
import subprocess

import pytest
from planning import saved, shards
from streams import indexed

from shardflow import RowStream, build_worker_plan, load_manifest, plan_epoch
from shardflow.errors import InputError

PLAN = ["plan", "--manifest", "m.json", "--seed", "5"]
SCRIPT = "SLURM_JOB_ID=9 SLURM_JOB_NUM_NODES=1 SLURM_PROCID=0"
SALLOC_SHELL = f"{SCRIPT} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=40913"
NOT_SRUN = "start the command with srun"


def srun(task, tasks):
    step = f"SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS={tasks} SLURM_NTASKS={tasks}"
    return f"{SCRIPT} {step} SLURM_PROCID={task}"


def array(task, count, first, last, step=1):
    values = {"ID": task, "COUNT": count, "MIN": first, "MAX": last, "STEP": step}
    return " ".join(f"SLURM_ARRAY_TASK_{name}={value}" for name, value in values.items())


def torchrun(rank, size, nodes):
    return f"RANK={rank} WORLD_SIZE={size} GROUP_WORLD_SIZE={nodes}"


@pytest.fixture
def launch(cli, monkeypatch):
    saved(shards([40, 7, 0, 19, 3, 12, 12, 5]))
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "PMI_")) or name.endswith(("RANK", "WORLD_SIZE")):
            monkeypatch.delenv(name)

    def launch(environment, code=0):
        for pair in environment.split():
            monkeypatch.setenv(*pair.split("="))
        return cli(*PLAN, "--from-env", code=code)

    return launch


PLACES = {
    "by hand": ("WORLD_SIZE=4 RANK=3", 3, 4),
    "by hand, as Slurm": ("WORLD_SIZE=4 SLURM_NTASKS=4 SLURM_PROCID=0", 0, 4),
    "sbatch": (SCRIPT, 0, 1),
    "sbatch -n1": (f"{SCRIPT} SLURM_NTASKS=1", 0, 1),
    "sbatch -N2": (f"{SCRIPT} SLURM_JOB_NUM_NODES=2", 0, 1),
    "salloc": ("SLURM_JOB_ID=9", 0, 1),
    "salloc, interactive step": (SALLOC_SHELL, 0, 1),
    "srun --pty": (f"{srun(0, 1)} SLURM_PTY_PORT=44259", 0, 1),
    "srun -n2, first": (srun(0, 2), 0, 2),
    "srun -n2, second": (srun(1, 2), 1, 2),
    "srun -n2 --preserve-env in a job of 4": (f"{srun(1, 2)} SLURM_NTASKS=4", 1, 2),
    "srun --mpi=pmi2": (f"{srun(1, 2)} PMI_RANK=1 PMI_SIZE=2", 1, 2),
    "srun, WORLD_SIZE exported": (f"{srun(1, 4)} WORLD_SIZE=4", 1, 4),
    "srun, RANK exported in each task": (f"{srun(1, 4)} WORLD_SIZE=4 RANK=1", 1, 4),
    "heterogeneous script": (f"{SCRIPT} SLURM_HET_SIZE=2 SLURM_NTASKS=1", 0, 1),
    "srun --het-group=0,1": (f"{srun(2, 3)} SLURM_HET_SIZE=2 SLURM_NTASKS_HET_GROUP_0=1", 2, 3),
    "--array=0-6:3": (f"{SCRIPT} {array(6, 3, 0, 6, 3)}", 2, 3),
    "--array=5": (f"{SCRIPT} {array(5, 1, 5, 5)}", 0, 1),
    "array, srun": (f"{srun(0, 1)} {array(1, 2, 0, 1)}", 1, 2),
    "array, srun -n2": (f"{srun(1, 2)} {array(2, 2, 1, 2)}", 3, 4),
    "array, torchrun": (f"{SCRIPT} {array(1, 2, 0, 1)} {torchrun(0, 4, 1)}", 4, 8),
    "array, RANK by hand": (f"{array(1, 2, 0, 1)} WORLD_SIZE=3 RANK=0", 3, 6),
    "torchrun in a script": (f"{SCRIPT} SLURM_NTASKS=4 {torchrun(3, 4, 1)}", 3, 4),
    "torchrun under srun": (f"{srun(1, 2)} {torchrun(9, 16, 2)}", 9, 16),
    "torchrun under srun, other order": (f"{srun(1, 2)} {torchrun(0, 2, 2)}", 0, 2),
}


@pytest.mark.parametrize(("environment", "worker", "workers"), PLACES.values(), ids=PLACES)
def test_from_env(environment, worker, workers, launch, cli):
    outcome = launch(environment)
    assert outcome.out == cli(*PLAN, "--worker-count", workers, "--worker-id", worker).out
    assert f"worker {worker} of {workers}, from" in outcome.err
    plan = build_worker_plan(load_manifest("m.json"), seed=5, from_env=True)
    assert plan.to_dict() == outcome.json
    assert plan_epoch(load_manifest("m.json").records, seed=5, from_env=True) == plan.records


REFUSALS = {
    "nothing": ("", "has none of"),
    "no size": ("RANK=1", "WORLD_SIZE is not set"),
    "no rank": ("WORLD_SIZE=8", "--from-env: RANK is not set"),
    "no number": ("WORLD_SIZE=two RANK=1", "'two'"),
    "rank too high": ("WORLD_SIZE=2 RANK=2", "RANK is 2"),
    "no task count": ("SLURM_PROCID=1", "SLURM_NTASKS is not set"),
    "two counts": (f"{srun(1, 2)} WORLD_SIZE=8", "WORLD_SIZE is 8"),
    "sbatch -n4": (f"{SCRIPT} SLURM_NTASKS=4", NOT_SRUN),
    "sbatch -n4, RANK exported": (f"{SCRIPT} SLURM_NTASKS=4 WORLD_SIZE=4 RANK=0", NOT_SRUN),
    "salloc -n8": ("SLURM_JOB_ID=9 SLURM_NTASKS=8", NOT_SRUN),
    "salloc -n8, interactive step": (f"{SALLOC_SHELL} SLURM_NTASKS=8", NOT_SRUN),
    "srun -n2 --pty, hidden task": (f"{srun(0, 2)} SLURM_PTY_PORT=43609", NOT_SRUN),
    "array of -n2 without srun": (f"{SCRIPT} SLURM_NTASKS=2 {array(1, 2, 1, 2)}", NOT_SRUN),
    "--array=3,7": (f"{SCRIPT} {array(3, 2, 3, 7)}", "evenly spaced"),
    "RANK exported before srun": (f"{srun(1, 2)} WORLD_SIZE=2 RANK=0", "unset RANK"),
    "RANK is the array's": (f"{SCRIPT} {array(1, 2, 0, 1)} WORLD_SIZE=2 RANK=1", "whole array"),
    "torchrun across an array": (f"{SCRIPT} {array(1, 2, 0, 1)} {torchrun(4, 8, 2)}", "whole"),
    "a torchrun for each task": (f"{srun(1, 2)} {torchrun(0, 4, 1)}", "--nnodes is 1"),
    "mpirun": (f"{SCRIPT} OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=1", "under MPI"),
    "mpirun's daemons as tasks": (f"{srun(0, 2)} PMI_SIZE=8 PMI_RANK=3", "under MPI"),
}


@pytest.mark.parametrize(("environment", "fault"), REFUSALS.values(), ids=REFUSALS)
def test_from_env_refuses_to_guess(environment, fault, launch):
    launch(environment, code=1).assert_refused(fault)
    with pytest.raises(InputError, match="from_env"):
        build_worker_plan(load_manifest("m.json"), seed=5, from_env=True)


@contextlib.contextmanager
def slurm_task(step, stdin):
    """Yield the id of a process like the one that slurmstepd starts for this step."""
    command = [f"slurmstepd: [9.{step}]", "-c", "sh -c 'echo $$; exec sleep 60'; true"]
    with subprocess.Popen(command, executable="bash", stdin=stdin, stdout=subprocess.PIPE) as run:
        task = int(run.stdout.readline())
        try:
            yield task
        finally:
            os.kill(task, 9)


def test_a_job_submitted_from_a_step_is_not_that_step(launch):
    with slurm_task("batch", subprocess.DEVNULL) as task:
        launch(f"{srun(0, 2)} SLURM_TASK_PID={task}", code=1).assert_refused(NOT_SRUN)


def test_a_pty_shell_is_refused_but_not_the_steps_that_it_starts(launch):
    inherited, terminal = f"{srun(0, 2)} SLURM_PTY_PORT=43609", os.openpty()
    with slurm_task(0, terminal[1]) as task:
        launch(f"{inherited} SLURM_TASK_PID={task}", code=1).assert_refused(NOT_SRUN)
    with slurm_task(1, subprocess.PIPE) as task:
        assert "worker 0 of 2" in launch(f"{inherited} SLURM_TASK_PID={task}").err
    for end in terminal:
        os.close(end)


@pytest.mark.parametrize("environment", [torchrun(1, 2, 1), srun(1, 2)])
def test_a_stream_of_several_ranks_needs_its_rank(environment, launch, tmp_path_factory):
    manifest = indexed(tmp_path_factory.mktemp("rows"), [6])
    launch(environment)
    with pytest.raises(InputError, match="pass rank"):
        RowStream(manifest, seed=0, world_size=2)
    assert len(RowStream(manifest, seed=0, rank=1, world_size=2)) == 3
    assert len(RowStream(manifest, seed=0)) == 6


@pytest.mark.parametrize("environment", [torchrun(1, 4, 1), srun(1, 4), array(1, 4, 0, 3)])
def test_a_count_with_no_id_is_refused_under_a_launcher(environment, launch, cli):
    unlaunched = cli(*PLAN, "--worker-count", 4).json
    launch(environment)
    cli(*PLAN, "--worker-count", 4, code=2)
    assert cli(*PLAN, "--worker-count", 4, "--worker-id", 0).json == unlaunched
    assert len(cli(*PLAN, "--worker-count", 4, "--all-workers").json) == 4
    assert cli(*PLAN).json["shard_count"] == 8
    manifest = load_manifest("m.json")
    for plan in (build_worker_plan, plan_epoch):
        with pytest.raises(InputError, match="pass `worker_id`"):
            plan(manifest, seed=5, worker_count=4)
    with pytest.raises(InputError, match="pass rank"):
        RowStream(manifest, seed=5, world_size=4)
