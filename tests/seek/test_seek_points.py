"""Seek points lead to the same rows as a read from the start, and changed bytes are an error."""

import gzip
import json
import os
import pickle
import random
import shutil
import threading

import numpy as np
import pytest
from pipelines import execute, results
from samples import NAMES, lines, plain, records, write_sample
from streams import bytes_read, filler
from support import CODECS, DATA, MIB, settle, write

import shardflow
from shardflow import Dataset, Rows, RowStream
from shardflow._seek.entry import SeekEntry
from shardflow.dataset.readers import load_file
from shardflow.errors import FormatError, InputError, ShardError
from shardflow_native import scan

pytestmark = pytest.mark.filterwarnings("ignore::shardflow.errors.ShardflowWarning")

# These can be read only from their start.
UNMARKED = {"utf-16.jsonl", "cr.txt", "changing.arrows", "fortran.npy", "a.parquet.gz"}
UNMARKED |= {"one-frame.jsonl.zst", "a.vortex"}


def indexed(folder, **options):
    return shardflow.build_manifest([folder], root=folder, seek=True, **options)


def flip(path, share):
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 1
    path.write_bytes(data)


def entry_of(manifest) -> SeekEntry:
    return Rows(manifest)._shards.access(0).source.entry


@pytest.mark.parametrize("seek", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_any_row_is_that_of_a_read_from_the_start(tmp_path, name, seek):
    whole = plain(load_file(write_sample(tmp_path, name)))
    rows = Rows(shardflow.build_manifest([tmp_path], seek=seek))
    numbers = random.Random(0).choices(range(len(whole)), k=12)
    assert plain(rows) == whole
    assert plain(rows[n] for n in [*numbers, -1, 0]) == [whole[n] for n in [*numbers, -1, 0]]
    assert plain(rows[numbers * 2]) == [whole[n] for n in numbers * 2]
    assert (len(rows._shards.access(0).layout.starts) == 1) == (name in UNMARKED) or not seek


@pytest.mark.parametrize("seek", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_every_format_streams_every_row_once(tmp_path, name, seek, monkeypatch):
    monkeypatch.setattr("shardflow.stream._mixed.shape._TINY_BYTES", 0)
    whole = sorted(map(repr, plain(load_file(write_sample(tmp_path, name)))))
    manifest = shardflow.build_manifest([tmp_path], seek=seek)
    for shuffle in (True, "shards"):
        streams = [
            RowStream(manifest, seed=1, rank=n, world_size=2, shuffle=shuffle) for n in (0, 1)
        ]
        assert sorted(repr(row) for stream in streams for row in plain(stream)) == whole


@pytest.mark.parametrize("name", NAMES)
def test_one_changed_bit_is_an_error_and_never_a_row(tmp_path, name):
    path = write_sample(tmp_path, name)
    manifest, whole = indexed(tmp_path), plain(load_file(path))
    flip(path, 0.6)
    for rows in (
        Rows(manifest),
        RowStream(manifest, seed=0, shuffle=False),
        RowStream(manifest, seed=0),
    ):
        seen = []
        with pytest.raises(FormatError, match=f"{name}: bytes .* not what they were"):
            seen += rows
        assert {*map(repr, plain(seen))} <= {*map(repr, whole)}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.warc", "a.mds", "a.npy"])
def test_changing_a_row_does_not_change_the_dataset(tmp_path, name):
    write_sample(tmp_path, name)
    rows = Rows(indexed(tmp_path))
    rows[5].clear()
    assert rows[5]


def test_a_megatron_index_and_a_small_file_are_checked_too(tmp_path):
    write_sample(tmp_path / "a", "a.bin")
    small = write(tmp_path / "b/a.jsonl", b"11\n22\n")
    for folder, path in {"a": tmp_path / "a/a.idx", "b": small}.items():
        manifest = indexed(tmp_path / folder)
        flip(path, 0.1)
        with pytest.raises(FormatError, match=f"{path.name}: bytes"):
            list(Rows(manifest))


@pytest.mark.parametrize("path", sorted((DATA / "cases/files").iterdir()), ids=lambda p: p.name)
def test_no_case_is_counted_differently(path):
    assert shardflow.build_manifest([path], seek=True) == shardflow.build_manifest([path])


def test_options_reach_the_blocks(tmp_path):
    write(tmp_path / "a/a.json", json.dumps({"first": [1], "data": records(), "last": [[2]]}))
    assert list(Rows(indexed(tmp_path / "a", field="data"))) == records()
    write(
        tmp_path / "b/a.csv",
        b"title\n" + b"".join(b'%d|"a\\"\n%d"\n' % (n, n) for n in range(9000)),
    )
    manifest = indexed(tmp_path / "b", skip_rows=1, header=False, delimiter="|", escape="\\")
    assert Rows(manifest)[8000] == {"column_1": "8000", "column_2": 'a"\n8000'}
    assert len(entry_of(manifest).rows) > 9


def test_a_row_costs_the_same_anywhere_and_a_plan_skips_too(tmp_path):
    write(tmp_path / "d/a.jsonl", lines(60_000))
    shardflow.save_manifest(indexed(tmp_path / "d"), tmp_path / "m.json")
    rows = Rows(tmp_path / "m.json")
    rows[30_000]
    for number in (59_999, 0):
        before = bytes_read()
        assert rows[number]["id"] == number
        assert bytes_read() - before < 200_000
    options = {"seed": 0, "worker_count": 20, "strategy": "exact"}
    plans = shardflow.plan_all_workers(shardflow.load_manifest(tmp_path / "m.json"), **options)
    plan = max(plans.values(), key=lambda plan: plan.records[0].row_start)
    write(tmp_path / "plan.json", json.dumps(plan.to_dict()))
    dataset, before = Dataset.from_plan(tmp_path / "plan.json").load_jsonl(), bytes_read()
    assert results(dataset) == records(60_000)[57_000:]
    assert bytes_read() - before < len(lines(60_000)) // 4
    flip(tmp_path / "d/a.jsonl", 0.99)
    with pytest.raises(ShardError, match="not what they were"):
        results(dataset)
    flip(tmp_path / "d/a.jsonl", 0.99)
    os.remove(tmp_path / "m.json.seek")
    assert len(results(dataset)) == 3000


@pytest.mark.parametrize("name", [n for n in NAMES if n.startswith(("members", "win", "a.warc"))])
def test_they_are_small_and_the_same_however_the_file_is_read(tmp_path, name):
    size, found = write_sample(tmp_path / "d", name).stat().st_size, set()
    for number, options in enumerate([{"threads": 1}, {"threads": 4}, {"io": "direct"}]):
        shardflow.save_manifest(indexed(tmp_path / "d", **options), tmp_path / f"{number}.json")
        found.add((tmp_path / f"{number}.json.seek").read_bytes())
    assert len(found) == 1
    assert len(found.pop()) <= 0.005 * size


def test_files_that_are_decoded_in_step_or_in_parallel_have_the_same_points(tmp_path):
    data = lines(60_000)
    members = b"".join(
        gzip.compress(data[at : at + 3 * MIB], 1) for at in range(0, len(data), 3 * MIB)
    )
    for number, packed in enumerate([gzip.compress(data, 1), members, gzip.compress(data, 0)]):
        write(tmp_path / f"{number}.jsonl.gz", packed)
    together = Rows(indexed(tmp_path, threads=1))
    for number in range(3):
        alone = shardflow.build_manifest([tmp_path / f"{number}.jsonl.gz"], seek=True, threads=4)
        points = together._shards.access(number).source.entry.points
        assert len(points) > 2
        assert np.array_equal(points, entry_of(alone).points)
        assert together[60_000 * number + 55_555] == records(60_000)[55_555]


@pytest.mark.parametrize("codec", CODECS)
def test_our_writers_make_files_that_can_be_entered(tmp_path, codec):
    rows = [{"id": n, "text": filler(n, 10) * 40} for n in range(30_000)]
    execute(Dataset.from_list([rows]).flat_map(iter).write_jsonl(f"{tmp_path}/a.jsonl.{codec}"))
    manifest = indexed(tmp_path)
    entry = entry_of(manifest)
    assert np.diff(entry.points["decoded"], append=entry.decoded_size).max() == 4 * MIB
    assert Rows(manifest)[-1] == rows[-1]
    assert scan([tmp_path / f"a.jsonl.{codec}"])[0].row_count == 30_000


@pytest.fixture
def data(cli, tmp_path):
    for number in range(4):
        write(tmp_path / f"d/{number}.jsonl", lines(1500 + number))
    write(tmp_path / "d/small.jsonl", b'{"id": -1}\n')
    settle()
    cli("index", "d", "--seek", "-o", "m.json")
    return list(Rows("m.json"))


def test_an_update_keeps_them_and_reads_only_what_it_must(cli, tmp_path, data):
    write(tmp_path / "d/1.jsonl", lines(2000))
    os.remove("d/2.jsonl")
    settle()
    running = Rows("m.json")
    assert "1 hashed, 3 reused" in cli("index", "d", "--update", "-o", "m.json").err
    cli("index", "d", "--seek", "--no-cache", "-o", "fresh.json")
    assert (tmp_path / "m.json.seek").read_bytes() == (tmp_path / "fresh.json.seek").read_bytes()
    assert [running[0], running[-2]] == [data[0], data[-2]]
    cli("index", "d", "-o", "plain.json")
    assert "3 hashed, 1 reused" in cli("index", "d", "--update", "--seek", "-o", "plain.json").err
    assert (tmp_path / "plain.json.seek").read_bytes() == (tmp_path / "m.json.seek").read_bytes()


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.999])
def test_a_damaged_seek_file_is_an_error_that_an_update_mends(cli, tmp_path, data, share):
    sound = (tmp_path / "m.json.seek").read_bytes()
    flip(tmp_path / "m.json.seek", share)
    with pytest.raises(FormatError, match=r"m\.json\.seek: .*index --seek --update"):
        list(Rows("m.json"))
    if share == 0:
        assert "it is not a seek file" in cli("index", "d", "--seek", "-o", "m.json", code=1).err
        os.remove("m.json.seek")
    cli("index", "d", "--seek", "--update", "-o", "m.json")
    assert (tmp_path / "m.json.seek").read_bytes() == sound


def test_parts_merge_and_the_result_moves_with_its_data(cli, tmp_path, data):
    for part in range(3):
        cli("index", "d", "--seek", "--part", f"{part}/3", "-o", f"parts/{part}.json")
    cli("merge", *(f"parts/{part}.json" for part in range(3)), "-o", "out/m.parquet")
    assert (tmp_path / "out/m.parquet.seek").read_bytes() == (tmp_path / "m.json.seek").read_bytes()
    cli("sync", "--manifest", "out/m.parquet", "--to", "copy")
    for suffix in ("", ".seek"):
        os.rename(f"out/m.parquet{suffix}", f"out/renamed{suffix}")
    shutil.rmtree("d")
    assert list(Rows("out/renamed", base_dir="copy")) == data
    assert "seek_points" not in json.loads(cli("merge", "m.json").out)


def test_mistakes_are_refused(cli, tmp_path, data):
    assert "needs -o" in cli("index", "d", "--seek", code=2).err
    assert "--no-rows" in cli("index", "d", "--seek", "--no-rows", "-o", "x.json", code=1).err
    cli("index", "d", "--seek", "--part", "0/2", "-o", "0.json")
    cli("index", "d", "--part", "1/2", "-o", "1.json")
    assert "differ in --seek" in cli("merge", "0.json", "1.json", "-o", "x.json", code=1).err
    write(tmp_path / "notes.json.seek", b"mine")
    with pytest.raises(InputError, match="refusing to overwrite"):
        shardflow.save_manifest(shardflow.load_manifest("m.json"), "notes.json")
    assert not os.path.exists("notes.json")
    os.remove("m.json.seek")
    with pytest.raises(FormatError, match="seek file is missing"):
        RowStream("m.json", seed=0)
    assert "m.json.seek is missing" in cli("verify", "--manifest", "m.json").err
    assert "seek points are lost" in cli("index", "d", "--update", "-o", "m.json").err


@pytest.mark.parametrize("hidden", [[], ["--hidden"]])
def test_the_seek_file_may_lie_among_the_data(cli, data, hidden):
    for _ in range(2):
        cli("index", "d", "--seek", *hidden, "-o", "d/m.json")
    assert list(Rows("d/m.json")) == data
    cli("verify", "--manifest", "d/m.json", "--strict")
    cli("index", "--check", "d/m.json")


def test_an_interrupted_run_is_not_read_again(tmp_path, monkeypatch, cache_folder):
    write(tmp_path / "a.jsonl", lines(60_000))
    settle()
    with monkeypatch.context() as patch:
        patch.setattr("shardflow.index.indexer.version_for", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError) as caught:
            indexed(tmp_path, cache=True)
    del caught
    (spool,) = (cache_folder / "spools").iterdir()
    spool.write_bytes(spool.read_bytes() + spool.read_bytes()[:99])
    before, manifest = bytes_read(), indexed(tmp_path, update=True, io="read")
    assert bytes_read() - before < MIB
    assert Rows(manifest)[-1]["id"] == 59_999
    del manifest
    assert not spool.exists()


def test_rows_is_a_sequence(tmp_path):
    for number, count in enumerate([1500, 0, 3]):
        write(tmp_path / f"day={number}/a.jsonl", lines(count))
    whole = [row | {"day": day} for day, count in [(0, 1500), (2, 3)] for row in records(count)]
    rows = Rows(manifest := indexed(tmp_path))
    assert (len(rows), rows[np.int64(1500)], rows[-1]) == (1503, whole[1500], whole[-1])
    assert [rows[1498:], rows[::-500], rows[5:2]] == [whole[1498:], whole[::-500], []]
    assert rows[np.array([9, 1502, 9])] == [whole[9], whole[1502], whole[9]]
    assert pickle.loads(pickle.dumps(rows))[7] == whole[7]
    assert Rows(manifest, columns=["day", "id"], transform=str)[1501] == "{'day': 2, 'id': 1}"
    for index, error in [(1503, IndexError), ([-1504], IndexError), ("id", TypeError)]:
        with pytest.raises(error):
            rows[index]
    with pytest.raises(TypeError):
        rows[[True, False]]

    def read(seed):
        numbers = random.Random(seed).choices(range(1503), k=300)
        right.append([rows[n] for n in numbers] == [whole[n] for n in numbers])

    right, threads = [], [threading.Thread(target=read, args=[n]) for n in range(6)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert right == [True] * 6
