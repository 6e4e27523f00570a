"""`shuffle`, `join` and `concat`."""

import datetime as dt
import itertools
import os
from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import execute, one_shard, results, rows_in, save, shards_of

from shardflow.dataset import Context, Dataset
from shardflow.dataset._shuffle import blocks, join_lookup, spill
from shardflow.errors import InputError, ShardError, ShardflowError

pytestmark = pytest.mark.usefixtures("cli")


@pytest.fixture(params=["in memory", "on disk"])
def memory(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(spill, "BUFFER_BYTES", 1500)
        monkeypatch.setattr(spill, "_MIN_OPENS_TO_MERGE", 4)
        monkeypatch.setattr(blocks, "OUTPUT_BYTES", 300)
        monkeypatch.setattr(join_lookup, "_PAIRS_PER_STEP", 3)


def numbers(shards, size):
    return Dataset.from_list(range(shards)).flat_map(lambda n: range(n * size, (n + 1) * size))


def test_shuffle_mixes_everything_evenly():
    shuffled = results(numbers(20, 1000).shuffle(7))
    assert sorted(shuffled) == list(range(20_000))
    # Each tenth of the result has about 100 items of each shard; the deviation is under 10.
    cells = Counter((place // 2000, item // 1000) for place, item in enumerate(shuffled))
    assert 60 < min(cells.values()) <= max(cells.values()) < 140
    rising = sum(a < b for a, b in itertools.pairwise(shuffled))
    assert 9_800 < rising < 10_200
    assert results(numbers(20, 1000).shuffle(8))[:20] != shuffled[:20]


def test_every_order_is_about_as_likely():
    orders = Counter(tuple(results(numbers(1, 3).shuffle(seed))) for seed in range(-150, 150))
    assert (len(orders), min(orders.values()) > 30) == (6, True)


def test_shuffle_depends_only_on_the_seed_and_the_shards(memory):
    expected = [item["n"] for item in numbers(3, 50).map(lambda n: {"n": n}).shuffle(1)]
    assert expected[:6] == [95, 106, 145, 5, 47, 20]  # A seed gives one order in every release.
    for suffixes in (["parquet"] * 3, ["parquet", "jsonl", "arrow"]):
        paths = [
            save(f"{shard}.{suffix}", [{"n": 50 * shard + n} for n in range(50)], group=7)
            for shard, suffix in enumerate(suffixes)
        ]
        for count in (1, 4, 200):
            shuffled = Dataset.from_list(paths).load_file().shuffle(1, count)
            assert [row["n"] for row in results(shuffled)] == expected


def test_shuffle_on_any_number_of_workers():
    runs = [Context(workers).execute(numbers(5, 9).shuffle(0)).results for workers in (1, 3)]
    assert runs == [results(numbers(5, 9).shuffle(0))] * 2


def test_shuffle_of_odd_tables(memory):
    kinds = pa.array(["low", "high"]).dictionary_encode().take([1, 0] * 100)
    for n in range(2):
        many = pa.array([f"{n} {i}" for i in range(100)] * 2).dictionary_encode()
        columns = {
            "many": many.cast(pa.dictionary(pa.int8(), pa.string())),
            "ordered": kinds.cast(pa.dictionary(pa.int8(), pa.string(), ordered=True)),
        }
        pq.write_table(pa.table(columns | {f"only {n}": pa.nulls(200)}), f"{n}.parquet")
    dataset = Dataset.from_files("*.parquet").load_file()
    assert Counter(map(str, results(dataset.shuffle(0)))) == Counter(map(str, results(dataset)))
    for moved in (dataset.select("only 1").shuffle(0), dataset.select("only 1").reshard(3)):
        assert results(moved).count({}) == 200
    execute(dataset.select("many", "ordered").shuffle(0, 1).write_parquet("out/a.parquet"))
    assert pq.read_table("out")["ordered"].chunk(0).dictionary.to_pylist() == ["low", "high"]
    assert results(Dataset.from_list([]).shuffle(0)) == []


keys = st.one_of(st.none(), st.integers(0, 4))
sides = st.lists(st.lists(st.tuples(keys, keys), max_size=20), min_size=1, max_size=3)


@settings(max_examples=settings().max_examples // 2)
@given(
    sides,
    sides,
    st.sampled_from(["inner", "left", "anti"]),
    st.sampled_from([["a"], ["a", "b"]]),
    st.data(),
)
def test_join_agrees_with_duckdb(memory, tmp_path_factory, left, right, how, on, data):
    folder, tables, datasets = tmp_path_factory.mktemp("join"), {}, {}
    for name, shards in (("l", left), ("r", right)):
        schema = pa.schema(dict.fromkeys(["a", "b", name], pa.int64()))
        shards[0].append((9, 9))
        shards = [
            [{"a": a, "b": b, name: 100 * n + i} for i, (a, b) in enumerate(shard)]
            for n, shard in enumerate(shards)
        ]
        suffixes = st.sampled_from(["parquet", "parquet", "jsonl"])
        paths = [
            save(folder / f"{name}{n}.{data.draw(suffixes)}", s, schema)
            for n, s in enumerate(shards)
        ]
        datasets[name] = Dataset.from_list(paths).load_file()
        tables[name] = pa.Table.from_pylist([row for shard in shards for row in shard], schema)
    with duckdb.connect() as database:
        database.register("one", tables["l"]).register("other", tables["r"])
        added = "" if how == "anti" else ", other.b AS b_right" * (on == ["a"]) + ", other.r"
        query = f"SELECT one.*{added} FROM one {how} JOIN other USING ({', '.join(on)})"
        expected = database.sql(query).to_arrow_table().to_pylist()
    joined = datasets["l"].join(
        datasets["r"], on, how, num_output_shards=data.draw(st.integers(1, 3))
    )
    assert Counter(map(str, results(joined))) == Counter(map(str, expected))


def test_join_keys_are_equal_as_in_python():
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=dt.timezone.utc)
    there = noon.astimezone(dt.timezone(dt.timedelta(hours=2)))
    left = Dataset.from_list([save("l.parquet", [{"n": 1, "t": noon}, {"n": 2, "t": None}])])
    right = one_shard([{"m": 1.0, "t": there, "x": "a"}, {"m": 2, "t": None, "x": "b"}])
    joined = left.load_file().join(right, ["n", "t"], right_on=["m", "t"])
    assert results(joined) == [{"n": 1, "t": noon, "x": "a"}]


def test_join_on_a_function():
    left, right = one_shard([{"w": "A"}, {"w": "B"}]), one_shard([{"w": "a"}])
    assert results(left.join(right, lambda row: row["w"].lower())) == [{"w": "A", "w_right": "a"}]
    assert results(one_shard("AB").join(one_shard("a"), str.lower, "anti")) == ["B"]
    for key, how in ((str.lower, "inner"), ("w", "anti")):
        with pytest.raises(ShardError, match="needs records that are dicts"):
            results(one_shard("AB").join(right, key, how, right_on="w"))


@pytest.mark.parametrize("count", [1, 2], ids=["broadcast", "partitioned"])
def test_keys_that_share_a_hash(count, monkeypatch):
    monkeypatch.setattr(blocks, "mix", lambda crcs: crcs % 3)
    left, right = (one_shard({"id": n} for n in [*range(0, 60, step), None]) for step in (2, 3))
    joined = results(left.join(right, "id", num_output_shards=count))
    assert sorted(row["id"] for row in joined) == list(range(0, 60, 6))


@pytest.mark.parametrize("count", [None, 3], ids=["broadcast", "partitioned"])
def test_a_join_that_could_only_go_wrong_is_refused(count):
    def joined(left, right, *how, **options):
        sides = (Dataset.from_list(side) for side in (left, right))
        return results(
            next(sides).join(next(sides), "id", *how, num_output_shards=count, **options)
        )

    for right in ([{"id": "1"}], [{"id": 2}, {"id": "1"}]):
        with pytest.raises(
            ShardflowError, match=r"has 1 \(number\), and the right side '1' \(text"
        ):
            joined([{"id": 1}], right, "anti")
    with pytest.raises(ShardError, match="number on the left, and text on the right"):
        results(one_shard([1]).sorted_merge_join(one_shard("1"), abs, str))
    rows = [{"id": 1, "x": 1, "x_right": 1}]
    with pytest.raises(ShardflowError, match="'x_right' is taken too"):
        joined(rows, rows)
    assert len(joined(rows, rows, suffix="2")[0]) == 5
    with pytest.raises(InputError, match="'x', and so have only some records"):
        joined([{"id": 1, "x": 1}, {"id": 2}], [{"id": 1, "x": 2}], "left")


def test_join_with_an_empty_side():
    some, none = one_shard([{"id": 1}]), Dataset.from_list([])
    assert [results(some.join(none, "id", how)) for how in ("inner", "left", "anti")] == [
        [],
        [{"id": 1}],
        [{"id": 1}],
    ]
    assert results(none.join(some, "id")) == []


def test_concat_keeps_each_sides_shards_and_steps():
    placed = numbers(2, 1).map_shard(lambda _, info: [(info.shard_idx, info.total_shards)])
    whole = one_shard("ab").concat(placed, numbers(1, 2).reshard(2))
    assert shards_of(whole) == [["a", "b"], [(0, 2)], [(1, 2)], [0], [1]]
    assert list(whole) == Context(2).execute(whole).results
    with pytest.raises(TypeError, match=r"concat\(\*datasets\)"):
        Dataset.concat([whole, whole])


def test_concat_resumes_shard_by_shard():
    save("a/one.jsonl", [{"n": 1}])
    save("b/two.parquet", [{"n": 2}])
    both = Dataset.concat(*(Dataset.from_files(folder).load_file() for folder in "ab"))
    job = both.write_jsonl("out/{stem}.jsonl", skip_existing=True)
    execute(job)
    save("a/one.jsonl", [{"n": 30}])
    assert execute(job).counters == {"shardflow/shards_skipped": 1}
    assert rows_in("out") == [{"n": 30}, {"n": 2}]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_shuffle_that_runs_again_keeps_the_outputs_that_are_there(suffix):
    rows = [{"id": n, "text": "x" * n if n % 3 else None, "tags": [n] * (n % 4)} for n in range(99)]
    dataset = Dataset.from_list([save(f"a.{suffix}", rows, group=40)]).load_file()
    job = dataset.join(dataset, "id").shuffle(0, 3).write_parquet("out/{shard}.parquet", None, True)
    execute(job)
    os.remove("out/1.parquet")
    assert execute(job).counters == {"shardflow/shards_skipped": 2}
