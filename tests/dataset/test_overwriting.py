"""A writer replaces or removes only what the same job wrote, and never an input."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pipelines import execute, rows_in, save
from support import settle, write

import shardflow
from shardflow.dataset import Context, Dataset
from shardflow.dataset._plan.listing import list_source
from shardflow.dataset._plan.sources import GlobSource
from shardflow.dataset.convert import ConvertOptions, convert_files, index_inputs
from shardflow.dataset.readers import load_file
from shardflow.dataset.writers import write_jsonl_file
from shardflow.errors import InputError, ShardError, ShardflowError, ShardflowWarning
from shardflow.models.format_options import FormatOptions


@pytest.fixture(autouse=True)
def _in_empty_folder(cli):
    pass


def rows(start, count):
    return [{"id": n, "text": f"row {n:06}"} for n in range(start, start + count)]


def visible_files():
    found = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in found if ".shardflow" not in str(path)}


@pytest.fixture
def refused(cli):
    def check(*arguments, saying):
        before = visible_files()
        cli(*arguments, code=1).assert_refused(*saying)
        assert visible_files() == before

    return check


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("size", ["2kB", "1GB"])
def test_convert_spares_inputs_that_it_once_wrote(flags, size, cli, refused):
    save("raw/a.jsonl", rows(0, 2000))
    pattern = "data/train-{shard}-of-{total}.parquet"
    assert cli("convert", "raw/*", pattern, "--shard-size", "4kB").json["shard_count"] > 1
    again = ["--columns", "id", "--shard-size", size, *flags]
    refused("convert", "data/*.parquet", pattern, *again, saying=["data/train-0-of-", "input"])


@pytest.mark.parametrize("spelling", ["d/7.jsonl", "link.jsonl", "alias/7.jsonl", "{}/d/7.jsonl"])
def test_an_input_that_fits_the_output_pattern_is_no_leftover(spelling, refused):
    save("d/7.jsonl", rows(0, 3))
    os.symlink("d/7.jsonl", "link.jsonl")
    os.symlink("d", "alias")
    line = ["convert", spelling.format(os.getcwd()), "./d/{shard}.jsonl", "--overwrite"]
    refused(*line, saying=["d/7.jsonl", "one of the inputs"])


@pytest.mark.parametrize("pattern", ["out/{shard:02}.jsonl", "out/{shard}-of-{total}.jsonl"])
def test_another_batch_needs_overwrite(pattern, cli, refused):
    save("in/a.jsonl", rows(0, 300))
    line = ["convert", "in/*", pattern, "--shard-size", "3kB", "--manifest", "m.json"]
    cli(*line)
    os.remove("in/a.jsonl")
    save("in/b.jsonl", rows(300, 30))
    refused(*line, saying=["in the way", "another job", "--overwrite"])
    cli(*line, "--overwrite")
    assert rows_in("out") == rows(300, 30)
    assert cli(*line).json["shards_already_done"] == 1


@pytest.mark.parametrize("name", ["out/00.jsonl", "out/57.jsonl", "m.json"])
def test_a_file_that_we_never_wrote_needs_overwrite(name, cli, refused):
    save("in/a.jsonl", rows(0, 3))
    write(name, '{"mine": true}\n')
    others = [write(f"out/{other}", "mine") for other in ("5.jsonl", "00.jsonl.bak", "xx.jsonl")]
    line = ["convert", "in/*", "out/{shard:02}.jsonl", "--manifest", "m.json"]
    refused(*line, saying=[name, "in the way"])
    cli(*line, "--overwrite")
    assert sorted(Path("out").glob("[!.]*")) == sorted([*others, Path("out/00.jsonl")])
    assert list(load_file("out/00.jsonl")) == rows(0, 3)


def test_another_datasets_manifest_is_in_the_way(cli, refused):
    save("in/a.jsonl", rows(0, 3))
    cli("index", "in", "-o", "m.json")
    refused("convert", "in/*", "out/a.jsonl", "--manifest", "m.json", saying=["m.json is in the"])


def test_the_same_conversion_needs_no_flag_but_other_columns_do(cli, refused):
    save("in/b.jsonl", rows(100, 200))
    line = ["convert", "in/*", "out/{shard}-of-{total}.jsonl", "--manifest", "out/m.json"]
    cli(*line, "--shard-size", "2kB")
    save("in/a.jsonl", rows(0, 100))
    cli(*line)
    assert sorted(os.listdir("out")) == [".shardflow", "0-of-1.jsonl", "m.json"]
    assert list(load_file("out/0-of-1.jsonl")) == rows(0, 300)
    refused(*line, "--columns", "id", saying=["in the way"])


def test_a_damaged_output_is_made_again_and_an_edited_one_is_kept(cli, refused):
    save("in/a.jsonl", rows(0, 3))
    line = ["convert", "in/*", "out/a.jsonl"]
    cli(*line)
    os.truncate("out/a.jsonl", 40)
    assert (cli(*line).json["shards_already_done"], rows_in("out")) == (0, rows(0, 3))
    save("out/a.jsonl", rows(0, 4))
    refused(*line, saying=["out/a.jsonl", "changed since"])


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("d/**/*.jsonl", "d/clean/{shard}.jsonl"),
        ("d", "d/clean/{shard}.parquet"),
        ("./d/*.{jsonl,parquet}", "alias/{shard}.parquet"),
        ("{}/d/*", "d/../d/new-{shard}.jsonl"),
    ],
)
def test_outputs_under_the_input_pattern_are_refused_from_the_start(inputs, outputs, refused):
    save("d/a.jsonl", rows(0, 3))
    os.symlink("d", "alias")
    inputs = inputs.replace("{}", os.getcwd())
    refused("convert", inputs, outputs, "--overwrite", saying=["would read it as an input"])
    with pytest.raises(InputError, match="would read it as an input"):
        execute(Dataset.from_files(inputs).load_file().write_binary(outputs))


def test_outputs_beside_the_inputs_are_allowed(cli):
    save("d/a.jsonl", rows(0, 3))
    for outputs in ("d/{shard}.parquet", "d/clean.jsonl/{shard}.jsonl"):
        for _ in range(2):
            assert cli("convert", "d/*.jsonl", outputs).json["total_rows"] == 3


def rotated(count):
    return Dataset.from_list(range(count)).map(lambda n: f"d/{(n + 1) % count}.jsonl")


@pytest.mark.parametrize("executor", ["inline", "local"])
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("is_ours", [False, True])
def test_an_input_that_a_step_chooses_survives(executor, overwrite, is_ours):
    if is_ours:
        execute(Dataset.from_list(range(3)).map(lambda n: {"n": n}).write_jsonl("d/{shard}.jsonl"))
    else:
        for n in range(3):
            save(f"d/{n}.jsonl", [{"n": n}])
    before = visible_files()
    # Shard 0 reads nothing, and would replace the file that shard 2 is yet to read.
    chosen = rotated(3).filter(lambda path: path != "d/1.jsonl")
    with pytest.raises(ShardflowError, match=r"one of the inputs|in the way"):
        Context(1, executor).execute(
            chosen.load_file().write_jsonl("d/{shard}.jsonl", overwrite=overwrite)
        )
    assert visible_files() == before


def test_a_replacement_that_waits_for_the_last_shard_can_be_resumed():
    def made(n):
        if n == 2 and os.path.exists("fail"):
            raise RuntimeError
        return {"n": n}

    for n in range(4):
        save(f"d/{n}.jsonl", [{"old": n}])
    job = Dataset.from_list(range(3)).map(made).write_jsonl("d/{shard}.jsonl", True, overwrite=True)
    write("fail")
    with pytest.raises(ShardError):
        execute(job)
    assert rows_in("d") == [{"old": n} for n in range(4)]
    os.remove("fail")
    with pytest.warns(ShardflowWarning, match="removed 1 other file.*d/3.jsonl"):
        assert execute(job).counters == {"shardflow/shards_skipped": 2}
    assert rows_in("d") == [{"n": n} for n in range(3)]
    assert execute(job).counters == {"shardflow/shards_skipped": 3}


def test_a_file_that_appears_during_the_job_is_kept():
    def intrude(row):
        write("out/a.jsonl", "mine")
        return row

    with pytest.raises(ShardError, match="written during this job"):
        execute(Dataset.from_list([{}]).map(intrude).write_jsonl("out/a.jsonl"))
    assert Path("out/a.jsonl").read_text() == "mine"


def test_no_writer_replaces_what_it_reads():
    save("d/a.jsonl", rows(0, 3))
    manifest = shardflow.build_manifest(["d"])
    shardflow.save_manifest(manifest, "m.json")
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.write("d/a.jsonl", "a.jsonl")
    loaded, before = Dataset.from_manifest("m.json").load_file(), visible_files()
    rewrite = Dataset.from_files("d/*").map(lambda p: write_jsonl_file(list(load_file(p)), p))
    unzipped = Dataset.from_files("zip://*.jsonl::d.zip").map(str.encode)
    for attempt in [
        lambda: write_jsonl_file((row for row in load_file("d/a.jsonl")), "d/../d/a.jsonl"),
        lambda: write_jsonl_file(loaded.reshard(2), "d/a.jsonl"),
        lambda: execute(rewrite),
        lambda: shardflow.save_manifest(manifest, "d/a.jsonl"),
        lambda: execute(loaded.write_jsonl("out/a.jsonl", manifest="m.json", overwrite=True)),
        lambda: execute(unzipped.write_binary("d.zip", overwrite=True)),
    ]:
        with pytest.raises(ShardflowError, match="refusing to overwrite"):
            attempt()
    assert visible_files() == before


@pytest.mark.parametrize("is_same", [False, True])
def test_an_input_that_is_replaced_during_convert(is_same):
    save("in/a.jsonl", rows(100, 200))
    save("new.jsonl", rows(100 if is_same else 300, 200))
    shutil.copystat("in/a.jsonl", "new.jsonl")
    inputs = index_inputs(list_source(GlobSource("in/*")), FormatOptions(), lambda *_: None)
    options = ConvertOptions(output_pattern="out/{shard}.jsonl", shard_size=2000)

    def replace_input(done, _):
        if not done:  # The job is planned, and no shard is written yet.
            os.replace("new.jsonl", "in/a.jsonl")

    if is_same:
        convert_files(inputs, options, replace_input)
        assert rows_in("out") == rows(100, 200)
    else:
        with pytest.raises(ShardError, match=r"in/a\.jsonl: changed while reading"):
            convert_files(inputs, options, replace_input)
    assert not os.path.exists("new.jsonl")


def test_an_input_that_is_written_through_a_mapping_is_converted_again(cli):
    os.mkdir("in")
    values = np.lib.format.open_memmap("in/a.npy", "w+", np.int64, (3,))
    for value in (1, 2):
        values[:] = value
        settle()
        cli("convert", "in/*", "out/a.jsonl")
        execute(Dataset.from_files("in/*").load_file().write_jsonl("piped/a.jsonl", True))
        assert rows_in("out") == rows_in("piped") == [{"value": value}] * 3


@pytest.mark.parametrize("folder", ["out", ".", "{}/out"])
def test_strict_verify_finds_a_stray_beside_a_writers_outputs(folder, cli):
    save("in/a.jsonl", rows(0, 3))
    folder = folder.format(os.getcwd())
    cli("convert", "in/*", f"{folder}/{{shard}}.parquet", "--manifest", f"{folder}/m.json")
    line = ["verify", "--manifest", f"{folder}/m.json", "--strict"]
    cli(*line)
    save(f"{folder}/stray.jsonl", rows(0, 1))
    (error,) = cli(*line, code=2).json["errors"]
    assert (error.startswith("Extra file"), error.endswith("stray.jsonl")) == (True, True)


def test_overwrite_names_the_files_that_it_removes(cli):
    save("raw/a.jsonl", rows(0, 3))
    save("out/2024.jsonl", rows(9, 1))
    done = cli("convert", "raw/*", "out/{shard}.jsonl", "--overwrite")
    assert "removed 1 other file that fit the output's pattern: out/2024.jsonl" in done.err
    assert not Path("out/2024.jsonl").exists()
    assert "removed" not in cli("convert", "raw/*", "out/{shard}.jsonl", "--overwrite").err
