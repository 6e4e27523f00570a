"""Seek points, the mixed stream and its cache, on a store that counts what it sends."""

import multiprocessing
import re
from pathlib import Path

import pytest
from samples import NAMES, plain, write_sample
from streams import global_batches, ids, indexed, ranks

import shardflow
from shardflow import Rows, RowStream
from shardflow.errors import FormatError

URL = "s3://bucket/m.json"


def upload(fake, folder):
    fake.objects |= {f"d/{path.name}": path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def local(cli, fake, tmp_path):
    """Index the same data on the disk and in the store."""
    manifest = indexed(tmp_path / "d", [1500, 1700, 1900, 9], padding=2000, seek=True)
    upload(fake, "d")
    cli("index", "s3://bucket/d", "--seek", "-o", URL)
    fake.requests.clear()
    return manifest


def sent(fake):
    total = sum(request.sent for request in fake.downloads() if "/d/" in request.path)
    fake.requests.clear()
    return total


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


@pytest.mark.filterwarnings("ignore::shardflow.errors.ShardflowWarning")
@pytest.mark.parametrize("seek", [True, False])
def test_every_format_gives_the_order_that_it_does_on_a_disk(fake, tmp_path, seek):
    # The text formats differ only after their bytes are fetched, so one stands for them.
    for name in (
        n for n in NAMES if not re.search("json|txt|[ct]sv", n) or n == "members.jsonl.gz"
    ):
        write_sample(tmp_path, name)
    upload(fake, tmp_path)
    here, there = (shardflow.build_manifest([at], seek=seek) for at in (tmp_path, "s3://bucket/d"))
    assert plain(RowStream(there, seed=0)) == plain(RowStream(here, seed=0))
    assert plain(Rows(there)[::-2997]) == plain(Rows(here)[::-2997])


def test_ranks_download_little_twice_and_one_row_takes_one_block(fake, local):
    options = {"batch_size": 32, "remainder": "keep"}
    assert global_batches(ranks(URL, 8, **options)) == global_batches(ranks(local, 8, **options))
    assert sent(fake) < 1.5 * local.total_size_bytes
    assert Rows(URL)[4000]["id"] == 4000
    assert sent(fake) < 100_000


def read_epochs(rank):
    stream = RowStream(URL, seed=0, rank=rank, world_size=3, cache_dir="cache")
    seen = ids(stream)
    stream.set_epoch(1)
    return seen + ids(stream)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_node_downloads_each_byte_once_for_all_ranks_and_epochs(fake, local):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        seen = sorted(row for rows in pool.map(read_epochs, range(3)) for row in rows)
    assert seen == sorted([*range(local.total_rows)] * 2)
    assert sent(fake) == local.total_size_bytes
    largest = max(files_in("cache"), key=lambda path: path.stat().st_size)
    largest.write_bytes(bytes(largest.stat().st_size))
    assert ids(RowStream(URL, seed=0, shuffle="shards", cache_dir="cache")) != []
    assert sent(fake) == 1 << 20


def test_the_cache_keeps_to_its_limit_and_to_its_own_files(fake, local):
    Path("cache").mkdir()
    Path("cache/mine").write_text("mine")
    assert ids(RowStream(URL, seed=0, cache_dir="cache", cache_limit="4MB")) == ids(
        RowStream(local, seed=0)
    )
    assert 2e6 < sum(path.stat().st_size for path in files_in("cache")) <= 4e6 + 12
    RowStream(URL, seed=0, cache_dir="cache", cache_limit=2 << 20)
    assert sum(path.stat().st_size for path in files_in("cache")) <= 2 << 20
    assert Path("cache/mine").exists()


def test_a_changed_object_is_an_error_and_does_not_stay_in_the_cache(fake, local):
    sound = fake.objects["d/01.jsonl"]
    fake.objects["d/01.jsonl"] = sound.replace(b"row 2000", b"row 0002")
    with pytest.raises(FormatError, match=r"s3://bucket/d/01\.jsonl: bytes"):
        list(RowStream(URL, seed=0, cache_dir="cache"))
    fake.objects["d/01.jsonl"] = sound
    assert Rows(URL, cache_dir="cache")[2000]["text"].startswith("row 2000")


def test_an_update_and_a_merge_keep_them_in_a_store(cli, fake, local):
    sound = fake.objects["m.json.seek"]
    assert "0 hashed" in cli("index", "s3://bucket/d", "--update", "-o", URL).err
    cli("merge", URL, "-o", "here.json")
    shardflow.save_manifest(local, "local.json")
    assert {Path(f"{n}.json.seek").read_bytes() for n in ("here", "local")} == {sound}
    assert fake.objects["m.json.seek"] == sound
