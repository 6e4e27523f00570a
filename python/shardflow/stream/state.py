"""What a stream's state holds, and where some states leave a reader."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from shardflow._text import count_noun
from shardflow.errors import FormatError, InputError

# The order of rows is part of it: a state means nothing under another.
VERSION = "shardflow.stream.v1"
MOST_RANKS = 1_000_000
MOST_LANES = 1024
LARGEST = 1_000_000_000_000

Count = Annotated[int, msgspec.Meta(ge=0)]
Ranks = Annotated[int, msgspec.Meta(ge=1, le=MOST_RANKS)]
Lanes = Annotated[int, msgspec.Meta(ge=1, le=MOST_LANES)]


class StreamSettings(msgspec.Struct, frozen=True):
    """Changing any of these begins a new round."""

    world_size: Ranks
    batch_size: Annotated[int, msgspec.Meta(ge=1)] | None
    remainder: Literal["drop", "pad"]
    shuffle_buffer: Count

    @property
    def step(self) -> int:
        return self.batch_size or 1

    @property
    def is_even(self) -> bool:
        return self.batch_size is not None or self.remainder == "pad"


class Round(msgspec.Struct, frozen=True):
    """A stretch of an epoch that has ended."""

    rules: StreamSettings
    # The rows that each lane of a rank had yielded, after how many ranks in a row were alike.
    taken: tuple[tuple[Ranks, Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]], ...]

    def __post_init__(self) -> None:
        if sum(ranks for ranks, _ in self.taken) != self.rules.world_size:
            raise ValueError("a round does not have all its ranks")

    def by_rank(self) -> list[tuple[int, ...]]:
        return [lanes for ranks, lanes in self.taken for _ in range(ranks)]


class ReaderId(NamedTuple):
    """Who is reading: a rank, and one of its loader's workers."""

    rank: int
    worker: int = 0
    workers: int = 1


class Place(msgspec.Struct, frozen=True):
    """A rank's share is cut into `lanes`. `taken` has those that one reader holds, with rows."""

    epoch: Count
    rounds: tuple[Round, ...]
    lanes: Lanes
    taken: tuple[tuple[Count, Count], ...]

    @classmethod
    def start(cls, epoch: int, seat: ReaderId, rounds: tuple[Round, ...] = ()) -> "Place":
        return cls(epoch, rounds, seat.workers, ((seat.worker, 0),))


class StreamState(msgspec.Struct, frozen=True):
    state_version: str
    fingerprint: str
    total_rows: int
    seed: int
    rules: StreamSettings
    seat: ReaderId
    place: Place
    finished: bool

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


def parse(given: object) -> list[StreamState]:
    """Take one state, or a list of them."""
    is_list = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    states = [_parse_one(each) for each in (given if is_list else [given])]  # type: ignore[attr-defined]
    if not states:
        raise InputError("the list of states is empty")
    if len({(each.rules, each.place.epoch, each.place.rounds) for each in states}) > 1:
        raise InputError("these states are of different epochs or runs; save them at the same step")
    return states


def _parse_one(given: object) -> StreamState:
    if not isinstance(given, Mapping) or "state_version" not in given:
        raise FormatError(f"not a stream's state: {given!r:.80}")
    if given["state_version"] != VERSION:
        raise FormatError(f"the state is {given['state_version']!r:.40}; upgrade shardflow")
    try:
        return msgspec.convert(given, StreamState)
    except msgspec.ValidationError as error:
        raise FormatError(f"the stream's state is damaged: {error}") from None


def place_after(states: list[StreamState], rules: StreamSettings, seat: ReaderId) -> Place:
    """All readers must come to the same view, without talking."""
    old, place = states[0].rules, states[0].place
    ranks = _by_rank(states)
    has_all = len(ranks) == old.world_size
    totals = {sum(lanes) for lanes in ranks.values()}
    # Ranks that stopped at different steps would end at different steps.
    is_in_step = len(totals) == 1 or not rules.is_even
    if old == rules and (is_in_step if has_all else ranks.keys() == {seat.rank}):
        if not any(ranks[seat.rank]) and len(ranks[seat.rank]) == 1:
            return Place.start(place.epoch, seat, place.rounds)
        # Whichever lane is furthest behind was to be next.
        turns = sorted(enumerate(ranks[seat.rank]), key=lambda pair: pair[1])
        return Place(
            place.epoch, place.rounds, len(turns), tuple(turns[seat.worker :: seat.workers])
        )
    if not has_all:
        raise InputError(
            f"only {count_noun(len(ranks), 'rank')} of {old.world_size} gave a state, "
            f"{'and not this one alone' if old == rules else 'and the settings have changed'}; "
            "give load_state_dict the list of all ranks' states"
        )
    if totals == {0}:
        return Place.start(place.epoch, seat, place.rounds)
    alike = itertools.groupby(lanes for _, lanes in sorted(ranks.items()))
    ended = Round(old, tuple((len(list(run)), lanes) for lanes, run in alike))
    return Place.start(place.epoch, seat, (*place.rounds, ended))


def _by_rank(states: list[StreamState]) -> dict[int, tuple[int, ...]]:
    """Return the rows taken from each lane of each rank that is there."""
    held: dict[int, list[StreamState]] = {}
    for state in states:
        held.setdefault(state.seat.rank, []).append(state)
    ranks = {}
    for rank, parts in held.items():
        pairs = sorted(pair for state in parts for pair in state.place.taken)
        if not 0 <= rank < parts[0].rules.world_size:
            raise FormatError(f"the stream's state is damaged: there is no rank {rank}")
        if any([lane for lane, _ in pairs] != list(range(part.place.lanes)) for part in parts):
            raise InputError(f"rank {rank}'s state is given twice, or lacks a worker's part")
        ranks[rank] = tuple(rows for _, rows in pairs)
    return ranks
