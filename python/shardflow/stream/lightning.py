"""Follows the epochs of a Lightning `Trainer`, which tells only samplers of them.

As it sets up training, the trainer asks the dataset for its length. It is then on the call stack,
and can be given a callback.
"""

import inspect
import sys
import weakref
from typing import Any, NamedTuple

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
# A checkpoint keeps this beside its count of steps, which means nothing for another global batch.
_BATCH_KEY = "shardflow_global_batch"


class Fit(NamedTuple):
    """A run of `Trainer.fit` that is setting up its training data.

    Attributes:
        epoch: The epoch that it is about to train.
        untracked_steps: The steps of that epoch that are done, if no loader's state says so.
        saved_batch: The global batch size that the epoch began with, if it is being resumed.
    """

    trainer: Any
    package: Any
    epoch: int
    untracked_steps: int = 0
    saved_batch: int | None = None


def calling_fit() -> Fit | None:
    """Return the run that is on the call stack, if it has yet to read its training data."""
    loops = {f"{name}.loops.fit_loop": name for name in _PACKAGES if name in sys.modules}
    frame = inspect.currentframe() if loops else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "setup_data":
            package = loops.get(frame.f_globals.get("__name__", ""))
            loop = frame.f_locals.get("self")
            if not package or _has_begun(loop):
                return None
            return _describe(loop, sys.modules[package])
    return None


def _has_begun(loop: Any) -> bool:
    return getattr(loop._combined_loader, "_iterator", None) is not None


def _describe(loop: Any, package: Any) -> Fit:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    is_inside = loop.restarting and epochs.started > epochs.processed
    # A checkpoint from an epoch's last batch goes on with the next epoch.
    if is_inside and batches.is_last_batch:
        return Fit(loop.trainer, package, epochs.processed + 1)
    is_untracked = is_inside and not getattr(loop, "_combined_loader_states_to_load", None)
    steps, size = (
        batches.current.processed * is_untracked,
        getattr(batches.current, _BATCH_KEY, None),
    )
    return Fit(loop.trainer, package, epochs.processed, steps, size if is_inside else None)


def follow_epochs(fit: Fit, dataset: Any, global_batch: int) -> None:
    """Have the dataset's epoch set as each later epoch starts."""
    reference, first = weakref.ref(dataset), fit.epoch

    class ShardflowEpochs(fit.package.Callback):  # type: ignore[misc, name-defined]
        follows = staticmethod(reference)

        def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
            # The first epoch's iterator has been made already.
            if (followed := reference()) is not None and trainer.current_epoch > first:
                followed._follow_epoch(trainer.current_epoch)

        def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: Any) -> None:
            progress = (
                checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress")
            )
            if progress:
                progress["current"][_BATCH_KEY] = global_batch

        def on_train_end(self, trainer: Any, module: Any) -> None:
            trainer.callbacks = [each for each in trainer.callbacks if each is not self]

    def is_needed(callback: Any) -> bool:
        if type(callback).__name__ != ShardflowEpochs.__name__:
            return True
        return callback.follows() is not None and callback.follows() is not dataset

    fit.trainer.callbacks = [*filter(is_needed, fit.trainer.callbacks), ShardflowEpochs()]
