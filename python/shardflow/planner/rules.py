"""What a plan is asked to be."""

import operator
import random
from dataclasses import dataclass
from typing import Literal, get_args

from shardflow.errors import InputError

Strategy = Literal["shuffle", "bytes", "rows", "exact"]
Remainder = Literal["drop", "pad"]

VERSION = "shardflow.plan.v1"

_MOST_WORKERS = 1_000_000
_LARGEST = 1_000_000_000_000


@dataclass(frozen=True)
class PlanOptions:
    seed: int
    worker_count: int
    strategy: Strategy
    epoch: int
    batch_size: int | None
    remainder: Remainder | None
    stable: bool | None
    max_attempts: int | None

    def check(self, worker_id: int | None, *, has_checkpoint: bool) -> None:
        """Messages name the arguments in backticks, which the command turns into its flags."""
        _require_within("worker_count", self.worker_count, 1, _MOST_WORKERS)
        _require_within("worker_id", worker_id, 0, self.worker_count - 1)
        _require_within("epoch", self.epoch, 0, _LARGEST)
        _require_within("batch_size", self.batch_size, 1, _LARGEST)
        _require_within("max_attempts", self.max_attempts, 1, _LARGEST)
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
        return self._prefix() if self.epoch else self.seed

    def chance(self) -> bytes | tuple[int, ...]:
        """Return what the seed and the epoch mean to the native planner."""
        if self.strategy == "shuffle":
            return tuple(random.Random(self.shuffle_seed()).getstate()[1][:-1])
        return self._prefix()

    def rows_to_plan(self, rows: int) -> int:
        """Return how many an exact plan of these rows has, after any drop or pad."""
        block = self.worker_count * (self.batch_size or 0)
        if not block:
            return rows
        return rows - rows % block if self.remainder == "drop" else rows + -rows % block

    def _prefix(self) -> bytes:
        return b"%s\n%d\n%d\n" % (VERSION.encode(), operator.index(self.seed), self.epoch)


def _require_within(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= operator.index(value) <= most:
        raise InputError(f"`{name}` must be from {least} to {most:,}, not {value}")
