"""Too little memory or too few descriptors, and input that would take too much of either."""

import errno
import itertools
import json
import lzma
import mmap
import os
import struct
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from support import (
    CODECS,
    MIB,
    interrupt,
    needs_linux,
    output_of,
    python,
    reading,
    settle,
    write,
)

from shardflow import build_manifest
from shardflow.dataset import Dataset
from shardflow.dataset.readers import load_file
from shardflow.errors import ShardError

pytestmark = needs_linux

CAP = """
import re, resource, sys
import pyarrow.parquet, shardflow_native
import shardflow._rows.readers.parquet_arrow, shardflow._rows.readers.text
from shardflow.cli import run
def cap(mebibytes):
    used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (used + (mebibytes << 20),) * 2)
"""


def capped(mebibytes, code, *arguments):
    """Run code with only this much more address space than the imports took."""
    env = os.environ | {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    return python(f"{CAP}\ncap({mebibytes})\n{code}", *arguments, env=env)


def capped_command(mebibytes, *arguments):
    return capped(mebibytes, "sys.exit(run(sys.argv[1:]))", *arguments)


def assert_out_of_memory(done):
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert line.endswith(("Cannot allocate memory", "out of memory"))


def long_window(data):
    options = zstandard.ZstdCompressionParameters(window_log=31, write_content_size=False)
    packer = zstandard.ZstdCompressor(compression_params=options).compressobj()
    return packer.compress(data) + packer.flush()


def long_dictionary(data):
    options = {"id": lzma.FILTER_LZMA2, "dict_size": 128 * MIB, "mf": lzma.MF_HC3}
    return lzma.compress(data, filters=[options])


def repeated(start, unit, mebibytes, end):
    """A small zstd file that unpacks to a large one."""
    pack = CODECS["zst"][1]
    return pack(start) + pack(unit * (MIB // len(unit))) * mebibytes + pack(end)


def with_footer(path, magic, length):
    with open(path, "wb") as file:
        file.write(magic)
        file.seek(length + 100)
        file.write(struct.pack("<I", length) + magic)
    return path


@pytest.mark.parametrize(("suffix", "pack"), [("zst", long_window), ("xz", long_dictionary)])
def test_a_lack_of_memory_is_neither_recorded_nor_cached(cli, suffix, pack):
    path = write(f"d/a.jsonl.{suffix}", pack(b"{}\n" * 3))
    settle()
    assert_out_of_memory(capped_command(64, "index", "d"))
    assert_out_of_memory(capped_command(64, "head", path))
    (record,) = cli("index", "d", "--update").json["records"]
    assert (record["row_count"], record.get("problem")) == (3, None)


@pytest.mark.parametrize("room", [48, 140, 200])
@pytest.mark.parametrize("names", [["a.jsonl", "b.jsonl"], ["a.jsonl.zst"]], ids=["plain", "lone"])
def test_buffers_that_only_add_speed_give_way(names, room, tmp_path):
    lines = b"".join(b'"%s"\n' % os.urandom(511).hex().encode() for _ in range(1024))
    data = CODECS["zst"][1](lines) if len(names) == 1 else lines
    paths = [write(tmp_path / name, data * 100) for name in names]
    done = capped_command(room, "index", *paths, "--io", "direct", "--threads", "4")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["total_rows"] == 102_400 * len(names)


@pytest.mark.parametrize(
    ("name", "data", "room"),
    [
        ("a.jsonl.zst", long_window(b"{}\n"), 32),
        ("a.arrows.zst", repeated(b"\xff" * 4 + struct.pack("<I", 200 * MIB), b"x", 200, b""), 32),
        ("a.parquet.zst", repeated(b"PAR1", b"\1", 100, b""), 32),
    ],
    ids=["window", "metadata", "kept tail"],
)
def test_scans_and_streams_fail_with_enomem(tmp_path, name, data, room):
    code = """
print(shardflow_native.scan(sys.argv[1:], threads=1)[0].error.errno)
scanner = shardflow_native.Scanner(sys.argv[1])
scanner.update(open(sys.argv[1], "rb").read())
try:
    scanner.finish()
except OSError as error:
    print(error.errno)
"""
    done = capped(room, code, write(tmp_path / name, data))
    assert done.stdout.split() == [str(errno.ENOMEM)] * 2, done.stderr


def test_bzip2_without_room_for_a_block(tmp_path):
    code = """
import bz2
data, scanner = bz2.compress(b"{}\\n"), shardflow_native.Scanner("a.jsonl.bz2")
cap(2)
held = []
try:
    while True:
        held.append(bytearray(1 << 20))
except MemoryError:
    held.pop()
scanner.update(data)
try:
    print(scanner.finish())
except OSError as error:
    print(error.errno)
"""
    assert output_of(CAP + code) == str(errno.ENOMEM)


def test_a_manifest_is_not_called_damaged_for_lack_of_memory(cli):
    write("d/a.jsonl")
    write("m.json.zst", long_window(cli("index", "d").out.encode()))
    assert_out_of_memory(capped_command(64, "inspect", "--manifest", "m.json.zst"))


@pytest.mark.parametrize(
    ("name", "start", "unit", "end"),
    [
        ("a.jsonl", b'{"a": "', b"x", b'"}\n'),
        ("a.json", b'["', b"x", b'"]'),
        ("a.txt", b"", b"x", b"\n"),
        ("a.csv", b'a,b\n1,"', b"x", b'"\n'),
        ("a.csv", b"a,b\n" + b"1,2\n" * 99_999, b",", b"\n"),
    ],
    ids=["jsonl", "json", "text", "long cell", "many cells"],
)
@pytest.mark.parametrize("room", [50, 200])
def test_head_on_a_huge_record(tmp_path, name, start, unit, end, room):
    path = write(tmp_path / f"{name}.zst", repeated(start, unit, 100, end))
    assert_out_of_memory(capped_command(room, "head", path, "-n", "100000"))


def test_head_on_a_huge_parquet_value(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": ["x" * (100 * MIB)]}), path, compression="zstd")
    assert_out_of_memory(capped_command(64, "head", path))


@pytest.mark.parametrize("room", [150, 220])
def test_head_on_a_sound_footer_that_does_not_fit(tmp_path, room):
    table = pa.table({"a": [1]}).replace_schema_metadata({"key": "x" * (20 * MIB)})
    pq.write_table(table, tmp_path / "a.parquet")
    assert_out_of_memory(capped_command(room, "head", tmp_path / "a.parquet"))


@pytest.mark.parametrize(("name", "magic"), [("a.parquet", b"PAR1"), ("a.arrow", b"ARROW1")])
def test_a_huge_footer(tmp_path, name, magic):
    path = with_footer(tmp_path / name, magic, 200 * MIB)
    assert_out_of_memory(capped_command(64, "index", path))
    assert_out_of_memory(capped_command(64, "head", path))
    done = capped_command(64, "head", with_footer(path, magic, 300 * MIB))
    assert (done.returncode, "limit of 256 MiB" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("a.jsonl", b"", b'{"a": "1"}\n'),
        ("a.json", b"", b'[{"a": "1"}]'),
        ("a.json", b"[", b'{"a": "1"}]'),
        ("a.json", b'[{"a": "1"}', b"]"),
        ("a.csv", b"a\n", b"1\n"),
    ],
)
def test_blank_lines_take_no_memory(tmp_path, name, start, end):
    path = write(tmp_path / f"{name}.zst", repeated(start, b"\n", 100, end))
    done = capped_command(64, "head", path)
    assert (done.returncode, done.stdout) == (0, '{"a":"1"}\n'), done.stderr


def test_lines_keep_their_numbers_after_blank_ones(cli):
    write("a.jsonl", b"\n" * 600_000 + b"{}\n{,}\n{}\n")
    assert "line 600002:" in cli("head", "a.jsonl", code=1).err


def test_ctrl_c_stops_head_among_blank_lines(tmp_path):
    path = write(tmp_path / "a.jsonl.zst", repeated(b"{}\n", b"\n", 20_000, b"{}\n"))
    with reading("head", path, shard=path) as process:
        _, seconds = interrupt(process)
    assert process.returncode == 130
    assert seconds < 1


@pytest.mark.parametrize("call", ["build_manifest([path])", "list(load_file(path))"])
def test_vortex_without_descriptors_is_not_damaged(tmp_path, call):
    vortex = pytest.importorskip("vortex")
    vortex.io.write(pa.table({"a": [1]}), str(tmp_path / "a.vortex"))
    script = f"""
        import os, resource, sys, vortex
        from shardflow import build_manifest
        from shardflow.dataset.readers import load_file
        path, real_open = sys.argv[1], vortex.open
        def starved(*arguments, **options):
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
            return real_open(*arguments, **options)
        vortex.open = starved
        try:
            {call}
        except OSError as error:
            print(error.errno)
    """
    assert output_of(script, tmp_path / "a.vortex") == str(errno.EMFILE)


def link_to_each_other(count):
    for n in range(count):
        write(f"d/{n}/a.jsonl")
    for a, b in itertools.permutations(range(count), 2):
        os.symlink(f"../{b}", f"d/{a}/to{b}")


@pytest.mark.parametrize("count", [5, 7, 12])
def test_folders_that_link_to_each_other(cli, count):
    link_to_each_other(count)
    for arguments in (["d"], ["d/**/*.jsonl"], ["d", "--skip-unreadable", "--threads", "8"]):
        cli("index", *arguments, code=1).assert_refused("d", "link to each other")
    assert len(cli("index", "d", "--exclude", "to*").paths) == count


def test_links_that_multiply_without_a_loop(cli):
    write("d/30/a.jsonl")
    for n, name in itertools.product(range(30), "ab"):
        os.makedirs(f"d/{n}", exist_ok=True)
        os.symlink(f"../{n + 1}", f"d/{n}/{name}")
    cli("index", "d/0", code=1).assert_refused("link to each other")


def test_many_links_to_one_folder_are_all_followed(cli):
    write("d/real/a.jsonl")
    for n in range(200):
        os.symlink("real", f"d/{n}")
    assert len(cli("index", "d").paths) == 201


@pytest.mark.parametrize("place", [None, "/dev/shm"])
@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_update_sees_a_write_through_a_mapping(cli, place, is_mapped_first):
    with tempfile.TemporaryDirectory(dir=place or ".") as folder:
        path = write(f"{folder}/a.bin", bytes(8192))
        if not is_mapped_first:
            settle()
            cli("index", folder)
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            for _ in range(3):
                mapped[0] += 1
                settle()
                (record,) = cli("index", folder, "--update").json["records"]
                assert record["sha256"] == build_manifest([path]).records[0].sha256


def write_json(rows):
    return write("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(params=["parquet", "vortex"])
def output(request):
    if request.param == "vortex":
        pytest.importorskip("vortex")
    return f"out.{request.param}"


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: {"a": [{"b": row}]}])
def test_rows_with_keys_of_their_own(cli, output, wrap):
    write_json(wrap({f"k{n}": n}) for n in range(10_000))
    cli("convert", "a.jsonl", output, code=1).assert_refused("a.jsonl", "5,000 extra columns")
    assert not Path(output).exists()


def test_map_batches_has_the_limit_on_columns(cli):
    write_json({f"k{n}": n} for n in range(10_000))
    with pytest.raises(ShardError, match="5,000 extra columns"):
        list(Dataset.from_files("a.jsonl").load_file().map_batches(lambda batch: batch))


def test_wide_rows_make_a_wide_table(cli):
    write_json([{f"k{n}": n for n in range(6000)}] * 2)
    cli("convert", "a.jsonl", "out.parquet")
    assert pq.read_metadata("out.parquet").num_columns == 6000


@pytest.mark.parametrize("in_lists", [False, True])
def test_what_is_nested_is_read_back_or_refused(cli, output, in_lists):
    def nested(depth):
        start, end = ("[", "]") if in_lists else ('{"a":', "}")
        return f'{{"c":{start * depth}1{end * depth}}}\n'

    deepest = 30 if output.endswith("vortex") else 49 if in_lists else 98
    for depth in (deepest + 1, 100, 250, 400):
        write("a.jsonl", nested(depth))
        cli("convert", "a.jsonl", output, code=1).assert_refused("a.jsonl", "'c'")
        assert not Path(output).exists()
    write("a.jsonl", nested(deepest))
    cli("convert", "a.jsonl", output)
    assert list(load_file(output)) == [json.loads(nested(deepest))]
