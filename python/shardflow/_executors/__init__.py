"""Runs tasks in this thread, in worker processes or on a Ray cluster."""

from shardflow._executors.base import Executor, InlineExecutor
from shardflow._native import default_threads
from shardflow.errors import InputError


def create_executor(name: str, workers: int | None, address: str | None = None) -> Executor:
    """Return the executor of this name, without starting any process or connection.

    `workers` defaults to the number of cores of this machine, or of the cluster.
    """
    if name == "ray":
        from shardflow._executors.ray.executor import RayExecutor

        return RayExecutor(workers, address)
    if name not in ("local", "inline"):
        raise InputError(f"executor must be 'local', 'inline' or 'ray', not {name!r}")
    if address is not None:
        raise InputError(f"an address is for the executor 'ray', not {name!r}")
    if name == "inline":
        return InlineExecutor()
    from shardflow._executors.pool import PoolExecutor

    return PoolExecutor(default_threads() if workers is None else workers)
