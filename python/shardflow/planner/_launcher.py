"""Finds this worker's place in what torchrun or Slurm puts in the environment."""

import os
import re
import warnings
from typing import NamedTuple

from shardflow.errors import InputError, ShardflowWarning

_ARRAY = "SLURM_ARRAY_TASK_"


class Place(NamedTuple):
    workers: int
    worker: int
    source: str


def place_from_environment() -> Place:
    """Each job of an array is a group of workers. Within one, torchrun goes before Slurm.

    Messages name the argument in backticks, which the command turns into its flag.
    """
    array = _array() if os.environ.get(f"{_ARRAY}ID") else None
    task = _task()
    if array and task:
        workers, worker = array.workers * task.workers, array.worker * task.workers + task.worker
        return Place(workers, worker, f"{array.source} and {task.source}")
    if place := array or task:
        return place
    names = f"WORLD_SIZE and RANK, SLURM_NTASKS and SLURM_PROCID, or {_ARRAY}ID"
    raise InputError(f"`from_env`: the environment has none of {names}")


def _task() -> Place | None:
    if os.environ.get("RANK") or not (place := _slurm_task()):
        return _pair("WORLD_SIZE", "RANK", "torchrun")
    # Job scripts often export WORLD_SIZE, and leave the rank to srun.
    if (size := _number("WORLD_SIZE", place.workers)) != place.workers:
        fault = f"RANK is not set, and WORLD_SIZE is {size} but Slurm's task count {place.workers}"
        raise InputError(f"`from_env`: {fault}")
    return place


def _slurm_task() -> Place | None:
    if not os.environ.get("SLURM_PROCID"):
        return None
    # A batch script is one process, but has the whole job's count, and the id 0.
    in_script = os.environ.get("SLURM_JOB_ID") and not (
        os.environ.keys() & {"SLURM_STEP_ID", "SLURM_STEPID"}
    )
    is_alone = not os.environ.get("SLURM_NTASKS") and _number("SLURM_PROCID") == 0
    if is_alone and (in_script or os.environ.get(f"{_ARRAY}ID")):
        return Place(1, 0, "a Slurm job of one task")
    place = _pair("SLURM_NTASKS", "SLURM_PROCID", "Slurm tasks")
    if place and in_script and place.workers > 1 and place.worker == 0:
        fault = f"unless srun starts all {place.workers} tasks, work is missed"
        warnings.warn(f"this is not a job step: {fault}", ShardflowWarning, stacklevel=6)
    return place


def _pair(count_name: str, id_name: str, source: str) -> Place | None:
    if not (os.environ.get(count_name) or os.environ.get(id_name)):
        return None
    workers, worker = _number(count_name), _number(id_name)
    if worker >= workers:
        raise InputError(f"`from_env`: {id_name} is {worker}, but {count_name} is only {workers}")
    return Place(workers, worker, f"{source} ({count_name}, {id_name})")


def _array() -> Place:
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
    return Place(count, tasks.index(task), f"a Slurm array ({_ARRAY}*)")


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "").strip()
    if not text and default is not None:
        return default
    if not re.fullmatch("[0-9]{1,10}", text):
        fault = f"is {text!r:.40}, not a whole number" if text else "is not set"
        raise InputError(f"`from_env`: {name} {fault}")
    return int(text)
