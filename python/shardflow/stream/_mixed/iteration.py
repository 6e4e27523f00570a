"""An epoch in the mixed order, and one reader's iteration over it."""

import bisect
import contextlib
import functools
import itertools
import json
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from typing import Any

import msgspec

from shardflow._native import sha256_hex
from shardflow._storage.options import iterate_with_scopes
from shardflow.errors import FormatError, InputError
from shardflow.stream._mixed.order import Order
from shardflow.stream._mixed.reading import TrackReader
from shardflow.stream._mixed.schedule import SourceTracks, schedule
from shardflow.stream._mixed.shape import Capacity, capacity_of
from shardflow.stream._mixed.state import STATE_VERSION, MixedState, Point, Round, slots_of
from shardflow.stream._prefetch import prefetch
from shardflow.stream._shards import StreamShards
from shardflow.stream.iteration import Iteration, ReaderId, RoundSettings, to_plain
from shardflow.stream.mixture import Mixture

# Rows are handed from the reading thread in chunks of about this size.
_CHUNK_BYTES, _MAX_CHUNK_ROWS = 256 << 10, 1024


class MixedData:
    """The sources of a stream, and all else that its order depends on."""

    def __init__(
        self, sources: Sequence[StreamShards], mixture: Mixture | None, seed: int, shuffle: bool
    ) -> None:
        self.sources, self.seed, self.shuffle = sources, seed, shuffle
        self.is_mixture, self.epoch_rows = mixture is not None, mixture and mixture.rows
        self.shares = mixture.shares if mixture else [Fraction(1)]
        self.total_rows = sum(source.total_rows for source in sources)
        self.fingerprint = sources[0].fingerprint
        if mixture:
            named = [source.fingerprint for source in sources], list(map(str, self.shares))
            self.fingerprint = _digest(named, self.epoch_rows)
        # A schedule takes some time to make, so the latest is kept, with its arguments.
        self._cached: tuple[object, list[SourceTracks]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached": None}

    @functools.cached_property
    def capacities(self) -> list[Capacity | None]:
        if not self.shuffle:
            return [None] * len(self.sources)
        # Half of the memory is shared by weight, and half evenly.
        parts = [float(share + Fraction(1, len(self.shares))) / 2 for share in self.shares]
        return list(map(capacity_of, self.sources, parts))

    @functools.cached_property
    def layout(self) -> str:
        ordering = [(s.seq_len, self.shuffle and s.seek_digest()) for s in self.sources]
        return _digest(ordering)[:16]

    def tracks(
        self, epoch: int, rounds: tuple[Round, ...], global_batch: int
    ) -> list[SourceTracks]:
        key = (epoch, rounds, global_batch)
        if self._cached is None or self._cached[0] != key:
            salt = (
                b"%s %d %d" % (STATE_VERSION.encode(), self.seed, epoch) if self.shuffle else None
            )
            orders = [
                Order(source, capacity, salt and b"%s rows %d" % (salt, number))
                for number, (source, capacity) in enumerate(
                    zip(self.sources, self.capacities, strict=True)
                )
            ]
            self._cached = key, schedule(orders, self.shares, rounds, global_batch, salt)
        return self._cached[1]


def grouped(settings: RoundSettings, group: int) -> RoundSettings:
    """Return the settings as they are for a loader that makes one batch of this many steps."""
    size = settings.rows_per_step * group
    return msgspec.structs.replace(settings, batch_size=size) if group > 1 else settings


def _digest(*values: object) -> str:
    return sha256_hex(json.dumps(values).encode())


class MixedIteration(Iteration):
    """A reader's steps from a point on: the first is `point.step`, and then every nth.

    Args:
        group: Treat this many of the reader's steps as one of the schedule, for a loader that
            makes its own global batches of them.
    """

    def __init__(
        self,
        data: MixedData,
        settings: RoundSettings,
        reader: ReaderId,
        point: Point,
        group: int = 1,
    ) -> None:
        self._data, self._settings, self._reader = data, settings, reader
        self._origin, self._group = point, group
        self._size = settings.global_batch * group
        self._slots = self._slots_among(self._size)
        # This counts the rows that the consumer has been given, and none that were only prefetched.
        self._yielded, self._has_ended = 0, False

    def afresh(self) -> "MixedIteration":
        return MixedIteration(self._data, self._settings, self._reader, self._origin, self._group)

    def _slots_among(self, rows: int) -> range:
        rank = self._reader.rank
        return slots_of(range(rank, rank + 1), self._settings.world_size, rows)

    def _tracks(self) -> list[SourceTracks]:
        return self._data.tracks(self._origin.epoch, self._origin.rounds, self._size)

    @functools.cached_property
    def _rows_left(self) -> int:
        """The rows that the round has for all ranks, before any are dropped or repeated."""
        data = self._data
        if not (data.is_mixture or self._origin.rounds) or not data.total_rows:
            return data.total_rows
        tracks = self._tracks()
        if data.epoch_rows:
            return max(0, data.epoch_rows - sum(each.drawn_before for each in tracks))
        left = [
            max(0, s.total_rows - t.drawn_before) for s, t in zip(data.sources, tracks, strict=True)
        ]
        if not data.is_mixture:
            return left[0]
        # The weights do not tell which source ends last, as each has its own slots in a step.
        return max(map(self._rows_until_drawn, tracks, left))

    def _rows_until_drawn(self, source: SourceTracks, draws: int) -> int:
        """Return how many rows of all sources it takes to draw this many from one of them."""
        if not draws:
            return 0
        if not source.lanes:
            raise InputError("a weight is too small for its source ever to be drawn; leave it out")
        steps = source.steps_within(draws - 1)
        if source.draws(steps + 1) == draws:
            return (steps + 1) * self._size
        in_step = functools.partial(source.draws, steps)
        return steps * self._size + bisect.bisect_left(range(self._size), draws, key=in_step)

    @property
    def surplus(self) -> int:
        return self._settings.surplus(self._rows_left)

    @functools.cached_property
    def _round_rows(self) -> int:
        return self._rows_left - self.surplus

    @functools.cached_property
    def _parts(self) -> list[tuple[range, range]]:
        """The reader's slots and steps. The ranks share the rows of a short last step evenly."""
        whole, rest = divmod(self._round_rows, self._size)
        first, stride = self._origin.step, self._reader.workers
        parts = [(self._slots, range(first, whole, stride))]
        if whole in range(first, whole + 1, stride):
            parts.append((self._slots_among(rest), range(whole, whole + 1)))
        return [(slots, steps) for slots, steps in parts if slots and steps]

    @functools.cached_property
    def _own_rows(self) -> int:
        return sum(len(slots) * len(steps) for slots, steps in self._parts)

    @property
    def steps_left(self) -> int:
        return -((self._yielded - self._own_rows) // self._settings.rows_per_step)

    def passes(self) -> list[float]:
        data, draws = self._data, self._draws()
        rows = (each.drawn_before + n for each, n in zip(self._tracks(), draws, strict=True))
        return [n / source.total_rows for n, source in zip(rows, data.sources, strict=True)]

    def _draws(self) -> list[int]:
        return [each.draws(*divmod(self._round_rows, self._size)) for each in self._tracks()]

    def state_dict(self) -> dict[str, Any]:
        data, origin = self._data, self._origin
        step = origin.step + -(-self._yielded // len(self._slots)) * self._reader.workers
        # An earlier stream may have taken one more step, with another remainder.
        done = origin.step - self._reader.workers + 1
        rows = self._round_rows if done <= -(-self._round_rows // self._size) else done * self._size
        return to_plain(
            MixedState(
                STATE_VERSION,
                data.fingerprint,
                data.total_rows,
                data.seed,
                data.shuffle,
                data.layout,
                grouped(self._settings, self._group),
                self._reader,
                origin.epoch,
                origin.rounds,
                step,
                rows,
                # Other ranks may have rows in a last step in which this one has none.
                finished=self._has_ended or step * self._size >= rows,
            )
        )

    def check_origin(self) -> None:
        """Raise for a loaded step that no stream of this data could have come to."""
        if self._origin.step - self._reader.workers > -(-self._rows_left // self._size):
            raise FormatError(
                f"the stream's state is damaged: there is no step {self._origin.step}"
            )

    def steps(self) -> Iterator[Any]:
        if not self._origin.rounds:
            self._settings.require_a_step(self._rows_left)
        for source in self._data.sources:
            source.check_empty(self._reader, self._settings.world_size)
        # With no steps left, a loop that takes `len(stream)` steps would never ask for one.
        self.has_begun = not self.steps_left
        return self._yield_steps()

    def _yield_steps(self) -> Generator[Any, None, None]:
        self.require_current()
        self.has_begun = True
        size, is_batched = self._settings.rows_per_step, self._settings.batch_size is not None
        source = self._data.sources[0]
        read = iterate_with_scopes(source.scopes, self._read) if self._own_rows else iter(())
        chunks = prefetch(read, min_rows=2 * size)
        try:
            rows = itertools.chain.from_iterable(chunks)
            steps = iter(lambda: list(itertools.islice(rows, size)), []) if is_batched else rows
            for step in itertools.islice(steps, self.steps_left):
                self._yielded += size
                yield step
                if self.is_stale and self._yielded < self._own_rows:
                    self.require_current()
            self._has_ended = True
        finally:
            chunks.close()

    def _read(self) -> Iterator[list[Any]]:
        """Run in the reading thread, and yield the reader's rows in chunks."""
        row_bytes = max(source.row_bytes for source in self._data.sources)
        most = max(1, min(_CHUNK_BYTES // max(1, row_bytes), _MAX_CHUNK_ROWS))
        for slots, steps in self._parts:
            total = len(slots) * len(steps)
            reader = TrackReader(self._tracks(), slots, steps, self._draws())
            with contextlib.closing(reader):
                take = reader.rows()
                for done in range(0, total, most):
                    yield take(min(most, total - done))
