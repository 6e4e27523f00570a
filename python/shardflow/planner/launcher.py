"""Reads the worker count and id from the variables that torchrun or Slurm sets.

A wrong guess would silently repeat or miss data, so an ambiguous environment is an error. Messages
name arguments in backticks, which the command turns into its flags.
"""

import os
import re
from typing import NamedTuple

from shardflow.errors import InputError

_ARRAY_PREFIX = "SLURM_ARRAY_TASK_"
# The variables for the number of ranks, and for this rank.
_MPI_VARIABLES = {"OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK", "PMI_SIZE": "PMI_RANK"}
# Slurm numbers its own steps, such as salloc's shell, from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


class WorkerSlot(NamedTuple):
    """How many workers there are, which one this is, and the variables that say so."""

    workers: int
    worker: int
    source: str


def worker_from_environment() -> WorkerSlot:
    """Return this process's slot among all the workers.

    Each job of a Slurm array is a group of workers. Within a job, torchrun's variables take
    precedence over Slurm's.
    """
    array = _array_slot() if os.environ.get(f"{_ARRAY_PREFIX}ID") else None
    step = _step_slot()
    task = _slot_with_rank(step, array) if os.environ.get("RANK") else _slot_without_rank(step)
    if array and task:
        workers, worker = array.workers * task.workers, array.worker * task.workers + task.worker
        return WorkerSlot(workers, worker, f"{array.source} and {task.source}")
    if slot := array or task:
        return slot
    names = f"WORLD_SIZE and RANK, SLURM_NTASKS and SLURM_PROCID, or {_ARRAY_PREFIX}ID"
    raise InputError(f"`from_env`: the environment has none of {names}")


def sign_of_other_ranks() -> str | None:
    """Return a variable that shows this process to be one of several that were started together."""
    names = ["WORLD_SIZE", *_MPI_VARIABLES]
    if _is_slurm_step():
        names.append(_step_size_name())
    return next((name for name in names if os.environ.get(name, "") not in ("", "1")), None)


def require_lone_process(id_name: str) -> None:
    """Raise if others were started with this process, since all would default to the same id."""
    is_array = os.environ.get(f"{_ARRAY_PREFIX}COUNT", "") not in ("", "1")
    if sign := sign_of_other_ranks() or (is_array and f"{_ARRAY_PREFIX}COUNT"):
        raise InputError(f"{sign} is set, and every process would take share 0; pass {id_name}")


def _slot_without_rank(step: WorkerSlot | None) -> WorkerSlot | None:
    """Return the slot within this job when RANK is not set, or None if nothing gives one."""
    slot = step
    if not step and os.environ.get("SLURM_JOB_ID"):
        if (tasks := _read_number("SLURM_NTASKS", 1)) > 1:
            raise _not_under_srun_error(tasks)
        slot = WorkerSlot(1, 0, "a Slurm job of one task")
    workers, worker = (slot.workers, slot.worker) if slot else (1, 0)
    if (mpi := _mpi_slot()) and (mpi.workers, mpi.worker) != (workers, worker):
        raise _ambiguity_error(
            f"this is rank {mpi.worker} of {mpi.workers} under {mpi.source}, not srun"
        )
    if not slot:
        return _slot_from("WORLD_SIZE", "RANK", "torchrun")
    # Job scripts often export WORLD_SIZE, and leave the rank to srun.
    if (size := _read_number("WORLD_SIZE", workers)) != workers:
        raise _ambiguity_error(
            f"RANK is not set, and WORLD_SIZE is {size} but Slurm's count {workers}"
        )
    return slot


def _slot_with_rank(step: WorkerSlot | None, array: WorkerSlot | None) -> WorkerSlot:
    """Return the slot that RANK and WORLD_SIZE give.

    RANK must differ between the tasks of this step, and must not already count the array's jobs.
    """
    slot = _slot_from("WORLD_SIZE", "RANK", "torchrun")
    assert slot
    size, tasks = slot.workers, step.workers if step else 1
    jobs = array.workers if array else 1
    # Only torchrun itself sets this: the number of torchrun commands that work together.
    if torchruns := _read_number("GROUP_WORLD_SIZE", 0):
        if torchruns < tasks:
            raise _ambiguity_error(
                f"srun started {tasks} tasks, but torchrun's --nnodes is {torchruns}"
            )
        may_span_jobs = torchruns > max(tasks, _read_number("SLURM_JOB_NUM_NODES", 1))
    else:
        if step and (size < tasks or (size == tasks and slot.worker != step.worker)):
            fault = f"RANK is {slot.worker} of {size}, but this is task {step.worker} of {tasks}"
            raise _ambiguity_error(f"{fault} under srun", "unset RANK")
        in_script = not step and os.environ.get("SLURM_JOB_ID")
        if in_script and 1 < size == _read_number("SLURM_NTASKS", 1) and not _mpi_slot():
            raise _not_under_srun_error(size)
        may_span_jobs = size != tasks and size % jobs == 0
    if jobs > 1 and may_span_jobs:
        raise _ambiguity_error(
            f"WORLD_SIZE is {size}, which may be of this job or of the whole array"
        )
    return slot


def _mpi_slot() -> WorkerSlot | None:
    slots = (
        _slot_from(size, rank, "MPI")
        for size, rank in _MPI_VARIABLES.items()
        if os.environ.get(size)
    )
    return next((slot for slot in slots if slot and slot.workers > 1), None)


def _step_slot() -> WorkerSlot | None:
    """Return the slot among the tasks that one `srun` started."""
    return (
        _slot_from(_step_size_name(), "SLURM_PROCID", "Slurm tasks") if _is_slurm_step() else None
    )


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
    from pathlib import Path

    # A job or a step inherits the variables of the step that launched it, so check the process.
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


def _not_under_srun_error(tasks: int) -> InputError:
    fault = f"the Slurm job has {tasks} tasks, but this is its batch script or shell"
    return _ambiguity_error(fault, "start the command with srun (and without --pty)")


def _ambiguity_error(fault: str, remedy: str = "") -> InputError:
    remedy = f"{remedy}, or " if remedy else ""
    return InputError(f"`from_env`: {fault}; {remedy}give `worker_count` and `worker_id` instead")


def _slot_from(count_name: str, id_name: str, source: str) -> WorkerSlot | None:
    """Return the slot that two variables give, or None if neither is set."""
    if not (os.environ.get(count_name) or os.environ.get(id_name)):
        return None
    workers, worker = _read_number(count_name), _read_number(id_name)
    if worker >= workers:
        raise InputError(f"`from_env`: {id_name} is {worker}, but {count_name} is only {workers}")
    return WorkerSlot(workers, worker, f"{source} ({count_name}, {id_name})")


def _array_slot() -> WorkerSlot:
    """Return this job's slot among the jobs of its Slurm array."""
    task, count = _read_number(f"{_ARRAY_PREFIX}ID"), _read_number(f"{_ARRAY_PREFIX}COUNT")
    first = _read_number(f"{_ARRAY_PREFIX}MIN", 0)
    step = _read_number(f"{_ARRAY_PREFIX}STEP", 1) or 1
    last = _read_number(f"{_ARRAY_PREFIX}MAX", first + (count - 1) * step)
    tasks = range(first, last + 1, step)
    if (last - first) // step + 1 != count or task not in tasks:
        raise InputError(
            f"`from_env`: Slurm array task {task} is not one of {count} evenly spaced from {first} "
            f"to {last}; give `worker_count` and `worker_id`"
        )
    return WorkerSlot(count, tasks.index(task), f"a Slurm array ({_ARRAY_PREFIX}*)")


def _read_number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "").strip()
    if not text and default is not None:
        return default
    if not re.fullmatch("[0-9]{1,10}", text):
        fault = f"is {text!r:.40}, not a whole number" if text else "is not set"
        raise InputError(f"`from_env`: {name} {fault}")
    return int(text)
