"""The saved state of the mixed order, and where a stream resumes from one or more such states."""

import itertools
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from shardflow.errors import FormatError, InputError
from shardflow.stream.iteration import MAX_WORKERS, Count, RankCount, ReaderId, RoundSettings

# A step means nothing under another order of rows. So a change to any number or rule in this
# package, or to the layouts in `stream/_access.py`, needs a new version.
STATE_VERSION = "shardflow.stream.v2"


# The next step of each of a rank's workers. Each has done every nth step before its own.
Steps = Annotated[tuple[Count, ...], msgspec.Meta(min_length=1, max_length=MAX_WORKERS)]


def slots_of(ranks: range, world_size: int, rows: int) -> range:
    """Return the slots that some ranks take in a step of this many rows, which may be short."""
    each, extra = divmod(rows, world_size)
    return range(*(rank * each + min(rank, extra) for rank in (ranks.start, ranks.stop)))


class Round(msgspec.Struct, frozen=True):
    """A round that has ended."""

    global_batch: Annotated[int, msgspec.Meta(ge=1)]
    # The rows that it would have had, if it had gone on.
    rows: Count
    # This is run-length encoded: a number of consecutive ranks, and how far each of them came.
    progress: Annotated[tuple[tuple[RankCount, Steps], ...], msgspec.Meta(min_length=1)]

    @property
    def steps_of_all(self) -> int:
        """The steps that every rank has done."""
        return min(min(steps) for _, steps in self.progress)

    def further_steps(self) -> Iterator[tuple[range, range]]:
        """Yield some slots, and the steps that were done in them beyond `steps_of_all`."""
        world_size, first = sum(ranks for ranks, _ in self.progress), 0
        whole_steps, rest = divmod(self.rows, self.global_batch)
        for count, steps in self.progress:
            ranks = range(first, first := first + count)
            for step in steps:
                done = range(step - len(steps), self.steps_of_all - 1, -len(steps))[::-1]
                whole = range(done.start, min(done.stop, whole_steps), done.step)
                yield slots_of(ranks, world_size, self.global_batch), whole
                if whole_steps in done:
                    yield slots_of(ranks, world_size, rest), range(whole_steps, whole_steps + 1)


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
        rows: The rows that the round has for all ranks.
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
    rows: Count
    finished: bool

    @property
    def end(self) -> int:
        """The steps that the round has."""
        return -(-self.rows // self.settings.global_batch)


def find_point(states: list[MixedState], settings: RoundSettings, rank: int) -> Point:
    """Return where a rank goes on. Ranks do not communicate, so all must decide alike."""
    first, by_rank = states[0], _steps_by_rank(states)
    if all(state.finished for state in states):
        return point_after([(first.end,)], first, settings)
    saved, ranks = first.settings, [steps for _, steps in sorted(by_rank.items())]
    if len(set(ranks)) == 1:
        return point_after(ranks[:1], first, settings)
    is_same = (saved.world_size, saved.batch_size) == (settings.world_size, settings.batch_size)
    has_no_gaps = all(len(steps) == 1 for steps in ranks)
    if is_same and has_no_gaps and not settings.has_equal_steps and rank in by_rank:
        return point_after([by_rank[rank]], first, settings)
    if len(ranks) < saved.world_size:
        raise InputError("these states are of different steps; save them at the same one")
    return point_after(ranks, first, settings)


def point_after(ranks: list[Steps], state: MixedState, settings: RoundSettings) -> Point:
    """Return the point after these steps of the state's round. One rank's stand for all."""
    size = state.settings.global_batch
    if len(ranks) == len(ranks[0]) == 1 and (size == settings.global_batch or ranks == [(0,)]):
        return Point(state.epoch, state.rounds, ranks[0][0])
    progress = tuple((len(list(group)), steps) for steps, group in itertools.groupby(ranks))
    return Point(state.epoch, (*state.rounds, Round(size, state.rows, progress)))


def rank_steps(workers: list[int], end: int) -> Steps:
    """Join the next steps of a rank's workers into one, unless that would pass over a gap.

    There are gaps if the loader makes batches itself, as it then asks one worker many times.
    """
    least = min(workers)
    has_gaps = min(end, max(workers) - len(workers) + 1) > least
    return tuple(sorted(workers)) if has_gaps else (min(end, least),)


def _steps_by_rank(states: list[MixedState]) -> dict[int, Steps]:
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
    return {rank: rank_steps([step for _, step in parts], end) for rank, parts in by_rank.items()}
