"""The saved state of the order by shards, and where a reader resumes from one or more.

Where a field has a `name`, that is its key in the saved state, which must never change.
"""

import itertools
from typing import Annotated, NamedTuple

import msgspec
from msgspec import field

from shardflow._text import count_noun
from shardflow.errors import FormatError, InputError
from shardflow.stream.iteration import MAX_WORKERS, Count, RankCount, ReaderId, RoundSettings

# A state's counts mean nothing under another order of rows, so a new order needs a new version.
STATE_VERSION = "shardflow.stream.v1"

SegmentCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_WORKERS)]
# The rows that have been yielded from each of a rank's segments.
RankProgress = Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]


class Round(msgspec.Struct, frozen=True):
    """A round that has ended, and how far each rank came in it."""

    settings: RoundSettings = field(name="rules")
    # This is run-length encoded: a number of consecutive ranks, and the progress of each.
    progress: tuple[tuple[RankCount, RankProgress], ...] = field(name="taken")

    def __post_init__(self) -> None:
        if sum(ranks for ranks, _ in self.progress) != self.settings.world_size:
            raise ValueError("a round does not have all its ranks")

    def progress_by_rank(self) -> list[RankProgress]:
        return [progress for ranks, progress in self.progress for _ in range(ranks)]


class SegmentProgress(NamedTuple):
    segment: Count
    yielded: Count


class ResumePoint(msgspec.Struct, frozen=True):
    """How far one reader has come in an epoch.

    Attributes:
        rounds: The epoch's earlier rounds.
        segment_count: How many segments the rank has in the current round. This is the number of
            workers that began the round, and stays so even if another number resumes it.
        progress: The segments that this reader has, and the rows yielded from each.
    """

    epoch: Count
    rounds: tuple[Round, ...]
    segment_count: SegmentCount = field(name="lanes")
    progress: tuple[SegmentProgress, ...] = field(name="taken")

    @classmethod
    def start(cls, epoch: int, reader: ReaderId, rounds: tuple[Round, ...] = ()) -> "ResumePoint":
        """Return the start of the round that follows `rounds`."""
        return cls(epoch, rounds, reader.workers, (SegmentProgress(reader.worker, 0),))


class StreamState(msgspec.Struct, frozen=True):
    """What `state_dict` saves for one reader."""

    state_version: str
    fingerprint: str
    total_rows: int
    seed: int
    settings: RoundSettings = field(name="rules")
    reader: ReaderId = field(name="seat")
    point: ResumePoint = field(name="place")
    finished: bool

    @property
    def epoch(self) -> int:
        return self.point.epoch

    @property
    def rounds(self) -> tuple[Round, ...]:
        return self.point.rounds


def find_resume_point(
    states: list[StreamState], settings: RoundSettings, reader: ReaderId
) -> ResumePoint:
    """Return where a reader goes on: in the states' round if it can, or else in a new one.

    Readers do not communicate, so all must make the same choice from the same states.
    """
    saved, epoch, rounds = states[0].settings, states[0].point.epoch, states[0].point.rounds
    by_rank = _progress_by_rank(states)
    has_all_ranks = len(by_rank) == saved.world_size
    totals = {sum(progress) for progress in by_rank.values()}
    # Ranks that stopped at different steps need a new round, or they would end at different steps.
    is_in_step = len(totals) == 1 or not settings.has_equal_steps
    if saved == settings and (is_in_step if has_all_ranks else by_rank.keys() == {reader.rank}):
        if by_rank[reader.rank] == (0,):
            return ResumePoint.start(epoch, reader, rounds)
        # The segment that is furthest behind was to be read next, so the first worker gets it.
        segments = itertools.starmap(SegmentProgress, enumerate(by_rank[reader.rank]))
        in_order = sorted(segments, key=lambda each: each.yielded)
        own = tuple(in_order[reader.worker :: reader.workers])
        return ResumePoint(epoch, rounds, len(in_order), own)
    if not has_all_ranks:
        problem = "not this one alone" if saved == settings else "the settings have changed"
        raise InputError(
            f"only {count_noun(len(by_rank), 'rank')} of {saved.world_size} gave a state, "
            f"and {problem}; give load_state_dict the list of all ranks' states"
        )
    if totals == {0}:
        return ResumePoint.start(epoch, reader, rounds)
    groups = itertools.groupby(progress for _, progress in sorted(by_rank.items()))
    ended = Round(saved, tuple((len(list(ranks)), progress) for progress, ranks in groups))
    return ResumePoint.start(epoch, reader, (*rounds, ended))


def _progress_by_rank(states: list[StreamState]) -> dict[int, RankProgress]:
    """Join the workers' states of each rank, and check that each segment is there once."""
    states_by_rank: dict[int, list[StreamState]] = {}
    for state in states:
        states_by_rank.setdefault(state.reader.rank, []).append(state)
    by_rank = {}
    for rank, parts in states_by_rank.items():
        if not 0 <= rank < parts[0].settings.world_size:
            raise FormatError(f"the stream's state is damaged: there is no rank {rank}")
        progress = sorted(each for part in parts for each in part.point.progress)
        segments = [each.segment for each in progress]
        if any(segments != list(range(part.point.segment_count)) for part in parts):
            raise InputError(f"rank {rank}'s state is given twice, or lacks a worker's part")
        by_rank[rank] = tuple(each.yielded for each in progress)
    return by_rank
