"""The saved state of the mixed order, and where a stream resumes from one or more such states."""

import itertools
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from shardflow.errors import FormatError, InputError
from shardflow.stream.iteration import Count, RankCount, ReaderId, RoundSettings

# A step means nothing under another order of rows. So a change to any number or rule in this
# package, or to the layouts in `stream/_access.py`, needs a new version.
STATE_VERSION = "shardflow.stream.v2"


class Round(msgspec.Struct, frozen=True):
    """A round that has ended."""

    global_batch: Annotated[int, msgspec.Meta(ge=1)]
    # This is run-length encoded: a number of consecutive ranks, and the steps that each took.
    progress: Annotated[tuple[tuple[RankCount, Count], ...], msgspec.Meta(min_length=1)]

    def slots_and_steps(self) -> Iterator[tuple[range, int]]:
        size, first = self.global_batch // sum(ranks for ranks, _ in self.progress), 0
        for ranks, steps in self.progress:
            yield range(first, first := first + ranks * size), steps


class Point(NamedTuple):
    """A place in an epoch: its ended rounds, and the steps that are done of the current one."""

    epoch: int
    rounds: tuple[Round, ...] = ()
    step: int = 0


class MixedState(msgspec.Struct, frozen=True):
    """What `state_dict` saves for one reader.

    Attributes:
        fingerprint: That of the manifest, or a digest of a mixture's manifests and weights.
        layout: A digest of what else the order depends on, such as the seek points.
        step: The next step of the round that this reader would yield.
        end: The steps that the round has.
    """

    state_version: str
    fingerprint: str
    total_rows: int
    seed: int
    shuffle: bool
    layout: str
    settings: RoundSettings
    reader: ReaderId
    epoch: Count
    rounds: tuple[Round, ...]
    step: Count
    end: Count
    finished: bool


def find_point(
    states: list[MixedState], settings: RoundSettings, rank: int, is_mixture: bool
) -> Point:
    """Return where a rank goes on. Ranks do not communicate, so all must decide alike."""
    first = states[0]
    saved, steps = first.settings, _steps_by_rank(states)
    least = min(steps.values())
    if all(state.finished for state in states):
        least = first.end
    elif max(steps.values()) > least:
        is_same = (saved.world_size, saved.batch_size) == (settings.world_size, settings.batch_size)
        if is_same and not settings.has_equal_steps and rank in steps:
            return Point(first.epoch, first.rounds, steps[rank])
        if is_mixture or len(steps) < saved.world_size:
            raise InputError("these states are of different steps; save them at the same one")
        groups = itertools.groupby(step for _, step in sorted(steps.items()))
        progress = tuple((len(list(ranks)), step) for step, ranks in groups)
        return Point(first.epoch, (*first.rounds, Round(saved.global_batch, progress)))
    return point_for(settings, first, least)


def point_for(settings: RoundSettings, state: MixedState, step: int) -> Point:
    """Return the point after this many steps of the state's round, for a stream's own settings."""
    if not step or state.settings.global_batch == settings.global_batch:
        return Point(state.epoch, state.rounds, step)
    return Point(state.epoch, (*state.rounds, Round(state.settings.global_batch, ((1, step),))))


def _steps_by_rank(states: list[MixedState]) -> dict[int, int]:
    """A loader asks its workers in turn, so a rank has come as far as the one that is next."""
    by_rank: dict[int, set[tuple[ReaderId, int]]] = {}
    for state in states:
        by_rank.setdefault(state.reader.rank, set()).add((state.reader, state.step))
    for rank, parts in by_rank.items():
        if not 0 <= rank < states[0].settings.world_size:
            raise FormatError(f"the stream's state is damaged: there is no rank {rank}")
        workers = sorted(reader.worker for reader, _ in parts)
        if any(workers != list(range(reader.workers)) for reader, _ in parts):
            raise InputError(f"rank {rank}'s state is given twice, or lacks a worker's part")
    end = states[0].end
    return {rank: min(end, *(step for _, step in parts)) for rank, parts in by_rank.items()}
