"""Chooses how many tracks a dataset is cut into, and how large its windows are.

More tracks mix better, and let more readers each have their own. But each takes memory, and one
that begins between two of a shard's starts must pass over the rows before it.
"""

from collections import defaultdict
from typing import NamedTuple

from shardflow.stream._shards import StreamShards

_KIB, _MIB = 1 << 10, 1 << 20
# The memory of all the cursors and of all the windows, if one process reads everything. The windows
# may have twice theirs if the cursors leave that much.
_CURSOR_BUDGET, _WINDOW_BUDGET = 704 * _MIB, 128 * _MIB
# With fewer tracks than the usual readers, every worker of a rank may hold all the windows.
_SHARED_WINDOW_BUDGET = 48 * _MIB
_MAX_TRACKS, _MAX_LANES = 2048, 256
# Before anything else, a global batch is to draw on this many shards.
_MIXED_SHARDS = 64
# The next aim is that this many ranks, with this many workers each, share no track.
_USUAL_RANKS, _USUAL_WORKERS = 8, 4
_USUAL_READERS = _USUAL_RANKS * _USUAL_WORKERS
# Beyond those aims, a track has at least this many starts and, unless the shards are many, this
# many bytes. More tracks are slower to read, as they leave the CPU's cache between their turns.
_STARTS_PER_TRACK, _BYTES_PER_TRACK = 4, 16 * _MIB
# Both tracks read a window that lies across their border, so a track has at least this many.
_WINDOWS_PER_TRACK = 8
# Up to the first size, every reader holds a whole dataset. From the second, reading it more than
# once matters more than the mix of a single batch.
_TINY_BYTES, _LARGE_BYTES = _MIB, 256 * _MIB
_BYTES_PER_FILE = 4 * _KIB
# The formats that may have lists of numbers, which are this much larger as Python's objects.
_NUMERIC_KINDS, _EXPANSION = ("apache", "npy", "tfrecord", "vortex"), 10
_BYTES_PER_VALUE = 100


class Capacity(NamedTuple):
    """What a dataset allows, whatever the global batch is."""

    shards: int
    # The rows at which reading can begin, in all its shards.
    starts: int
    decoded_bytes: int
    # The tracks that fit in memory.
    tracks: int
    window_bytes: int

    @property
    def is_tiny(self) -> bool:
        return self.decoded_bytes + _BYTES_PER_FILE * self.shards <= _TINY_BYTES

    @property
    def most_tracks(self) -> int:
        return min(self.tracks, self.starts)

    @property
    def cheap_tracks(self) -> int:
        worthwhile = max(self.decoded_bytes // _BYTES_PER_TRACK, _USUAL_WORKERS * self.shards)
        return min(self.tracks, self.starts // _STARTS_PER_TRACK, worthwhile)


def capacity_of(shards: StreamShards, share: float) -> Capacity:
    """Estimate it from two shards of each kind. `share` is the dataset's part of the memory."""
    by_kind = defaultdict(list)
    for shard, (kind, size, rows) in enumerate(
        zip(shards.kinds(), shards.sizes, shards.rows, strict=True)
    ):
        if rows:
            by_kind[kind].append((size, shard))
    count = starts = decoded = cursors = in_memory = 0
    for (media_type, _), members in sorted(by_kind.items()):
        members.sort()
        sample = {members[len(members) // 2], members[-1]}
        layouts = [shards.access(shard).layout for _, shard in sorted(sample)]
        size, sampled = sum(size for size, _ in members), max(1, sum(size for size, _ in sample))
        own_bytes = sum(layout.decoded_bytes for layout in layouts) * size // sampled
        rows = sum(shards.rows[shard] for _, shard in members)
        count += len(members)
        starts += len(members) + sum(len(layout.starts) - 1 for layout in layouts) * size // sampled
        decoded += own_bytes
        cursors += rows * max(layout.cursor_bytes for layout in layouts)
        types = shards.column_types(members[-1][1])
        is_flat = types and not any("<" in name for name in types)
        expands = any(word in media_type for word in _NUMERIC_KINDS) and not (
            is_flat or shards.seq_len
        )
        in_memory += own_bytes * (_EXPANSION if expands else 1)
        in_memory += _BYTES_PER_VALUE * rows * max(1, len(types))

    fitting = int(_CURSOR_BUDGET * share) * shards.total_rows // max(1, cursors)
    capacity = Capacity(count, starts, decoded, max(1, min(int(_MAX_TRACKS * share), fitting)), 0)
    if capacity.is_tiny:
        # In a mixture it has a few lanes, so that its rows reach several ranks.
        lanes = 1 if share == 1 else _USUAL_RANKS
        return capacity._replace(tracks=lanes, starts=lanes)
    aim = min(capacity.most_tracks, _MIXED_SHARDS * _USUAL_WORKERS)
    tracks = max(capacity.cheap_tracks, aim)
    # With so few tracks, only the windows mix, and the ranks share tracks anyway.
    windows = 1 if tracks < _USUAL_RANKS else _WINDOWS_PER_TRACK
    spare = min(_WINDOW_BUDGET, _CURSOR_BUDGET * max(0, fitting - tracks) // max(1, fitting))
    budget = _WINDOW_BUDGET + spare if tracks >= _USUAL_READERS else _SHARED_WINDOW_BUDGET
    all_windows = min(int(budget * share) * decoded // in_memory, decoded // windows)
    return capacity._replace(window_bytes=max(1, all_windows // tracks))


def lanes_and_phases(capacity: Capacity, slots: int) -> tuple[int, int]:
    """Return the shape for a dataset that fills this many slots of a global batch."""
    most, cheap = max(1, capacity.most_tracks), capacity.cheap_tracks
    # A shard may be sorted too, so a few large ones count as many if they can be cut cheaply.
    parts = max(capacity.shards, capacity.starts // (_STARTS_PER_TRACK * _USUAL_WORKERS))
    mixed = min(max(_USUAL_RANKS, parts), _MIXED_SHARDS)
    lanes = wanted = min(slots, mixed)
    is_large = capacity.decoded_bytes >= _LARGE_BYTES
    can_divide = most >= _USUAL_READERS and (is_large or capacity.starts >= _USUAL_WORKERS * wanted)
    # Workers that share a track each hold a copy of it, which must fit in their rank's memory.
    is_tight = capacity.tracks < _USUAL_WORKERS * min(most, wanted) and not capacity.is_tiny
    must_divide = is_tight and (is_large or capacity.shards < _USUAL_READERS)
    if can_divide or must_divide:
        lanes = min(lanes, max(1, most // _USUAL_WORKERS))
    if _USUAL_RANKS < (lanes := min(lanes, most)) < slots:
        lanes -= lanes % _USUAL_RANKS
    phases = _divisible(min(most // lanes, max(_USUAL_WORKERS, mixed // lanes)))
    while lanes < min(slots, _MAX_LANES) and 2 * lanes * phases <= cheap:
        lanes = min(slots, 2 * lanes)
    return lanes, max(phases, _divisible(cheap // lanes))


def _divisible(count: int) -> int:
    """Round down a little, to a number that the usual numbers of workers divide."""
    rounded = (count - count % unit for unit in (240, 48, 24, 16, 8, 4))
    return next((n for n in rounded if 0 < count * 0.8 <= n), 1 << max(0, count.bit_length() - 1))
