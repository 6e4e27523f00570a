"""Follows the epochs of a Lightning `Trainer`, which tells only samplers of them.

As it sets up training, the trainer asks the dataset for its length. It is then on the call stack,
and can be given a callback.
"""

import inspect
import sys
import weakref
from typing import Any, NamedTuple

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


class Fit(NamedTuple):
    """A run of `Trainer.fit` that is setting up its training data.

    Attributes:
        epoch: The epoch that it is about to train.
        untracked_steps: The steps of that epoch that are done, if no loader's state says so.
    """

    trainer: Any
    package: Any
    epoch: int
    untracked_steps: int


def calling_fit() -> Fit | None:
    """Return the run that is on the call stack, unless it is setting up validation."""
    loops = {f"{name}.loops.fit_loop": name for name in _PACKAGES if name in sys.modules}
    frame = inspect.currentframe() if loops else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "setup_data":
            package = loops.get(frame.f_globals.get("__name__", ""))
            return _describe(frame.f_locals["self"], sys.modules[package]) if package else None
    return None


def _describe(loop: Any, package: Any) -> Fit:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    is_inside = loop.restarting and epochs.started > epochs.processed
    # A checkpoint from an epoch's last batch goes on with the next epoch.
    if is_inside and batches.is_last_batch:
        return Fit(loop.trainer, package, epochs.processed + 1, 0)
    is_untracked = is_inside and not getattr(loop, "_combined_loader_states_to_load", None)
    return Fit(loop.trainer, package, epochs.processed, batches.current.processed * is_untracked)


def follow_epochs(fit: Fit, dataset: Any) -> None:
    """Have the dataset's epoch set as each later epoch starts."""
    reference, first = weakref.ref(dataset), fit.epoch

    class ShardflowEpochs(fit.package.Callback):  # type: ignore[misc, name-defined]
        follows = staticmethod(reference)

        def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
            # The first epoch's iterator has been made already.
            if (followed := reference()) is not None and trainer.current_epoch > first:
                followed._follow_epoch(trainer.current_epoch)

        def on_train_end(self, trainer: Any, module: Any) -> None:
            trainer.callbacks = [each for each in trainer.callbacks if each is not self]

    def is_needed(callback: Any) -> bool:
        if type(callback).__name__ != ShardflowEpochs.__name__:
            return True
        return callback.follows() is not None and callback.follows() is not dataset

    fit.trainer.callbacks = [*filter(is_needed, fit.trainer.callbacks), ShardflowEpochs()]
