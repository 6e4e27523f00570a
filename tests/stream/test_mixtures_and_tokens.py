"""A mixture keeps its proportions in every batch, and tokens come in rows of one length."""

import functools
import gzip
import io
import itertools
import math
from collections import Counter
from fractions import Fraction

import layouts
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import global_batches, in_turn, indexed, ranks, workers_of
from support import write

import shardflow
from shardflow import Mixture, RowStream, TokenStream
from shardflow.errors import FormatError, InputError

# Source n has the ids from n * 10,000 on.
SIZES = [(900, 500), (7,), (40, 0, 25)]
weights = st.lists(st.sampled_from([1, 2, 7, 0.3, 0.05]), min_size=3, max_size=3)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for number, sizes in enumerate(SIZES):
        manifest = indexed(
            folder / f"{number}", sizes, first=number * 10_000, padding=1000, seek=True
        )
        shardflow.save_manifest(manifest, folder / f"{number}.json")
    return [str(folder / f"{number}.json") for number in range(3)]


def mixture(sources, weights, **options):
    return Mixture(dict(zip(sources, weights, strict=True)), **options)


def assert_no_row_repeats_early(seen):
    for number, sizes in enumerate(SIZES):
        own, rows = [row for row in seen if row // 10_000 == number], sum(sizes)
        passes = [own[at : at + rows] for at in range(0, len(own), rows)]
        assert all(len(set(each)) == len(each) for each in passes)


@settings(max_examples=settings().max_examples // 2)
@given(weights, st.sampled_from([1, 2, 12, 60]), st.data())
def test_every_batch_is_in_proportion_on_any_ranks(sources, weights, size, data):
    mixed = mixture(sources, weights, rows=600)
    batches = global_batches(ranks(mixed, 1, batch_size=size))
    shares = [Fraction(str(weight)) / sum(map(Fraction, map(str, weights))) for weight in weights]
    for batch, (number, share) in itertools.product(batches, enumerate(shares)):
        count = sum(row // 10_000 == number for row in batch)
        assert math.floor(share * size) <= count <= math.ceil(share * size)
    totals = Counter(row // 10_000 for batch in batches for row in batch)
    assert all(abs(totals[number] - 600 * share) < 4 for number, share in enumerate(shares))
    assert_no_row_repeats_early([*itertools.chain(*batches)])

    world_size = data.draw(st.sampled_from([n for n in (1, 2, 3) if size % n == 0]))
    workers = data.draw(st.integers(1, 3))
    streams = ranks(mixed, world_size, batch_size=size // world_size)
    assert global_batches([in_turn(workers_of(s, workers)) for s in streams]) == batches


@settings(max_examples=settings().max_examples // 2)
@given(
    weights,
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(0, 20)), max_size=3),
)
def test_a_mixture_resumes_with_any_batch(sources, weights, history):
    seen, state = [], None
    for world_size, batch_size, steps in [*history, (1, 1, None)]:
        streams = ranks(
            mixture(sources, weights, rows=400), world_size, state, batch_size=batch_size
        )
        seen += itertools.chain(*global_batches(streams, steps))
        state = streams[-1].state_dict()
    assert len(seen) == 400
    assert_no_row_repeats_early(seen)


@pytest.mark.parametrize("remainder", ["drop", "keep"])
def test_an_epoch_reads_the_longest_source_once_and_says_how_often_the_rest(sources, remainder):
    (stream,) = ranks(mixture(sources, [0.7, 0.1, 0.2]), 1, batch_size=16, remainder=remainder)
    seen = [*itertools.chain(*global_batches([stream]))]
    counts = Counter(row // 10_000 for row in seen)
    assert 1400 - 12 * (remainder == "drop") <= counts[0] <= 1400
    assert stream.repeats == {sources[n]: counts[n] / sum(SIZES[n]) for n in range(3)}
    assert round(stream.repeats[sources[1]]) in (28, 29)
    small = [row for row in seen if row // 10_000 == 1]
    assert len({tuple(small[at : at + 7]) for at in range(0, 70, 7)}) > 5


def test_mistaken_mixtures_are_refused(sources, tmp_path):
    shardflow.save_manifest(indexed(tmp_path / "d", [0]), tmp_path / "empty.json")
    state = RowStream(mixture(sources, [1, 1, 1]), seed=0).state_dict()
    for make, kind, words in [
        (lambda: Mixture({}), InputError, "needs from 1"),
        (lambda: Mixture(sources), TypeError, "give each manifest a weight"),
        (lambda: mixture(sources, [1, -1, 1]), InputError, "not negative"),
        (lambda: mixture(sources, [1, math.nan, 1]), InputError, "finite"),
        (lambda: mixture(sources, [1, "2", 1]), TypeError, "must be a number"),
        (lambda: RowStream(Mixture({tmp_path / "empty.json": 1}), seed=0), InputError, "no rows"),
        (
            lambda: RowStream(mixture(sources, [1, 1, 1]), seed=0, shuffle="shards"),
            InputError,
            "one manifest",
        ),
        (
            lambda: ranks(mixture(sources, [1, 2, 1]), 1, state, seed=0),
            InputError,
            "another dataset or mixture",
        ),
    ]:
        with pytest.raises(kind, match=words):
            make()
    loaded = Mixture([(shardflow.load_manifest(sources[1]), np.float32(0.5)), ("absent.json", 0)])
    assert RowStream(loaded, seed=0).repeats == {0: 1}


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """Return a manifest of five kinds of file, whose tokens count up, and each file's first."""

    @functools.cache
    def make(count, seek):
        folder, parts = (
            tmp_path_factory.mktemp("tokens"),
            np.arange(5 * count, dtype="<i4").reshape(5, -1),
        )
        write(folder / "a.bin", parts[0].tobytes())
        write(folder / "a.idx", layouts.megatron_index([count - 7, 7], "int32"))
        write(folder / "b.tok", parts[1].tobytes())
        write(folder / "c.npy", npy(parts[2].reshape(-1, 10).astype(">i4")))
        write(folder / "d.npy.gz", gzip.compress(npy(parts[3])))
        write(folder / "e.ds", parts[4].tobytes())
        return shardflow.build_manifest([folder], tokens="int32", seek=seek)

    return make


@pytest.mark.parametrize("seek", [True, False])
@pytest.mark.parametrize("count", [1000, 300_000])
def test_every_sequence_comes_once_and_resumes(tokens, count, seek):
    options = {"kind": TokenStream, "seq_len": 64, "remainder": "keep"}
    (whole,) = ranks(tokens(count, seek), 1, batch_size=6, **options)
    rows = np.concatenate(list(whole))
    assert rows.dtype == np.int32
    assert np.array_equal(rows, rows[:, :1] + np.arange(64))
    starts = [first + n * 64 for first in range(0, 5 * count, count) for n in range(count // 64)]
    assert sorted(rows[:, 0]) == starts != rows[:, 0].tolist()
    assert whole.dropped_tokens == 5 * (count % 64)

    streams = ranks(tokens(count, seek), 2, batch_size=3, **options)
    seen = [
        np.concatenate(step)
        for step in zip(*(itertools.islice(s, 4) for s in streams), strict=True)
    ]
    (rest,) = ranks(tokens(count, seek), 1, streams[1].state_dict(), batch_size=6, **options)
    assert np.array_equal(np.concatenate([*seen, *rest]), rows)
    (plain,) = ranks(tokens(count, seek), 1, shuffle=False, **options)
    assert [row[0] for row in plain] == starts
    assert next(iter(plain)).flags.writeable


def test_tokens_mix_and_mistakes_are_refused(tokens, sources, tmp_path):
    mixed = Mixture([(tokens(1000, True), 1), (tokens(300_000, True), 3)], rows=400)
    assert {b.shape for b in TokenStream(mixed, seq_len=8, seed=0, batch_size=4)} == {(4, 8)}
    state = TokenStream(tokens(1000, True), seq_len=8, seed=0).state_dict()
    with pytest.raises(InputError, match="seq_len"):
        TokenStream(tokens(1000, True), seq_len=9, seed=0).load_state_dict(state)
    with pytest.raises(InputError, match="no token count for 2 shards"):
        TokenStream(sources[0], seq_len=8, seed=0)
    with pytest.raises(InputError, match="no file has 1,001 tokens"):
        TokenStream(tokens(1000, True), seq_len=1001, seed=0)
    path = write(tmp_path / "a.bin", bytes(range(256)) * 9000)
    manifest = shardflow.build_manifest([tmp_path], tokens="uint16", seek=True)
    write(path, bytes(range(256)) * 8999 + bytes(256))
    with pytest.raises(FormatError, match="not what they were"):
        list(TokenStream(manifest, seq_len=128, seed=0))


@settings(max_examples=settings().max_examples // 3)
@given(
    st.booleans(),
    st.sampled_from(["keep", "pad"]),
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 64), st.integers(0, 4)), max_size=2),
    st.none() | st.integers(1, 200),
)
def test_sources_that_end_together_are_all_read(sources, shuffle, remainder, history, last_size):
    by_size = mixture(sources, list(map(sum, SIZES)))
    seen, state = [], None
    for world_size, batch_size, steps in [*history, (1, last_size, None)]:
        options = {"batch_size": batch_size, "remainder": remainder, "shuffle": shuffle}
        streams = ranks(by_size, world_size, state, **options)
        for step in (step for each in streams for step in itertools.islice(each, steps)):
            seen += [row["id"] for row in (step if batch_size else [step])]
        state = streams[-1].state_dict()
    assert len(set(seen)) == sum(map(sum, SIZES))
    assert min(streams[0].repeats.values()) >= 1
