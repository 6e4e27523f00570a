"""Loads the files that `shardflow plan` writes."""

import os
from typing import Any

from shardflow._storage.documents import read_json
from shardflow._storage.options import StorageOptions, using_options
from shardflow._storage.paths import StrPath
from shardflow.errors import FormatError, InputError
from shardflow.planner.worker_plan import WorkerPlan


def load_plan(
    path: StrPath, worker_id: int | None = None, *, storage_options: StorageOptions | None = None
) -> WorkerPlan:
    """Read one worker's plan from a JSON file that `shardflow plan` wrote.

    Args:
        path: A path or URL.
        worker_id: Whose plan to read. You must give it if the file has the plans of several
            workers.
        storage_options: Credentials and other settings for URLs, such as `{"anon": True}`.

    Raises:
        FormatError: The file is damaged, or is not a plan.
        InputError: The file has no plan for `worker_id`, or it has several and none was chosen.
    """

    def choose(data: dict[str, Any]) -> WorkerPlan:
        workers = _plans_by_worker(data)
        if worker_id is None and len(workers) > 1:
            fault = f"it has the plans of {len(workers):,} workers, so it needs a worker_id"
            raise InputError(f"{os.fspath(path)}: {fault}")
        key = next(iter(workers)) if worker_id is None else str(worker_id)
        if key not in workers:
            raise InputError(f"{os.fspath(path)}: it has no plan for worker {worker_id}")
        return _parse_plan(key, workers[key], len(workers))

    with using_options(storage_options):
        return read_json(path, choose)


def load_plans(path: StrPath) -> list[WorkerPlan]:
    """Read all the plans in a file, whether it has one worker's or every worker's."""

    def build(data: dict[str, Any]) -> list[WorkerPlan]:
        workers = _plans_by_worker(data)
        return [_parse_plan(key, plan, len(workers)) for key, plan in workers.items()]

    return read_json(path, build)


def _plans_by_worker(data: Any) -> dict[str, Any]:
    """Return a file's plans, not yet parsed, by worker id."""
    if isinstance(data, dict) and "shards" in data:
        if type(data.get("worker_id")) is not int:
            WorkerPlan.from_dict(data)  # raises an error that names the fault
        return {str(data["worker_id"]): data}
    if not (isinstance(data, dict) and data and all(key.isdecimal() for key in data)):
        raise FormatError('not a plan: it has no "shards"')
    return data


def _parse_plan(key: str, data: Any, plan_count: int) -> WorkerPlan:
    try:
        plan = WorkerPlan.from_dict(data)
        if str(plan.worker_id) != key:
            raise FormatError(f"its worker_id is {plan.worker_id}")
    except FormatError as error:
        raise FormatError(f"worker {key}: {error}" if plan_count > 1 else str(error)) from None
    return plan
