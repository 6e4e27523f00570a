"""Finds out whether a loader of Hugging Face Accelerate is reading, and what it does with the rows.

`accelerator.prepare(loader)`, which Transformers' Trainer calls too, expects an iterable dataset to
give all rows on every process, and divides them itself. It does not tell the dataset so, but it is
on the call stack whenever it reads, through any wrappers and in forked workers too.
"""

import inspect
import sys
from typing import NamedTuple

from shardflow.errors import InputError


class PreparedLoader(NamedTuple):
    """A loader that `accelerator.prepare` returned.

    Attributes:
        processes: How many processes it divides the rows among.
        step_multiple: It drops or repeats rows unless each worker yields a multiple of this many.
    """

    processes: int
    step_multiple: int


def process_count() -> int:
    """Return how many processes this program's `Accelerator` has, or 1 if there is none."""
    state = sys.modules.get("accelerate.state")
    return state.PartialState().num_processes if state and state.is_initialized() else 1


def calling_loader() -> PreparedLoader | None:
    """Return the prepared loader that is on the call stack, if any is."""
    if not (module := sys.modules.get("accelerate.data_loader")):
        return None
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        loader = frame.f_locals.get("self") if frame.f_globals is vars(module) else None
        if isinstance(loader, module.DataLoaderDispatcher):
            # The first process reads, and sends a part of each batch to the others.
            return PreparedLoader(module.PartialState().num_processes, loader.batch_size or 1)
        if isinstance(loader, module.DataLoaderShard):
            # Every process reads all batches, and keeps its share of them.
            processes = getattr(loader.dataset, "num_processes", 1)
            return PreparedLoader(processes, processes * (loader.batch_size or 1))
    return None


def refuse_second_split(world_size: int, loader: PreparedLoader | None) -> None:
    """Raise if the rows are already divided among ranks, and the loader would divide them too."""
    if world_size > 1 and loader and loader.processes > 1:
        raise InputError(
            f"Accelerate's loader would divide this rank's rows again among {loader.processes} "
            "processes, and the rest would be lost; pass rank=0 and world_size=1"
        )
