"""Finds this worker's place in what torchrun or Slurm puts in the environment."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from shardflow.errors import InputError

_ARRAY = "SLURM_ARRAY_TASK_"
_MPI = {"OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK", "PMI_SIZE": "PMI_RANK"}
# Slurm numbers its own steps, such as salloc's shell, from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


class WorkerSlot(NamedTuple):
    workers: int
    worker: int
    source: str


def worker_from_environment() -> WorkerSlot:
    """Each job of an array is a group of workers. Within one, torchrun goes before Slurm.

    Messages name the argument in backticks, which the command turns into its flag.
    """
    array = _array() if os.environ.get(f"{_ARRAY}ID") else None
    step = _slurm_step()
    task = _from_rank(step, array) if os.environ.get("RANK") else _from_slurm(step)
    if array and task:
        workers, worker = array.workers * task.workers, array.worker * task.workers + task.worker
        return WorkerSlot(workers, worker, f"{array.source} and {task.source}")
    if place := array or task:
        return place
    names = f"WORLD_SIZE and RANK, SLURM_NTASKS and SLURM_PROCID, or {_ARRAY}ID"
    raise InputError(f"`from_env`: the environment has none of {names}")


def sign_of_other_ranks() -> str | None:
    """Return a variable that shows this process to be one of several that were started together."""
    names = ["WORLD_SIZE", *_MPI]
    if _is_slurm_step():
        names.append(_step_size_name())
    return next((name for name in names if os.environ.get(name, "") not in ("", "1")), None)


def _from_slurm(step: WorkerSlot | None) -> WorkerSlot | None:
    place = step
    if not step and os.environ.get("SLURM_JOB_ID"):
        if (tasks := _number("SLURM_NTASKS", 1)) > 1:
            raise _not_started_by_srun(tasks)
        place = WorkerSlot(1, 0, "a Slurm job of one task")
    workers, worker = place[:2] if place else (1, 0)
    if (mpi := _mpi()) and mpi[:2] != (workers, worker):
        raise _unclear(f"this is rank {mpi.worker} of {mpi.workers} under {mpi.source}, not srun")
    if not place:
        return _pair("WORLD_SIZE", "RANK", "torchrun")
    # Job scripts often export WORLD_SIZE, and leave the rank to srun.
    if (size := _number("WORLD_SIZE", workers)) != workers:
        raise _unclear(f"RANK is not set, and WORLD_SIZE is {size} but Slurm's count {workers}")
    return place


def _from_rank(step: WorkerSlot | None, array: WorkerSlot | None) -> WorkerSlot:
    """RANK must tell apart the tasks of this step, and must not already count the array's jobs."""
    place = _pair("WORLD_SIZE", "RANK", "torchrun")
    assert place
    size, tasks = place.workers, step.workers if step else 1
    jobs = array.workers if array else 1
    # Only torchrun itself sets this: the number of torchrun commands that work together.
    if torchruns := _number("GROUP_WORLD_SIZE", 0):
        if torchruns < tasks:
            raise _unclear(f"srun started {tasks} tasks, but torchrun's --nnodes is {torchruns}")
        may_span_jobs = torchruns > max(tasks, _number("SLURM_JOB_NUM_NODES", 1))
    else:
        if step and (size < tasks or (size == tasks and place.worker != step.worker)):
            fault = f"RANK is {place.worker} of {size}, but this is task {step.worker} of {tasks}"
            raise _unclear(f"{fault} under srun", "unset RANK")
        in_script = not step and os.environ.get("SLURM_JOB_ID")
        if in_script and 1 < size == _number("SLURM_NTASKS", 1) and not _mpi():
            raise _not_started_by_srun(size)
        may_span_jobs = size != tasks and size % jobs == 0
    if jobs > 1 and may_span_jobs:
        raise _unclear(f"WORLD_SIZE is {size}, which may be of this job or of the whole array")
    return place


def _mpi() -> WorkerSlot | None:
    places = (_pair(size, rank, "MPI") for size, rank in _MPI.items() if os.environ.get(size))
    return next((place for place in places if place and place.workers > 1), None)


def _slurm_step() -> WorkerSlot | None:
    return _pair(_step_size_name(), "SLURM_PROCID", "Slurm tasks") if _is_slurm_step() else None


def _step_size_name() -> str:
    # Under `srun --preserve-env`, SLURM_NTASKS is the whole job's.
    return "SLURM_STEP_NUM_TASKS" if os.environ.get("SLURM_STEP_NUM_TASKS") else "SLURM_NTASKS"


def _is_slurm_step() -> bool:
    """Return whether srun started this as a task. A batch script or a shell also has the id 0."""
    if (task := os.environ.get("SLURM_PROCID", "")) != "0":
        return bool(task)
    if not os.environ.get("SLURM_JOB_ID"):
        return bool(os.environ.get("SLURM_NTASKS"))
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID") or ""
    if not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP:
        return False
    # A job or a step inherits the variables of the step that launched it, so look at the task.
    process = Path("/proc", os.environ.get("SLURM_TASK_PID") or "unknown")
    is_pty = "SLURM_PTY_PORT" in os.environ
    try:
        parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
        is_pty = is_pty and os.readlink(process / "fd/0").startswith("/dev/pts/")
        is_batch = b".batch]" in Path("/proc", parent, "cmdline").read_bytes()
    except OSError:  # a container may hide it
        is_batch = False
    # Under `srun --pty bash`, the other tasks' shells have no input, and end at once.
    return not (is_pty or is_batch)


def _not_started_by_srun(tasks: int) -> InputError:
    fault = f"the Slurm job has {tasks} tasks, but this is its batch script or shell"
    return _unclear(fault, "start the command with srun (and without --pty)")


def _unclear(fault: str, remedy: str = "") -> InputError:
    remedy = f"{remedy}, or " if remedy else ""
    return InputError(f"`from_env`: {fault}; {remedy}give `worker_count` and `worker_id` instead")


def _pair(count_name: str, id_name: str, source: str) -> WorkerSlot | None:
    if not (os.environ.get(count_name) or os.environ.get(id_name)):
        return None
    workers, worker = _number(count_name), _number(id_name)
    if worker >= workers:
        raise InputError(f"`from_env`: {id_name} is {worker}, but {count_name} is only {workers}")
    return WorkerSlot(workers, worker, f"{source} ({count_name}, {id_name})")


def _array() -> WorkerSlot:
    task, count = _number(f"{_ARRAY}ID"), _number(f"{_ARRAY}COUNT")
    first = _number(f"{_ARRAY}MIN", 0)
    step = _number(f"{_ARRAY}STEP", 1) or 1
    last = _number(f"{_ARRAY}MAX", first + (count - 1) * step)
    tasks = range(first, last + 1, step)
    if (last - first) // step + 1 != count or task not in tasks:
        raise InputError(
            f"`from_env`: Slurm array task {task} is not one of {count} evenly spaced from {first} "
            f"to {last}; give `worker_count` and `worker_id`"
        )
    return WorkerSlot(count, tasks.index(task), f"a Slurm array ({_ARRAY}*)")


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "").strip()
    if not text and default is not None:
        return default
    if not re.fullmatch("[0-9]{1,10}", text):
        fault = f"is {text!r:.40}, not a whole number" if text else "is not set"
        raise InputError(f"`from_env`: {name} {fault}")
    return int(text)
