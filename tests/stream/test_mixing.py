"""The mixed order: the same on any ranks and workers, well mixed, and cheap to read."""

import functools
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pipelines import save
from streams import bytes_read, global_batches, ids, in_turn, indexed, ranks, workers_of
from support import DATA, write

import shardflow
from shardflow import RowStream
from shardflow.errors import FormatError, InputError
from shardflow.stream._mixed import order, shape

# The sizes of the shards, their format, and whether they have seek points.
datasets = st.tuples(
    st.sampled_from([(0,), (1,), (5, 0, 30), (13,) * 9, (260, 1, 70), (90, 150)]),
    st.sampled_from(["jsonl", "jsonl.gz", "parquet", "arrows"]),
    st.booleans(),
)
remainders = st.sampled_from(["drop", "pad", "keep"])
shapes = st.tuples(st.integers(1, 4), st.none() | st.integers(1, 9))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    def make(sizes, suffix="jsonl", seek=True, padding=1000, **more):
        return indexed(
            tmp_path_factory.mktemp("shards"), sizes, suffix, padding=padding, seek=seek, **more
        )

    return functools.cache(make)


@pytest.fixture(scope="class")
def _small_scale():
    """Give small data as many tracks, runs and windows as large data has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shape, "_TINY_BYTES", 50_000)
        patch.setattr(shape, "_BYTES_PER_TRACK", 1)
        patch.setattr(shape, "_WINDOWS_PER_TRACK", 2)
        patch.setattr(order, "_MIN_RUN_BYTES", 1)
        yield


@pytest.mark.usefixtures("_small_scale")
class TestProperties:
    @settings(max_examples=settings().max_examples // 2)
    @given(datasets, shapes, remainders, st.booleans())
    def test_an_epoch_has_every_row_once(self, dataset, data, shape, remainder, shuffle):
        (world_size, batch_size), total = shape, sum(data[0])
        size = world_size * (batch_size or 1)
        dropped = total % size if batch_size and remainder == "drop" else 0
        repeated = -total % size if remainder == "pad" else 0
        assume(not 0 < total == dropped)
        streams = ranks(
            dataset(*data), world_size, batch_size=batch_size, remainder=remainder, shuffle=shuffle
        )
        assert [len(stream) for stream in streams] == [len(list(stream)) for stream in streams]
        batches = global_batches(streams)
        seen = [*itertools.chain(*batches)]
        assert {len(batch) for batch in batches[:-1]} <= {size}
        assert len({len(stream) for stream in streams}) == 1 or len(seen) % size < world_size
        assert (len(set(seen)), len(seen)) == (total - dropped, total - dropped + repeated)
        assert {(s.dropped_rows, s.repeated_rows) for s in streams} == {(dropped, repeated)}
        assert shuffle or seen[:total] == list(range(total - dropped))

    @settings(max_examples=settings().max_examples // 2)
    @given(datasets, st.sampled_from([1, 2, 3, 4, 6, 12]), st.integers(1, 5), st.booleans())
    def test_global_batches_are_the_same_on_any_ranks_and_workers(
        self, dataset, data, world_size, workers, shuffle
    ):
        options = {"remainder": "keep", "shuffle": shuffle}
        expected = global_batches(ranks(dataset(*data), 1, batch_size=12, **options))
        streams = ranks(dataset(*data), world_size, batch_size=12 // world_size, **options)
        assert global_batches([in_turn(workers_of(s, workers)) for s in streams]) == expected

    @settings(max_examples=settings().max_examples // 2)
    @given(
        datasets,
        st.lists(st.tuples(st.sampled_from([1, 2, 3, 6]), st.integers(0, 9)), max_size=3),
        st.data(),
    )
    def test_any_ranks_state_resumes_all_in_the_same_order(self, dataset, data, stops, draw):
        def start(world_size, state=None):
            return ranks(
                dataset(*data), world_size, state, batch_size=6 // world_size, remainder="pad"
            )

        seen, state = [], None
        for world_size, steps in [*stops, (2, None)]:
            seen += global_batches(streams := start(world_size, state), steps)
            state = json.loads(json.dumps(draw.draw(st.sampled_from(streams)).state_dict()))
        assert seen == global_batches(start(1))
        assert state["finished"]

    @settings(max_examples=settings().max_examples // 2)
    @given(
        datasets, st.lists(shapes, min_size=2, max_size=5), st.booleans(), st.booleans(), st.data()
    )
    def test_any_history_gives_every_row_once(
        self, dataset, data, history, shuffle, is_uneven, draw
    ):
        seen, states = [], None
        for number, (world_size, batch_size) in enumerate(history, 1):
            streams = ranks(
                dataset(*data),
                world_size,
                states,
                batch_size=batch_size,
                remainder="keep",
                shuffle=shuffle,
            )
            steps = draw.draw(st.integers(0, 12))
            for stream in streams:
                steps = draw.draw(st.integers(0, 12)) if is_uneven else steps
                seen += ids(itertools.islice(stream, steps if number < len(history) else None))
            states = draw.draw(st.permutations([stream.state_dict() for stream in streams]))
        assert sorted(seen) == list(range(sum(data[0])))

    @settings(max_examples=settings().max_examples // 2)
    @given(datasets, st.lists(st.integers(0, 20), min_size=2, max_size=3))
    def test_workers_that_were_not_asked_in_turn_leave_no_row_twice(self, dataset, data, counts):
        source = dataset(*data)
        seen, states = [], []
        for stream in ranks(source, 2, remainder="keep"):
            for worker, count in enumerate(counts):
                reader = stream._reader._replace(worker=worker, workers=len(counts))
                iteration = stream._source.start(0, stream._settings, reader)
                seen += ids(itertools.islice(iteration.steps(), count))
                states.append(iteration.state_dict())
        (rest,) = ranks(source, 1, states, remainder="keep")
        assert sorted(seen + ids(rest)) == list(range(sum(data[0])))


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """Return 64 shards that each hold one class, and some rows to test on."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(64, 16))

    def sample(label, count):
        return (centres[label] + rng.normal(size=(count, 16))).round(3)

    @functools.cache
    def make(suffix, seek):
        folder = tmp_path_factory.mktemp("classes")
        for label in range(64):
            rows = [{"x": x, "label": label} for x in sample(label, 600).tolist()]
            save(folder / f"{label:02}.{suffix}", rows, group=600)
        return shardflow.build_manifest([folder], seek=seek)

    return make, np.concatenate([sample(n, 100) for n in range(64)]), np.arange(64).repeat(100)


def accuracy(batches, x_test, y_test):
    weights = np.zeros((16, 64))
    for batch in batches:
        x, y = np.array([row["x"] for row in batch]), [row["label"] for row in batch]
        odds = np.exp((logits := x @ weights) - logits.max(1, keepdims=True))
        weights -= 2 * x.T @ (odds / odds.sum(1, keepdims=True) - np.eye(64)[y]) / len(y)
    return np.mean((x_test @ weights).argmax(1) == y_test)


@pytest.mark.parametrize("batch_size", [256, None])
@pytest.mark.parametrize("seek", [True, False])
@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst", "parquet"])
def test_it_mixes_and_trains_as_a_true_shuffle_does(classes, suffix, seek, batch_size):
    make, *test = classes

    def batches(rows):
        return [rows[at : at + 256] for at in range(0, len(rows), 256)]

    def shards_in(batches):
        return [len({row["label"] for row in batch}) for batch in batches]

    steps = list(RowStream(make(suffix, seek), seed=0, batch_size=batch_size))
    mixed = steps if batch_size else batches(steps)
    rows = sorted(itertools.chain(*mixed), key=lambda row: row["label"])
    true = batches([rows[n] for n in np.random.default_rng(0).permutation(len(rows))])
    assert min(shards_in(mixed)) >= 0.9 * np.mean(shards_in(true))
    assert accuracy(mixed, *test) >= accuracy(true, *test) - 0.02 > accuracy(batches(rows), *test)


def test_one_sorted_file_mixes_as_many_shards_do(dataset):
    batches = global_batches(ranks(dataset((20_000,), padding=300), 1, batch_size=256))
    assert min(len({row * 64 // 20_000 for row in batch}) for batch in batches) >= 32


@pytest.mark.parametrize("sizes", [(20_000,), (5, 7, 8)])
def test_seed_and_epoch_decide_an_order_that_owes_nothing_to_the_files(dataset, sizes):
    def order_of(seed, epoch):
        (stream,) = ranks(dataset(sizes, padding=300), 1, seed=seed)
        stream.set_epoch(epoch)
        return tuple(ids(stream))

    orders = {order_of(seed, epoch) for seed in (0, -1) for epoch in (0, 1, 0)}
    assert len(orders) == 4
    for each in orders if len(sizes) == 1 else ():
        assert abs(np.corrcoef(each, range(len(each)))[0, 1]) < 0.1
        assert np.mean(np.abs(np.diff(each)) < 100) < 0.05


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_eight_ranks_of_four_workers_read_little_twice(dataset, suffix):
    manifest = dataset(tuple(range(2000, 2320, 20)), suffix, padding=1000, group=100)
    workers = [
        w
        for stream in ranks(manifest, 8, batch_size=32, remainder="keep")
        for w in workers_of(stream, 4)
    ]
    next(iter(RowStream(manifest, seed=0)))  # for the imports
    before = bytes_read()
    assert len({row for worker in workers for row in ids(worker)}) == manifest.total_rows
    assert bytes_read() - before <= 1.5 * manifest.total_size_bytes


def test_resuming_reads_only_what_is_left(dataset):
    manifest = dataset(tuple(range(1000, 1320, 20)), "jsonl", padding=2000)
    (first,) = ranks(manifest, 1, batch_size=64)
    seen = ids(itertools.islice(first, len(first) * 9 // 10))
    rest = ids(ranks(manifest, 1, first.state_dict(), batch_size=64)[0])
    before = bytes_read()
    assert ids(ranks(manifest, 1, first.state_dict(), batch_size=64)[0]) == rest
    assert bytes_read() - before <= 0.3 * manifest.total_size_bytes
    assert len({*seen, *rest}) == manifest.total_rows - first.dropped_rows
    assert len(json.dumps(first.state_dict())) < 600


def test_a_state_of_the_earlier_release_finishes_its_epoch_in_its_order(tmp_path):
    golden = json.loads((DATA / "stream-v1.json").read_text())
    manifest = indexed(tmp_path, golden["sizes"])
    streams = ranks(manifest, state=golden["states"], **golden["settings"])
    first = [ids(itertools.islice(stream, 1)) for stream in streams]
    streams = ranks(manifest, state=[s.state_dict() for s in streams], **golden["settings"])
    assert [a + ids(stream) for a, stream in zip(first, streams, strict=True)] == golden["rest"]
    fresh = ranks(manifest, **golden["settings"])
    for stream in streams + fresh:
        stream.set_epoch(9)
    assert global_batches(streams) == global_batches(fresh)


@pytest.mark.parametrize("world_size", [1, 3])
def test_by_shards_a_remainder_can_be_kept(dataset, world_size):
    streams = ranks(
        dataset((5, 0, 30)), world_size, batch_size=4, remainder="keep", shuffle="shards"
    )
    assert [len(stream) for stream in streams] == [len(list(stream)) for stream in streams]
    seen = [row for stream in streams for row in ids(itertools.islice(stream, 2))]
    streams = ranks(
        dataset((5, 0, 30)),
        2,
        [s.state_dict() for s in streams],
        batch_size=3,
        remainder="keep",
        shuffle="shards",
    )
    assert sorted(seen + [row for stream in streams for row in ids(stream)]) == list(range(35))


def test_wrong_states_are_refused(dataset):
    streams = ranks(dataset((260, 1, 70)), 3, batch_size=2)
    global_batches(streams, 3)
    state = streams[0].state_dict()
    ahead = streams[1].state_dict() | {"step": 4}
    for stream, given_, kind, words in [
        (ranks(dataset((90, 150)), 1)[0], state, InputError, "another dataset"),
        (ranks(dataset((260, 1, 70), seek=False), 1)[0], state, InputError, "other seek points"),
        (ranks(dataset((260, 1, 70)), 1, seed=8)[0], state, InputError, "seed 7, not 8"),
        (ranks(dataset((260, 1, 70)), 1, shuffle=False)[0], state, InputError, "shuffle=True"),
        (ranks(dataset((260, 1, 70)), 1, shuffle="shards")[0], state, InputError, "shuffle=True"),
        (streams[0], [state, ahead], InputError, "different steps"),
        (streams[0], state | {"step": 999, "rows": 9999}, FormatError, "damaged"),
        (streams[0], state | {"step": -1}, FormatError, "damaged"),
    ]:
        before = stream.state_dict()
        with pytest.raises(kind, match=words):
            stream.load_state_dict(given_)
        assert stream.state_dict() == before


@pytest.mark.parametrize("shuffle", [True, False, "shards"])
def test_a_transform_sees_each_row_with_its_columns(dataset, shuffle):
    options = {
        "seed": 0,
        "shuffle": shuffle,
        "columns": ["id"],
        "transform": lambda row: (*row.values(),),
    }
    assert Counter(RowStream(dataset((13,) * 9), **options)) == Counter((n,) for n in range(117))
    assert {len(batch) for batch in RowStream(dataset((13,) * 9), batch_size=9, **options)} == {9}


@pytest.mark.parametrize("seek", [True, False])
def test_a_bad_record_is_named(tmp_path, seek):
    write(tmp_path / "a.jsonl", b"[1]\n" * 300_000 + b"{oops}\n[2]\n")
    with pytest.raises(FormatError, match=r"a\.jsonl: the record b'{oops}': not valid JSON"):
        list(RowStream(shardflow.build_manifest([tmp_path], seek=seek), seed=0))
