"""The operations that move items between shards, in memory and on disk."""

import dataclasses
import datetime as dt
import enum
import math
import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import execute, one_shard, results, save, shards_of

from shardflow.dataset import Context, Dataset, col
from shardflow.dataset._shuffle import keyed, spill
from shardflow.errors import InputError, ShardError

pairs = st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), max_size=25), max_size=4)
counts = st.integers(1, 5)


@pytest.fixture(params=["in memory", "on disk"])
def memory(request, monkeypatch):
    """Shrink the memory limits, so that a few items take the path that gigabytes would."""
    if request.param == "on disk":
        monkeypatch.setattr(spill, "BUFFER_BYTES", 1500)
        monkeypatch.setattr(spill, "FRAME_BYTES", 500)
        monkeypatch.setattr(keyed, "_MAX_SEEN_KEYS", 2)


def numbered(shards):
    """The dataset, and all its items, each with its place last."""
    places = iter(range(10**6))
    shards = [[(*item, next(places)) for item in shard] for shard in shards]
    return Dataset.from_list(shards).flat_map(iter), [item for shard in shards for item in shard]


def first(item):
    return item[0]


@given(pairs, counts)
def test_reshard_is_even_and_keeps_the_order(memory, shards, count):
    dataset, items = numbered(shards)
    made = shards_of(dataset.reshard(None).reshard(count))
    assert [item for shard in made for item in shard] == items
    assert len(made) == count
    assert max(map(len, made)) - min(map(len, made)) <= 1


def test_one_shard_of_a_thousand_rows_becomes_four(tmp_path):
    rows = [{"id": n} for n in range(1000)]
    parquet = Dataset.from_list([save(tmp_path / "a.parquet", rows, group=300)]).load_file()
    for dataset in (one_shard(rows), parquet):
        assert shards_of(dataset.reshard(4)) == [rows[n : n + 250] for n in range(0, 1000, 250)]


@given(pairs, counts, st.booleans())
def test_group_by(memory, shards, count, is_sorted):
    dataset, items = numbered(shards)
    sort_by = (lambda item: item[1]) if is_sorted else None
    expected = defaultdict(list)
    for item in sorted(items, key=sort_by) if is_sorted else items:
        expected[item[0]].append(item)
    grouped = dataset.group_by(
        first, reducer=lambda k, group: (k, list(group)), sort_by=sort_by, num_output_shards=count
    )
    made = shards_of(grouped)
    assert all(shard == sorted(shard) for shard in made)
    assert sorted(group for shard in made for group in shard) == sorted(expected.items())


@given(pairs)
def test_a_combiner_changes_no_result(memory, shards):
    dataset, items = numbered(shards)

    def add(key, group):
        yield key, sum(item[1] for item in group)

    totals = Counter()
    for key, value, _ in items:
        totals[key] += value
    assert sorted(results(dataset.group_by(first, reducer=add, combiner=add))) == sorted(
        totals.items()
    )


@given(pairs, counts)
def test_deduplicate_keeps_the_first_and_the_order(memory, shards, count):
    dataset, items = numbered(shards)
    firsts = {item[0]: item for item in reversed(items)}
    made = shards_of(dataset.deduplicate(first, count))
    assert all(shard == sorted(shard, key=lambda item: item[-1]) for shard in made)
    assert sorted(item for shard in made for item in shard) == sorted(firsts.values())


class Colour(enum.Enum):
    RED = 1


def test_keys_are_equal_as_in_python():
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.timezone.utc)
    classes = [
        [1, 1.0, True, Decimal(1), np.int8(1), np.True_],
        [0.5, Fraction(1, 2), Decimal("0.50"), np.float32(0.5)],
        [0, -0.0],
        [2**53 + 1],
        [2.0**53],
        [0.1],
        [Decimal("0.1")],
        [math.nan, float("nan")],
        [None],
        ["1", np.str_("1")],
        ["(1, 1)"],
        [b"1"],
        ["x" * 100],
        ["x" * 101],
        [(1, "a"), (1.0, "a")],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}],
        [frozenset("abc"), set("cba")],
        [noon, noon.astimezone(dt.timezone(dt.timedelta(hours=3)))],
        [noon.timetz(), dt.time(15, tzinfo=dt.timezone(dt.timedelta(hours=3)))],
        [noon.time()],
        [noon.replace(tzinfo=None)],
        [Colour.RED],
    ]
    dataset = Dataset.from_list([(key, n) for n, keys in enumerate(classes) for key in keys])
    groups = results(dataset.group_by(first, reducer=lambda _, group: [item[1] for item in group]))
    assert sorted(groups) == [[n] * len(keys) for n, keys in enumerate(classes)]
    assert len(results(dataset.deduplicate(first))) == len(classes)
    with pytest.raises(ShardError, match="cannot be a key"):
        results(one_shard([1]).deduplicate(lambda _: object()))


@pytest.mark.parametrize("make", [int, "doc{}".format, lambda n: n * 1024])
def test_keys_spread_evenly(make):
    sizes = list(map(len, shards_of(one_shard(range(16_000)).deduplicate(make, 16))))
    assert 850 < min(sizes) <= max(sizes) < 1150


def test_a_function_may_reuse_its_dict():
    def rows(_):
        row = {}
        for row["n"] in range(3):
            yield row

    dataset = Dataset.from_list([0]).flat_map(rows)
    for moved in (dataset.reshard(2), dataset.deduplicate(col("n"), 1)):
        assert results(moved) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_reduce_and_count():
    dataset = Dataset.from_list([3, 0, 4]).flat_map(range)
    assert results(dataset.reduce(sum)) == [9]
    assert results(dataset.reduce(list, list)) == [[[0, 1, 2], [], [0, 1, 2, 3]]]
    assert results(dataset.count().map(str)) == ["7"]


def test_a_join_of_two_groupings():
    def side(name, step):
        rows = Dataset.from_list(
            [{"id": f"doc{n}", name: n, "both": name} for n in range(0, 200, step)]
        )
        return rows.group_by(col("id"), reducer=lambda _, group: next(group), num_output_shards=5)

    keys = (col("id"), lambda row: row["id"])
    joined = results(side("left", 1).sorted_merge_join(side("right", 3), *keys))
    assert len(joined) == 67
    assert all(row["left"] == row["right"] and row["both"] == "right" for row in joined)
    assert (
        len(results(side("left", 1).sorted_merge_join(side("right", 3), *keys, how="left"))) == 200
    )


@given(
    *[st.lists(st.integers(0, 5), max_size=8).map(sorted)] * 2, st.sampled_from(["inner", "left"])
)
def test_a_join_is_the_product_for_each_key(memory, left, right, how):
    lefts, rights = ([(key, n) for n, key in enumerate(keys)] for keys in (left, right))
    unmatched = [None] * (how == "left")
    expected = [(x, y) for x in lefts for y in [y for y in rights if y[0] == x[0]] or unmatched]
    joined = one_shard(lefts).sorted_merge_join(
        one_shard(rights), first, first, lambda *both: both, how
    )
    assert results(joined) == expected


def test_a_join_refuses_what_would_lose_matches():
    for left, right, side in [([2, 1], [1, 2], "left"), ([1], [2, 3, 1], "right")]:
        with pytest.raises(ShardError, match=f"{side} side of the join is not sorted"):
            results(one_shard(left).sorted_merge_join(one_shard(right), int, int, max))
    with pytest.raises(InputError, match="not 1 and 2"):
        results(one_shard([]).sorted_merge_join(Dataset.from_list([1, 2]), int, int))


def test_spill_files_are_removed(tmp_path):
    during = execute(
        one_shard([1]).reshard(1).map(lambda _: os.listdir(tmp_path)), spill_dir=tmp_path
    )
    assert len(during.results[0]) == 1
    with pytest.raises(ShardError):
        execute(one_shard([0]).reshard(1).map(lambda n: 1 / n), spill_dir=tmp_path)
    assert os.listdir(tmp_path) == []


@given(*[st.lists(st.lists(st.integers(0, 9), max_size=3).map(sorted), min_size=3, max_size=3)] * 2)
def test_a_join_gives_every_match_or_fails(memory, left, right):
    sides = [Dataset.from_list(shards).flat_map(list) for shards in (left, right)]
    joined = sides[0].sorted_merge_join(sides[1], int, int, max)
    if any(set(left[i]) & set(right[j]) for i in range(3) for j in range(3) if i != j):
        with pytest.raises(InputError, match="would miss matches"):
            results(joined)
    else:
        assert results(joined) == [x for a in left for x in a for b in right for y in b if x == y]


def test_a_join_of_sides_cut_in_other_places_writes_nothing(tmp_path):
    def side(numbers):
        return one_shard({"k": n} for n in numbers).reshard(2)

    joined = side(range(4000)).sorted_merge_join(side(range(3998)), col("k"), col("k"))
    for run in (list, lambda dataset: results(dataset.write_jsonl(tmp_path / "{shard}.jsonl"))):
        with pytest.raises(InputError, match="1999 is in shard 0 on the left and shard 1 on the"):
            run(joined)
    assert list(tmp_path.glob("*.jsonl")) == []


@pytest.mark.parametrize("null", [None, (None, 1)])
@pytest.mark.parametrize("shards", [1, 2])
def test_a_null_key_matches_nothing_wherever_it_lies(null, shards):
    keys = [null, (1, 1), null, (1, 1), (2, 2), null]
    side = Dataset.from_list([keys, [null]][:shards]).flat_map(list)
    joined = side.sorted_merge_join(side, *[lambda key: key] * 2, lambda *both: both, "left")
    twice, alone = [((1, 1), (1, 1))] * 2, [(null, None)]
    assert results(joined) == [*alone, *twice, *alone, *twice, ((2, 2), (2, 2)), *alone * shards]


def test_deduplicate_keeps_every_item_whose_key_is_null(memory):
    rows = [{"url": "a"}, {}, {"url": None}, {"url": "a", "lang": None}]
    dataset = Dataset.from_list([rows, rows]).flat_map(list)
    for key in (col("url"), lambda row: (row.get("url"), row.get("lang"))):
        assert results(dataset.deduplicate(key, 1)) == rows[:3] + rows[1:3]


def test_a_streamed_join_can_be_read_in_another_thread():
    def prefetched(items, _):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(list, items).result()

    joined = one_shard([1, 2]).sorted_merge_join(one_shard([2, 3]), int, int, max)
    assert list(joined.map_shard(prefetched)) == [2]


def test_one_write_can_be_both_sides_of_a_join(tmp_path):
    written = one_shard([{"k": 1}]).write_jsonl(tmp_path / "a.jsonl").load_file()
    right = written.map(lambda row: {**row, "right": True})
    assert results(written.sorted_merge_join(right, col("k"), col("k"))) == [
        {"k": 1, "right": True}
    ]


@dataclasses.dataclass
class Backwards:
    n: int

    def __lt__(self, other):
        return self.n > other.n


@pytest.mark.parametrize(
    "values",
    [
        [Backwards(1), Backwards(3), Backwards(2)],
        [(0, Backwards(1)), (0, Backwards(3))],
        [Path("a-b"), Path("a/b")],
        [np.datetime64(text) for text in ["2021-01-01T00:00:00.000000001", "2022-01-01T00:00"]],
        [np.timedelta64(1, "s"), np.timedelta64(1500, "ns"), np.timedelta64(1, "us")],
    ],
)
def test_sort_by_orders_as_python_does(values):
    grouped = one_shard(values).group_by(
        lambda _: 0, reducer=lambda _, items: items, sort_by=lambda value: value
    )
    assert results(grouped) == sorted(values)


def test_an_instant_is_one_key_in_any_unit():
    keys = [np.datetime64("2020-01-01T00:00:01", unit) for unit in ("s", "us", "ns")]
    assert len(results(one_shard(keys).deduplicate(lambda key: key))) == 1


def test_many_small_shards_are_merged_on_the_way(capsys):
    dataset = Dataset.from_list(range(120)).flat_map(lambda n: [(k, n) for k in range(300)])
    grouped = dataset.group_by(lambda pair: pair[0], reducer=lambda _, pairs: list(pairs))
    found = Context(executor="inline").execute(grouped, verbose=True).results
    assert sorted(found) == [[(k, n) for n in range(120)] for k in range(300)]
    assert "merge: 1 of 1" in capsys.readouterr().err
