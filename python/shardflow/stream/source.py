"""What the streams and `RowDataset` share: the data with its options, and the saved states."""

import contextlib
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import msgspec
import numpy as np

from shardflow._arguments import (
    column_names,
    require_choice,
    require_count,
    require_function_or_none,
)
from shardflow._storage.options import StorageOptions, scope_options
from shardflow._storage.paths import StrPath
from shardflow._storage.urls import redact_url
from shardflow.errors import FormatError, InputError, ShardflowError
from shardflow.models import ShardManifest
from shardflow.stream._by_shards import state as by_shards
from shardflow.stream._by_shards.iteration import ShardOrder
from shardflow.stream._columns import require_columns
from shardflow.stream._mixed import state as mixed
from shardflow.stream._mixed.iteration import MixedData, MixedIteration, grouped
from shardflow.stream._shards import ShardOptions, StreamShards, open_cache
from shardflow.stream.iteration import (
    MAX_COUNT,
    MAX_RANKS,
    Iteration,
    ReaderId,
    Remainder,
    RoundSettings,
)
from shardflow.stream.mixture import Mixture

Data = ShardManifest | StrPath | Mixture
Shuffle = bool | Literal["shards"]
State = by_shards.StreamState | mixed.MixedState

_STATE_TYPES: dict[str, type[State]] = {
    by_shards.STATE_VERSION: by_shards.StreamState,
    mixed.STATE_VERSION: mixed.MixedState,
}
# Each slot of a global batch takes some memory.
_MAX_BATCH_SIZE = 1 << 24


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """The keywords that are the same on every rank, unchecked. `RowStream` describes them."""

    seed: int
    batch_size: int | None
    remainder: Remainder
    shuffle: Shuffle
    transform: Callable[[Any], Any] | None
    base_dir: StrPath | None
    storage_options: StorageOptions | None
    cache_dir: StrPath | None
    cache_limit: int | str | None
    columns: Iterable[str] | None = None
    shuffle_buffer: int = 0
    seq_len: int | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "StreamOptions":
        """Take those of a constructor's arguments that are options."""
        return cls(
            **{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        )


class RowSource:
    """A manifest or a mixture with its checked options, which makes an iteration for any reader."""

    def __init__(self, data: Data, options: StreamOptions) -> None:
        mixture = data if isinstance(data, Mixture) else None
        _check(options, mixture)
        self.seed = operator.index(options.seed)
        self._batch_size = options.batch_size and int(options.batch_size)
        given = data.sources if isinstance(data, Mixture) else [data]
        shard_options = ShardOptions(
            base_dir=options.base_dir,
            scopes=scope_options(options.storage_options, *given, options.base_dir),
            columns=None if options.columns is None else column_names(options.columns),
            cache=open_cache(options.cache_dir, options.cache_limit),
            seq_len=options.seq_len and int(options.seq_len),
        )
        self.sources = [StreamShards(each, shard_options) for each in given]
        if shard_options.columns:
            require_columns(shard_options.columns, self.sources)
        # What `repeats` calls each source: its path as it was given, or else its number.
        self.names = [
            n if isinstance(each, ShardManifest) else each for n, each in enumerate(given)
        ]
        for name, source in zip(self.names, self.sources if mixture else (), strict=False):
            if not source.total_rows:
                shown = name if isinstance(name, int) else redact_url(os.fspath(name))
                raise InputError(f"the mixture's source {shown} has no rows")
        self._mixed = MixedData(self.sources, mixture, self.seed, options.shuffle is not False)
        self._by_shards = ShardOrder(self.sources[0], self.seed)
        self._shuffle, self._transform = options.shuffle, options.transform
        self._remainder, self._buffer = options.remainder, int(options.shuffle_buffer)

    def prepare(self) -> None:
        """Do now what each worker of a loader would repeat. A failure waits for a read."""
        if self._shuffle is True:
            with contextlib.suppress(ShardflowError, OSError):
                _ = self._mixed.capacities, self._mixed.layout

    def settings_for(self, rank: int, world_size: int) -> RoundSettings:
        """Check a rank and a world size, and return the settings of a round on that many ranks."""
        world_size = require_count("world_size", world_size, most=MAX_RANKS)
        require_count("rank", rank, 0, world_size - 1)
        return RoundSettings(world_size, self._batch_size, self._remainder, self._buffer)

    def steps(self, iteration: Iteration) -> Iterator[Any]:
        """Return what the consumer gets. The transform runs here, in the consumer's thread."""
        steps, transform = iteration.steps(), self._transform
        if transform and not self._batch_size:
            return (transform(row) for row in steps)
        if transform:
            return ([transform(row) for row in batch] for batch in steps)
        if self.sources[0].seq_len and self._batch_size:
            return (np.array(batch) for batch in steps)
        return steps

    def start(
        self, epoch: int, settings: RoundSettings, reader: ReaderId, step_multiple: int = 1
    ) -> Iteration:
        """A loader that makes batches takes `step_multiple` steps at a time from a worker."""
        if self._shuffle == "shards":
            point = by_shards.ResumePoint.start(epoch, reader)
            return self._by_shards.read_from(point, settings, reader, step_multiple)
        first = mixed.Point(epoch, (), reader.worker)
        return MixedIteration(self._mixed, settings, reader, first, step_multiple)

    @property
    def is_by_shards(self) -> bool:
        return self._shuffle == "shards"

    def state_after(
        self, epoch: int, steps: int, settings: RoundSettings, group: int
    ) -> dict[str, Any]:
        """Return the state that a rank would save after these steps in the mixed order."""
        point = mixed.Point(epoch, (), steps)
        return MixedIteration(self._mixed, settings, ReaderId(0), point, group).state_dict()

    def resume(
        self, states: list[State], settings: RoundSettings, reader: ReaderId, group: int = 1
    ) -> Iteration:
        """Go on from all that some ranks saved. An epoch keeps the order that it began in."""
        if older := [state for state in states if isinstance(state, by_shards.StreamState)]:
            point = by_shards.find_resume_point(older, settings, reader)
            return self._by_shards.read_from(point, settings, reader)
        newer = [state for state in states if isinstance(state, mixed.MixedState)]
        found = mixed.find_point(newer, grouped(settings, group), reader.rank)
        return self._mixed_from(
            found._replace(step=found.step + reader.worker), settings, reader, group
        )

    def resume_worker(
        self,
        state: State,
        settings: RoundSettings,
        reader: ReaderId,
        group: int,
        all_steps: Callable[[int], list[int]],
        epoch: int | None,
    ) -> Iteration | None:
        """Go on from this worker's state alone, or return None if that is not enough.

        `all_steps` is given this worker's next step, and returns that of each worker.
        With an `epoch`, the state is passed over, and that epoch is begun.
        """
        if isinstance(state, by_shards.StreamState) or state.reader[1:] != reader[1:]:
            if epoch is not None:
                return self.start(epoch, settings, reader, group)
            if isinstance(state, mixed.MixedState) or (state.settings, state.reader) != (
                settings,
                reader,
            ):
                return None
            return self._by_shards.read_from(state.point, settings, reader)
        point, own = mixed.Point(state.epoch, state.rounds, state.step), grouped(settings, group)
        if epoch is not None or state.settings.global_batch != own.global_batch:
            steps = all_steps(state.step)
            done = [mixed.rank_steps(steps, state.end)]
            point = mixed.point_after(done, state, own) if epoch is None else mixed.Point(epoch)
            # The loader asks the workers in the order that it would have, so they keep their turns.
            point = point._replace(step=(reader.worker - steps.index(min(steps))) % reader.workers)
        return self._mixed_from(point, settings, reader, group)

    def _mixed_from(
        self, point: mixed.Point, settings: RoundSettings, reader: ReaderId, group: int
    ) -> Iteration:
        iteration = MixedIteration(self._mixed, settings, reader, point, group)
        iteration.check_origin()
        return iteration

    def check_states(self, given: object) -> list[State]:
        """Parse one state or a list of them, and refuse any of another dataset, seed or order."""
        is_list = isinstance(given, Sequence) and not isinstance(given, str | bytes)
        states = list(map(_parse_state, given if is_list else [given]))  # type: ignore[call-overload]
        if not states:
            raise InputError("the list of states is empty")
        if len({(s.state_version, s.settings, s.epoch, s.rounds) for s in states}) > 1:
            raise InputError(
                "these states are of different epochs or runs; save them at the same step"
            )
        for state in states:
            self._check_state(state)
        return states

    def _check_state(self, state: State) -> None:
        data = self._mixed
        if state.fingerprint != data.fingerprint:
            kind = "dataset or mixture" if data.is_mixture else "dataset"
            raise InputError(
                f"the state is of another {kind}: {state.total_rows:,} rows with the fingerprint "
                f"{state.fingerprint!r:.66}, not {data.total_rows:,} with {data.fingerprint!r}"
            )
        if state.total_rows != data.total_rows:
            raise InputError(
                f"the state is of the same files, but counted as {state.total_rows:,} rows, not "
                f"{data.total_rows:,}; finish the epoch with the manifest, the release and any "
                "seq_len that began it, or begin it again"
            )
        if state.seed != self.seed:
            raise InputError(f"the state was saved with the seed {state.seed}, not {self.seed}")
        saved = state.shuffle if isinstance(state, mixed.MixedState) else "shards"
        is_older_order = saved == "shards" and self._shuffle and not self.sources[0].seq_len
        if saved != self._shuffle and not is_older_order:
            raise InputError(f"the state was saved with shuffle={saved!r}, not {self._shuffle!r}")
        if (
            isinstance(state, mixed.MixedState)
            and state.layout != data.layout
            and not state.finished
        ):
            raise InputError(
                "the state was saved with other seek points, or none, and the order depends on "
                "them; finish the epoch with the manifest that began it, or begin it again"
            )


def _parse_state(given: object) -> State:
    if not isinstance(given, Mapping) or not isinstance(given.get("state_version"), str):
        raise FormatError(f"not a stream's state: {given!r:.80}")
    if not (kind := _STATE_TYPES.get(given["state_version"])):
        raise FormatError(f"the state is {given['state_version']!r:.40}; upgrade shardflow")
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise FormatError(f"the stream's state is damaged: {error}") from None


def _check(options: StreamOptions, mixture: Mixture | None) -> None:
    require_choice("remainder", options.remainder, Remainder)
    if not hasattr(seed := options.seed, "__index__"):
        raise TypeError(f"seed must be a whole number, the same on every rank, not {seed!r}")
    if options.batch_size is not None:
        require_count("batch_size", options.batch_size, most=_MAX_BATCH_SIZE)
    require_count("shuffle_buffer", options.shuffle_buffer, 0, MAX_COUNT)
    require_function_or_none("transform", options.transform)
    if not (isinstance(options.shuffle, bool) or options.shuffle == "shards"):
        raise InputError(f'shuffle must be True, False or "shards", not {options.shuffle!r}')
    if options.shuffle == "shards" and (mixture or options.seq_len):
        raise InputError('shuffle="shards" is for the rows of one manifest; pass True or False')
    if options.shuffle is False and options.shuffle_buffer:
        raise InputError("shuffle_buffer cannot go with shuffle=False")
    if mixture and options.base_dir is not None and len(mixture.sources) > 1:
        raise InputError("base_dir is for one manifest; keep each of a mixture's beside its data")
