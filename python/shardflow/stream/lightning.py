"""Follows the epochs of a Lightning `Trainer`, which tells only samplers of them.

As it sets up training, the trainer asks the dataset for its length. It is then on the call stack,
and can be given a callback.
"""

import inspect
import sys
import weakref
from typing import Any, NamedTuple

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
# A checkpoint keeps what each dataset says of itself beside its count of steps, under this key.
_SAVED_KEY = "shardflow_{}"


class Fit(NamedTuple):
    """A run of `Trainer.fit` that is setting up its training data.

    Attributes:
        loaders: All its loaders.
        epoch: The epoch that it is about to train.
        steps: The steps of that epoch that are done.
        has_states: Whether its checkpoint has the loaders' own states.
    """

    loop: Any
    package: Any
    loaders: list[Any]
    epoch: int
    steps: int = 0
    has_states: bool = False

    def number_of(self, dataset: Any) -> int | None:
        """Return the number of the loader that reads this dataset, and not a wrapper of it."""
        found = (
            n for n, each in enumerate(self.loaders) if getattr(each, "dataset", None) is dataset
        )
        return next(found, None)

    def saved(self, number: int | None) -> Any:
        """Return what `follow_epochs` saved for this loader, if the run resumes inside an epoch."""
        progress = self.loop.epoch_loop.batch_progress.current
        return getattr(progress, _SAVED_KEY.format(number), None) if self.steps else None


def calling_fit() -> Fit | None:
    """Return the run that is on the call stack, if it has yet to read its training data."""
    loops = {f"{name}.loops.fit_loop": name for name in _PACKAGES if name in sys.modules}
    frame = inspect.currentframe() if loops else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "setup_data":
            package = loops.get(frame.f_globals.get("__name__", ""))
            loop = frame.f_locals.get("self")
            return _describe(loop, sys.modules[package]) if package and _is_unread(loop) else None
    return None


def _is_unread(loop: Any) -> bool:
    """The script's own hooks may ask for the length too, before the loaders are there."""
    return loop._combined_loader is not None and loop._combined_loader._iterator is None


def _describe(loop: Any, package: Any) -> Fit:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    fit = Fit(loop, package, loop._combined_loader.flattened, epochs.processed)
    if not (loop.restarting and epochs.started > epochs.processed):
        return fit
    # A checkpoint from an epoch's last batch goes on with the next epoch.
    if batches.is_last_batch:
        return fit._replace(epoch=fit.epoch + 1)
    has_states = bool(loop._combined_loader_states_to_load)
    return fit._replace(steps=batches.current.processed, has_states=has_states)


def follow_epochs(fit: Fit, dataset: Any, to_save: Any) -> None:
    """Have the dataset's epoch set as each later epoch starts, and `to_save` put in checkpoints."""
    reference, first = weakref.ref(dataset), fit.epoch
    key, running = _SAVED_KEY.format(fit.number_of(dataset)), fit.loop.trainer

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
                progress["current"][key] = to_save

        def on_train_end(self, trainer: Any, module: Any) -> None:
            trainer.callbacks = [each for each in trainer.callbacks if each is not self]

    def is_needed(callback: Any) -> bool:
        if type(callback).__name__ != ShardflowEpochs.__name__:
            return True
        return callback.follows() is not None and callback.follows() is not dataset

    running.callbacks = [*filter(is_needed, running.callbacks), ShardflowEpochs()]
