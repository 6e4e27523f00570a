"""Sources, and the operations that stay within a shard."""

import cProfile
import dataclasses
import os

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pipelines import TYPED_SUFFIXES, execute, one_shard, results, rows_in, save, shards_of
from support import output_of, write

import shardflow
from shardflow.dataset import Context, Dataset, GlobSource, MapOp, SelectOp, col, resolve_glob
from shardflow.dataset.readers import load_jsonl, load_parquet
from shardflow.errors import InputError, ShardError

ROWS = [{"id": n, "text": f"row {n}"} for n in range(10)]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_building_changes_nothing_and_reads_nothing():
    first = Dataset.from_files("missing/*.jsonl")
    second = first.map(str).select("a")
    second.operations.clear()
    assert (first.operations, [type(op) for op in second.operations]) == ([], [MapOp, SelectOp])
    assert second.source == GlobSource("missing/*.jsonl")
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.source = []
    Dataset.from_manifest("missing.json").load_file(approx_shard_bytes=1).write_jsonl("o/{shard}")
    assert os.listdir() == []


def test_an_iterator_is_drawn_late_and_serves_twice():
    drawn = []
    dataset = Dataset.from_iterable(drawn.append(n) or n for n in range(3)).map(lambda n: -n)
    assert drawn == []
    assert results(dataset) == results(dataset) == [0, -1, -2]


def test_globs(tmp_path):
    for name in [
        "b/1.jsonl",
        "a/2.jsonl",
        "a/x.jsonl/_SUCCESS",
        "a/.shardflow/3.jsonl",
        "d[1]/4.jsonl",
    ]:
        write(name, "{}\n")

    def found(pattern):
        return [entry.spec.path for entry in resolve_glob(GlobSource(pattern))]

    assert found("**/*.jsonl") == ["a/2.jsonl", "b/1.jsonl", "d[1]/4.jsonl"]
    assert found("{b,a,[ab]}/*") == ["a/2.jsonl", "b/1.jsonl"]
    assert found("d[1]/*.jsonl") == found("d[1]") == ["d[1]/4.jsonl"]
    assert found(f"{tmp_path}/b/?.jsonl") == [f"{tmp_path}/b/1.jsonl"]
    assert found(f"../{tmp_path.name}/b/*") == [f"../{tmp_path.name}/b/1.jsonl"]
    assert [entry.size for entry in resolve_glob("b/1.jsonl")] == [3]
    with pytest.raises(FileNotFoundError, match=r"b/0\.jsonl: no file matches .* 1 more"):
        found("b/{0..2}.jsonl")
    assert results(Dataset.from_files("b/{0..2}.jsonl", empty_glob_ok=True)) == ["b/1.jsonl"]
    for pattern in ("*.csv", "none/*", "none", "a/x*"):
        with pytest.raises(FileNotFoundError, match="no file matches"):
            results(Dataset.from_files(pattern))
        assert results(Dataset.from_files(pattern, empty_glob_ok=True).count()) == [0]
    os.symlink("gone", "b/2.jsonl")
    with pytest.raises(OSError, match=r"b/2\.jsonl"):
        found("b/*")


def test_steps_keep_the_order_of_shards_and_items():
    dataset = Dataset.from_list([3, 0, 4]).flat_map(range).filter(lambda n: n != 1).map(str)
    assert shards_of(dataset) == [["0", "2"], [], ["0", "2", "3"]]
    assert results(dataset.window(2)) == [["0", "2"], ["0", "2"], ["3"]]
    assert results(dataset.take_per_shard(1)) == ["0", "0"]
    placed = dataset.map_shard(
        lambda items, info: [(info.shard_idx, info.total_shards, len([*items]))]
    )
    assert results(placed) == [(0, 3, 2), (1, 3, 0), (2, 3, 3)]
    selected = one_shard([{"a": 1, "b": 2, "c": 3}, {}]).select("c", "a")
    assert [list(row.items()) for row in results(selected)] == [[("c", 3), ("a", 1)], []]


def test_a_take_asks_for_no_more_than_it_keeps():
    endless = Dataset.from_list([0]).flat_map(lambda _: iter(int, 1))
    assert results(endless.take_per_shard(2)) == [0, 0]
    assert results(one_shard([1, 0]).map(lambda n: 1 / n).take_per_shard(1)) == [1.0]


def test_window_by():
    def fits(sizes, size):
        sizes.append(size)
        return sum(sizes) <= 10, sizes

    dataset = one_shard([12, 4, 6, 1, 9, 3]).window_by(fits, [])
    assert results(dataset) == results(dataset) == [[12], [4, 6], [1, 9], [3]]


@pytest.mark.parametrize("step", ["map", "filter", "flat_map", "map_batches"])
def test_stop_iteration_is_an_error_not_the_end(step):
    with pytest.raises(ShardError, match="StopIteration"):
        results(getattr(one_shard(ROWS), step)(lambda _: next(iter([]))))


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.reshard(0),
        lambda ds: ds.reshard(10**7),
        lambda ds: ds.window(0),
        lambda ds: ds.take_per_shard(-1),
        lambda ds: ds.load_file(on_error="ignore"),
        lambda ds: ds.deduplicate(str, 0),
        lambda ds: ds.sorted_merge_join(ds, str, str, how="outer"),
        lambda _: Dataset.from_manifest("m.json", verify="sha"),
        lambda _: Context(max_workers=0),
        lambda _: Context(executor="cloud"),
    ],
)
def test_a_bad_argument_is_refused_at_once(build):
    with pytest.raises(InputError):
        build(Dataset.from_list([]))


def test_batches():
    source = Dataset.from_list([save("a.parquet", ROWS, group=4)])
    whole = source.load_parquet(["id"], include_file_paths=True, batch_mode=True)
    assert [(b.num_rows, b.schema.names) for b in results(whole)] == [
        (rows, ["id", "__file_path"]) for rows in (4, 4, 2)
    ]
    results(whole.filter(col("id") > 7).select("id").write_jsonl("b.jsonl"))
    assert list(load_jsonl("b.jsonl")) == [{"id": 8}, {"id": 9}]

    def doubled(batch):
        return pa.record_batch({"id": pc.multiply(batch["id"], 2)})

    for dataset in (source.load_file(), one_shard(ROWS), whole):
        assert results(dataset.map_batches(doubled)) == [{"id": 2 * n} for n in range(10)]


@pytest.mark.parametrize(
    "ending",
    [
        Dataset.count,
        lambda dataset: dataset.write_jsonl("out/{shard}.jsonl"),
        lambda dataset: dataset.write_parquet("out/{shard}.parquet"),
    ],
)
def test_data_stays_in_arrow_until_a_function_needs_it(ending):
    def python_work(dataset):
        with cProfile.Profile() as profile:
            result = execute(ending(dataset))
        assert (result.manifest.total_rows if result.manifest else result.results[0]) == count
        return sum(entry.callcount for entry in profile.getstats())

    count = 100_000
    ids = pa.array(range(count + 10))
    pq.write_table(pa.table({"id": ids, "text": ids.cast(pa.string())}), "a.parquet")
    source = Dataset.from_list(["a.parquet"]).load_file(include_file_paths=True)
    dataset = source.filter(col("id") / 2 > 1).select("text").take_per_shard(count).reshard(2)
    assert python_work(dataset.map(dict)) > count
    python_work(dataset)  # The first run also imports what it needs.
    assert python_work(dataset) < count / 4


def test_batches_are_sized_by_what_they_unpack_to():
    def batches_of(path):
        def measure(batch):
            return pa.record_batch({"rows": [batch.num_rows], "bytes": [batch.nbytes]})

        return results(Dataset.from_list([path]).load_file().map_batches(measure))

    long = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 100_000])
    pq.write_table(pa.table({"x": long}), "wide.parquet", store_schema=False)
    pq.write_table(pa.table({"n": range(50_000)}), "narrow.parquet")
    wide = batches_of("wide.parquet")
    assert sum(batch["rows"] for batch in wide) == 2000
    assert max(batch["bytes"] for batch in wide) < 4 << 20
    assert len(batches_of("narrow.parquet")) < 12


def test_parquet_is_cut_between_row_groups():
    paths = [save("a.parquet", ROWS, group=2), save("b.parquet", ROWS[:1]), save("c.jsonl", ROWS)]
    group = pq.read_metadata("a.parquet").row_group(0).total_byte_size
    for target, sizes in [(1, [2] * 5), (2 * group + 1, [4, 4, 2]), (10**9, [10])]:
        shards = shards_of(Dataset.from_list(paths).load_file(approx_shard_bytes=target))
        assert list(map(len, shards)) == [*sizes, 1, 10]
        assert [row for shard in shards for row in shard] == ROWS + ROWS[:1] + ROWS


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_path_column(suffix):
    paths = [save(f"{name}.{suffix}", ROWS[:2]) for name in "ab"]
    files = Dataset.from_list(paths)
    expected = [{"id": n, "from": path} for path in paths for n in range(2)]
    later = {"include_file_paths": True, "file_path_column": "from"}
    for dataset in (
        files.load_file(["id"], **later),
        files.reshard(1).load_file().map(dict).reshard(3).select("id").load_file(**later),
        files.load_file().window(5).flat_map(iter).load_file(["id"], **later),
    ):
        assert [list(row.items()) for row in results(dataset)] == [
            list(r.items()) for r in expected
        ]
    assert len(results(files.load_file(**later).filter(col("from") == paths[1]))) == 2
    with pytest.raises(ShardError, match="has a column 'text'"):
        results(files.load_file(include_file_paths=True, file_path_column="text").select("id"))
    with pytest.raises(ShardError, match="no longer have one source file"):
        results(files.load_file().deduplicate(col("id")).load_file(**later))


def test_explain_and_dry_run(capsys):
    files = Dataset.from_list([save("a.parquet", ROWS)]).flat_map(load_parquet)
    dataset = files.filter(col("id") > 1).select("text").reshard(2).write_jsonl("o/{shard}.jsonl")
    text = dataset.explain()
    assert "columns=['id', 'text'], skipping_by=((col('id') > lit(1)),)" in text
    assert "Stage 2: 2 shards, from stage 1" in text
    assert Context().execute(dataset, dry_run=True).results == []
    assert (capsys.readouterr().out, os.listdir()) == (f"{text}\n" * 2, ["a.parquet"])


def test_iterating_streams():
    seen = []
    stream = iter(Dataset.from_list([2, 3]).flat_map(range).map(lambda n: seen.append(n) or n))
    assert (next(stream), seen) == (0, [0])
    assert list(stream) == [1, 0, 1, 2]
    assert list(Dataset.from_list([2, 3]).flat_map(range).deduplicate(int, 1)) == [0, 1, 2]


def test_json_lines_alone_do_not_import_arrow():
    script = """
        import sys
        from shardflow.dataset import Context, Dataset, col
        dataset = Dataset.from_files("a.jsonl").load_file().filter(col("id") > 1).reshard(2)
        Context(executor="inline").execute(dataset.write_jsonl("{shard}.jsonl.gz"))
        print({"pyarrow", "numpy"} & set(sys.modules))
    """
    save("a.jsonl", ROWS)
    assert output_of(script) == "set()"


def test_from_a_manifest(cli, tmp_path):
    save("data/a.jsonl", ROWS)
    write("data/b.csv", "1,2\n3,4\n")
    cli("index", tmp_path / "data", "--no-header", "-o", "m.json")
    save("data/unlisted.jsonl", ROWS)
    table = [{"column_1": "1", "column_2": "2"}, {"column_1": "3", "column_2": "4"}]
    assert results(Dataset.from_manifest("m.json", verify="content").load_file()) == ROWS + table
    os.rename("data", "moved")
    with pytest.raises(ShardError, match="Missing shard path"):
        results(Dataset.from_manifest("m.json"))

    def run(verify):
        source = Dataset.from_manifest(
            shardflow.load_manifest("m.json"), base_dir="moved", verify=verify
        )
        return results(source.load_file().take_per_shard(1).write_jsonl("out/{stem}.jsonl"))

    write("moved/b.csv", "1,2\n3,5\n")
    with pytest.raises(ShardError, match=r"Checksum mismatch for moved/b\.csv"):
        run("content")
    assert not os.path.exists("out/b.jsonl")
    assert run("size") == ["out/a.jsonl", "out/b.jsonl"]
    write("moved/b.csv", "1,2\n")
    with pytest.raises(ShardError, match="Size mismatch"):
        run("size")
    assert len(run("none")) == 2


def test_a_shard_that_changes_after_its_check_is_not_committed():
    manifest = shardflow.build_manifest([save("a.jsonl", ROWS)])
    dataset = Dataset.from_manifest(manifest, verify="content").map(
        lambda path: save(path, ROWS[1:])
    )
    with pytest.raises(ShardError, match="changed while reading"):
        execute(dataset.load_file().write_jsonl("b.jsonl"), max_shard_failures=1)
    assert os.listdir() == ["a.jsonl"]


def test_a_manifest_cannot_lead_out_of_its_base():
    manifest = shardflow.ShardManifest([shardflow.ShardRecord("../a.jsonl", 1, "0" * 64)])
    with pytest.raises(ValueError, match="escapes base directory"):
        results(Dataset.from_manifest(manifest, base_dir="."))


@pytest.mark.parametrize("strategy", ["bytes", "exact"])
def test_plans_give_every_row_once(strategy, cli, tmp_path):
    for suffix in TYPED_SUFFIXES:
        save(f"data/{suffix.replace('.', '')}.{suffix}", ROWS)
    write("data/table.csv", "1,2\n3,4\n")
    cli("index", tmp_path / "data", "--no-header", "-o", "m.json")
    line = f"plan --manifest m.json --seed 1 --worker-count 9 --all-workers --strategy {strategy}"
    cli(*line.split(), "-o", "p.json")
    manifest = shardflow.load_manifest("m.json")
    plans = shardflow.plan_all_workers(manifest, seed=1, worker_count=9, strategy=strategy)
    for worker, plan in plans.items():
        from_file = Dataset.from_plan("p.json", worker_id=worker, verify="content").load_file()
        assert results(from_file) == results(Dataset.from_plan(plan).load_file())
        made = execute(from_file.write_jsonl("out/{stem}.jsonl")).manifest
        assert made.total_rows == plan.total_rows
        assert made.extra == {"input_fingerprints": [manifest.fingerprint]}
    whole = results(Dataset.from_manifest(manifest).load_file())
    assert sorted(map(repr, rows_in("out"))) == sorted(map(repr, whole))


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
@pytest.mark.parametrize("stated", [8, 12])
def test_a_plan_cut_for_another_count_is_an_error(suffix, stated):
    (record,) = shardflow.build_manifest([save(f"a.{suffix}", ROWS)]).records
    records = [dataclasses.replace(record, row_count=stated)]
    plans = shardflow.plan_all_workers(records, seed=0, worker_count=2, strategy="exact")
    with pytest.raises(ShardError, match=f"has 10 rows, but the plan was cut for {stated}"):
        [results(Dataset.from_plan(plan).load_file()) for plan in plans.values()]
