"""`PlanOptions`: the options of a plan, their checks, and the seeds that follow from them."""

import operator
import random
from dataclasses import dataclass
from typing import Literal, get_args

from shardflow.errors import InputError

Strategy = Literal["shuffle", "bytes", "rows", "exact"]
Remainder = Literal["drop", "pad"]

PLAN_VERSION = "shardflow.plan.v1"

# Far above any real job, so they only catch mistakes.
_MAX_WORKERS = 1_000_000
_MAX_NUMBER = 1_000_000_000_000


@dataclass(frozen=True)
class PlanOptions:
    """The options that all workers of a job share. `build_worker_plan` describes them."""

    seed: int
    worker_count: int
    strategy: Strategy = "shuffle"
    epoch: int = 0
    batch_size: int | None = None
    remainder: Remainder | None = None
    stable: bool | None = None
    max_attempts: int | None = None

    def check(self, worker_id: int | None, *, has_checkpoint: bool) -> None:
        """Raise `InputError` for a bad option.

        Messages name the arguments in backticks, which the command turns into its flags.
        """
        _require_within("worker_count", self.worker_count, 1, _MAX_WORKERS)
        if worker_id and self.worker_count == 1:
            raise InputError(f"`worker_id` is {worker_id}, so give a `worker_count` above that")
        _require_within("worker_id", worker_id, 0, self.worker_count - 1)
        _require_within("epoch", self.epoch, 0, _MAX_NUMBER)
        _require_within("batch_size", self.batch_size, 1, _MAX_NUMBER)
        _require_within("max_attempts", self.max_attempts, 1, _MAX_NUMBER)
        if self.seed is None:
            raise InputError("`seed` must not be None: each worker would shuffle its own way")
        if self.strategy not in get_args(Strategy):
            names = ", ".join(get_args(Strategy))
            raise InputError(f"`strategy` must be one of {names}, not {self.strategy!r}")
        if self.remainder not in (None, *get_args(Remainder)):
            raise InputError(f"`remainder` must be drop or pad, not {self.remainder!r}")
        if (self.batch_size or self.remainder) and self.strategy != "exact":
            raise InputError("`batch_size` and `remainder` need `strategy` exact")
        if (self.batch_size is None) != (self.remainder is None):
            raise InputError("`batch_size` and `remainder` (drop or pad) must be given together")
        if self.max_attempts is not None and not has_checkpoint:
            raise InputError(
                "`max_attempts` counts the failures in a `checkpoint`, so it needs one"
            )

    def shuffle_seed(self) -> int | bytes:
        """Return the seed of the `shuffle` strategy. In epoch 0 it is the user's seed itself."""
        return self._hash_prefix() if self.epoch else self.seed

    def native_seed(self) -> bytes | tuple[int, ...]:
        """Return the state of Python's generator for `shuffle`, and otherwise the hash's prefix."""
        if self.strategy == "shuffle":
            return tuple(random.Random(self.shuffle_seed()).getstate()[1][:-1])
        return self._hash_prefix()

    def rows_to_plan(self, rows: int) -> int:
        """Return how many rows an exact plan has, after dropping or padding to whole batches."""
        global_batch = self.worker_count * (self.batch_size or 0)
        if not global_batch:
            return rows
        if self.remainder == "drop":
            return rows - rows % global_batch
        return rows + -rows % global_batch

    def _hash_prefix(self) -> bytes:
        """Return the text that is hashed before each shard's name, to give the shards an order."""
        return b"%s\n%d\n%d\n" % (PLAN_VERSION.encode(), operator.index(self.seed), self.epoch)


def _require_within(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= operator.index(value) <= high:
        raise InputError(f"`{name}` must be from {low} to {high:,}, not {value}")
