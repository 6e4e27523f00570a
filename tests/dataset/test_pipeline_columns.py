"""A column that no input has is an error, before any work."""

import os

import pyarrow as pa
import pytest
from pipelines import TYPED_SUFFIXES, execute, results, save
from support import write

import shardflow
from shardflow.dataset import Context, Dataset, col
from shardflow.dataset.readers import load_file
from shardflow.errors import InputError, ShardError, ShardflowWarning

MISTAKES = {
    "filter": lambda files: files.load_file().filter(col("ur1") == "a"),
    "select": lambda files: files.flat_map(load_file).filter(bool).select("id", "ur1"),
    "columns": lambda files: files.load_file(columns=["ur1"]),
    "deduplicate": lambda files: files.load_file().reshard(2).deduplicate(col("ur1")),
    "group_by": lambda files: files.load_file().group_by(col("ur1"), reducer=max),
    "left": lambda f: f.load_file().sorted_merge_join(f.load_file(), col("ur1"), col("id")),
    "join": lambda f: f.load_file().shuffle(0).join(f.load_file(), "ur1", right_on="id"),
    "anti": lambda f: f.load_file().join(f.load_file(), "id", "anti", right_on="ur1"),
    "right": lambda f: f.load_file().sorted_merge_join(f.load_file(), col("id"), col("ur1")),
}


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
@pytest.mark.parametrize("step", MISTAKES)
def test_a_mistyped_column(step, suffix, cli):
    for number in range(6):
        save(f"d/{number}.{suffix}", [{"id": number, "url": "a"}])
    dataset = MISTAKES[step](Dataset.from_files("d"))
    with pytest.raises(
        InputError, match="no input has a column 'ur1'; the nearest names are 'url'"
    ):
        results(dataset.write_jsonl("out/{shard}.jsonl"))
    assert not os.path.exists("out")


def test_workers_and_iteration_refuse_too(cli):
    save("d/a.jsonl", [{"id": 1}])
    dataset = Dataset.from_files("d").load_file().select("text")
    for run in (list, Context(max_workers=2).execute):
        with pytest.raises(InputError, match="their columns include 'id'"):
            run(dataset)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_one_row_of_one_input_is_enough(suffix, cli):
    for number in range(6):
        save(f"d/{number}.{suffix}", [{"id": 1}])
    save("d/last.jsonl", [{"id": 1}] * 5000 + [{"rare": 2}])
    assert results(Dataset.from_files("d").load_file().filter(col("rare") == 2)) == [{"rare": 2}]


def test_columns_that_are_not_the_files_own(cli):
    save("d/lang=en/a.jsonl", [{"id": 1}])
    loaded = Dataset.from_files("d").load_file(include_file_paths=True, file_path_column="path")
    assert results(loaded.select("lang", "path")) == [{"lang": "en", "path": "d/lang=en/a.jsonl"}]
    assert results(loaded.map(lambda _: {"new": 1}).select("new")) == [{"new": 1}]


def test_inputs_with_no_rows_are_no_mistake(cli):
    assert results(Dataset.from_list([write("a.jsonl", "")]).load_file().select("id")) == []


def test_the_search_hides_no_damage_and_counts_none_twice(cli):
    files = Dataset.from_list([write("a.jsonl", 'bad\n{"id": 1}\n')])
    with pytest.raises(ShardError, match="line 1"):
        results(files.load_file().select("id"))
    with pytest.warns(ShardflowWarning) as caught:
        result = execute(files.load_file(on_error="skip").select("id"))
    assert (result.counters["shardflow/records_skipped"], len(caught)) == (1, 1)


MADE = {
    "items": lambda: Dataset.from_list([{"id": 1, "url": "a"}, {"id": 2}]),
    "map": lambda: Dataset.from_list(range(3)).map(lambda n: {"id": n, "url": "a"}),
    "concat": lambda: MADE["items"]().concat(MADE["map"]()),
    "join": lambda: MADE["items"]().join(MADE["map"]().select("id"), "id"),
    "batches": lambda: MADE["map"]().map_batches(lambda batch: batch),
}


@pytest.mark.parametrize("source", MADE)
def test_a_mistyped_column_of_records_that_steps_made(source, cli):
    made = MADE[source]()
    for dataset in (made.deduplicate(col("ur1")), made.filter(col("ur1") == "a")):
        job = dataset.write_jsonl("out/{shard}.jsonl", skip_existing=True, manifest="m.json")
        # What the first run has finished must not hide the mistake from the second.
        for run, what in [(list, dataset), (results, dataset), (results, job), (results, job)]:
            with pytest.raises(InputError, match="column 'ur1'; the nearest names are 'url'"):
                run(what)
    assert not os.path.exists("m.json")


def test_a_column_is_not_missed_in_rows_that_were_never_read():
    rows = Dataset.from_list([0]).flat_map(lambda _: [{"id": 1}, {"rare": 2}])
    assert results(rows.take_per_shard(1).select("rare")) == [{}]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_mistyped_field(suffix, cli):
    save(f"d/a.{suffix}", [{"m": None}, {"m": {"in": {"lang": "en"}}}])
    loaded = Dataset.from_files("d").load_file()
    for dataset in (loaded, loaded.map(dict)):
        assert len(results(dataset.filter(col("m")["in"]["lang"] == "en"))) == 1
        with pytest.raises(
            InputError, match=r"'m'\['in'\]\['lnag'\]; the nearest names are 'lang'"
        ):
            results(dataset.deduplicate(col("m")["in"]["lnag"]))


def test_a_map_may_have_any_key(cli):
    save("a.parquet", [{"m": {"a": 1}}], pa.schema({"m": pa.map_(pa.string(), pa.int8())}))
    loaded = Dataset.from_files("a.parquet").load_file()
    for dataset in (loaded, loaded.map(dict)):
        assert results(dataset.filter(col("m")["b"] == 1)) == []


def test_a_plan_is_held_to_its_files_schemas(cli):
    def selected(suffix):
        manifest = shardflow.build_manifest([save(f"a.{suffix}", [{"id": 1}])])
        plan = shardflow.build_worker_plan(manifest, seed=0, worker_id=0, worker_count=1)
        return results(Dataset.from_plan(plan).load_file().select("idd"))

    assert selected("jsonl") == [{}]
    with pytest.raises(InputError, match="nearest names are 'id'"):
        selected("parquet")


def test_the_columns_that_writers_name(cli):
    loaded = Dataset.from_list([save("a.parquet", [{"meta": [1]}])]).load_file()
    for job in (
        loaded.write_parquet("b.parquet", as_json=["mtea"]),
        loaded.write_tokens("b", column="mtea"),
    ):
        with pytest.raises(InputError, match="no input has a column 'mtea'"):
            execute(job)
    cli("convert", "a.parquet", "c/b.parquet", "--as-json", "mtea", code=1).assert_refused("'meta'")


def test_a_key_function_that_returns_an_expression():
    with pytest.raises(ShardError, match=r"returned col\('id'\)"):
        results(MADE["items"]().deduplicate(lambda _: col("id")))
    assert len(results(MADE["items"]().deduplicate("id"))) == 2
