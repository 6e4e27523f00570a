"""Everything that takes a path, on MinIO, the GCS emulator, our own Azure and a web server."""

import base64
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import servers
from botocore.client import BaseClient
from pipelines import TYPED_SUFFIXES, save
from streams import ids, indexed
from support import DATA, json_lines, write

import shardflow
from shardflow import Checkpoint, Context, Dataset, RowStream, col
from shardflow._storage.registry import remote_store
from shardflow.dataset import counters
from shardflow.dataset.readers import load_file, load_zip_members
from shardflow.dataset.writers import write_jsonl_file
from shardflow.errors import ShardError, StoreError


@pytest.fixture
def azure(fake):
    return servers.AzureBucket(fake)


@pytest.fixture(params=["s3", "gcs", "azure"])
def bucket(request):
    return request.getfixturevalue(request.param)


def comparable(outcome):
    return {k: v for k, v in outcome.json.items() if k not in ("root", "selection")}


@pytest.mark.parametrize("flags", [[], ["--hash", "both", "--deep"], ["--no-rows"]], ids=str)
def test_a_bucket_is_indexed_as_its_local_copy_is(cli, bucket, flags):
    url = bucket.upload(DATA / "cases/files", "data")
    remote, local = cli("index", url, *flags), cli("index", str(DATA / "cases/files"), *flags)
    assert (remote.json["root"], comparable(remote)) == (url, comparable(local))
    assert remote.err == local.err


def test_verify_checks_an_upload_and_a_download(cli, bucket):
    indexed("d", [3, 0, 5])
    url = bucket.upload("d", "up")
    cli("index", "d", "--root", "d", "-o", "local.json")
    cli("index", url, "-o", f"{url}/m.json")
    cli("index", url, "-o", f"{url}/m.json", "--update")
    cli("verify", "--manifest", f"{url}/m.json", "--strict")
    cli("verify", "--manifest", f"{url}/m.json", "--base-dir", "d")
    cli("verify", "--manifest", "local.json", "--base-dir", f"{url}/", "--quick")
    cli("diff", "local.json", f"{url}/m.json")

    bucket.put("up/00.jsonl", open("d/00.jsonl", "rb").read().upper())  # noqa: SIM115
    write("d/new.jsonl")
    cli("index", "d", "--root", "d", "-o", "local.json")
    report = cli("verify", "--manifest", "local.json", "--base-dir", url, "--strict", code=2).out
    for words in ("Checksum mismatch for 00", "Missing shard path: new", "Extra file: m.json"):
        assert words in report


def test_patterns_and_filters_pick_what_they_would_on_a_disk(cli, s3):
    for name in ["a/1.jsonl", "a/2.csv", "a/.h.jsonl", "a/b/3.jsonl", "d[1]/4.jsonl", "d1/5.jsonl"]:
        write(f"x/{name}")
    url = s3.upload("x", "x")
    for pattern, *flags in [
        ["/a/*.jsonl"],
        ["/**/*.jsonl", "--no-hidden"],
        ["/{a,d1}", "--exclude", "b"],
        ["/d[1]"],
        ["/d[1]/*.jsonl"],
        ["/d[0-9]/*"],
        ["/a*", "--include", "*.csv"],
        ["/a/1.jsonl"],
        ["/a/"],
    ]:
        local = cli("index", os.path.abspath("x") + pattern, *flags)
        assert cli("index", url + pattern, *flags).paths == local.paths, pattern
        names = [
            entry.path
            for entry in shardflow.dataset.resolve_glob(
                shardflow.dataset.GlobSource("x" + pattern, True)
            )
        ]
        remote = shardflow.dataset.resolve_glob(shardflow.dataset.GlobSource(url + pattern, True))
        assert [entry.path for entry in remote] == [f"{s3.url}/{name}" for name in names], pattern
    assert len(cli("index", s3.url, "--hidden").paths) == 6
    cli("index", f"{url}/*.txt", code=1).assert_refused("no file matches")
    cli("index", f"{url}/absent", code=1).assert_refused("No such file")
    cli("index", url, "x", code=1).assert_refused("cannot be in one manifest")
    cli("index", url, "-o", f"{url}/a/1.jsonl", code=1).assert_refused("refusing to overwrite")
    cli("index", url, "-o", "s3://absent/m.json", code=1).assert_refused("no such bucket")


def test_parts_plans_and_exports(cli, s3):
    indexed("d", [3, 4, 5])
    url = s3.upload("d", "d")
    for part in range(2):
        cli("index", url, "--part", f"{part}/2", "-o", f"{s3.url}/{part}.json.zst")
    manifest = f"{s3.url}/m.parquet"
    cli("merge", f"{s3.url}/0.json.zst", f"{s3.url}/1.json.zst", "-o", manifest)
    assert shardflow.load_manifest(manifest).to_dict() == cli("index", url).json
    cli("plan", "--manifest", manifest, "--seed", "1", "--strategy", "exact", "-o", f"{s3.url}/p")
    assert sorted(ids(Dataset.from_plan(f"{s3.url}/p").load_file())) == list(range(12))
    cli("verify", "--manifest", manifest, "--plan", f"{s3.url}/p")
    cli("export", "--manifest", manifest, "--format", "sha256sum", "-o", f"{s3.url}/SHA256SUMS")
    cli("verify", "--manifest", f"{s3.url}/SHA256SUMS", "--base-dir", url)
    assert json.loads(cli("head", "--manifest", manifest, "-n", "1").out)["id"] == 0
    assert [key for key in s3.keys() if "tmp" in key] == []  # noqa: SIM118


def test_an_etag_or_a_composite_checksum_is_never_a_digest(cli, s3):
    data, asked = json_lines(450_000), {"Bucket": s3.name, "ChecksumAlgorithm": "SHA256"}
    for key, size in [("d/one.jsonl", 5 << 20), ("d/two.jsonl", 6 << 20)]:
        upload = {
            "Key": key,
            "UploadId": s3.client.create_multipart_upload(Key=key, **asked)["UploadId"],
        }
        parts = []
        for number, start in enumerate(range(0, len(data), size), 1):
            sent = s3.client.upload_part(
                Body=data[start : start + size], PartNumber=number, **upload, **asked
            )
            parts.append({"PartNumber": number} | {k: sent[k] for k in ("ETag", "ChecksumSHA256")})
        s3.client.complete_multipart_upload(
            Bucket=s3.name, MultipartUpload={"Parts": parts}, **upload
        )
    digest = hashlib.sha256(data)
    s3.put("d/whole.jsonl", data, ChecksumSHA256=base64.b64encode(digest.digest()).decode())
    records = cli("index", f"{s3.url}/d", "--trust-store").json["records"]
    assert {record["sha256"] for record in records} == {digest.hexdigest()}
    assert [record.get("sha256_reported") for record in records] == [None, None, True]


def test_credentials_from_options_and_profiles_stay_secret(cli, s3, monkeypatch):
    s3.put("d/a.jsonl", b"1\n")
    for name in servers.s3_environment(""):
        monkeypatch.delenv(name)
    url, endpoint = f"{s3.url}/d", f"--storage-option=s3.endpoint_url={s3.endpoint}"
    login = [endpoint, f"--storage-option=key={servers.KEY}"]
    good = cli("index", url, *login, f"--storage-option=secret={servers.SECRET}")
    bad = cli("index", url, *login, "--storage-option=secret=1234567", code=1)
    bad.assert_refused("access is denied")
    assert (servers.SECRET in str(good), "1234567" in str(bad)) == (False, False)
    cli("index", url, endpoint, code=1).assert_refused("no credentials", "anon=true")
    cli("index", url, endpoint, "--storage-option=anon=true", code=1).assert_refused("denied")
    cli("index", url, "--storage-option=sekret=1", code=1).assert_refused("no storage option")

    keys = f"aws_access_key_id={servers.KEY}\naws_secret_access_key={servers.SECRET}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write("login", f"[team]\n{keys}")))
    monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", s3.endpoint)
    assert cli("index", url, "--storage-option=profile=team").json == good.json


def test_minio_accepts_the_extensions_signatures(s3, monkeypatch):
    names = sorted(["a b.txt", "c+d.txt", "e%20f.txt", "g?h#i.txt", "j/日本~*.txt", "k=l&m.txt"])
    for name in names:
        s3.put(f"d/{name}", name.encode())
    calls, call = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *a: calls.append(a[1]) or call(*a))
    records = shardflow.build_manifest(f"{s3.url}/d").records
    assert [(r.path, r.size_bytes) for r in records] == [(n, len(n.encode())) for n in names]
    calls.clear()
    shardflow.build_manifest(f"{s3.url}/d", io_depth=1)
    assert calls.count("GetObject") == 1  # to learn the route


def test_options_reach_every_call_and_worker_and_no_other(s3, monkeypatch, tmp_path):
    indexed(tmp_path, [3, 4])
    url = s3.upload(tmp_path, "d")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    given = {"storage_options": {"key": servers.KEY, "secret": servers.SECRET}}
    manifest = shardflow.build_manifest(url, **given)
    shardflow.save_manifest(manifest, f"{s3.url}/m.json", **given)
    assert (
        shardflow.verify_manifest(shardflow.load_manifest(f"{s3.url}/m.json", **given), **given)
        == []
    )
    assert len(ids(RowStream(f"{s3.url}/m.json", seed=0, **given))) == 7
    Checkpoint.open(f"{s3.url}/c.json", manifest, **given).mark_processed("00.jsonl")
    assert len(Checkpoint.load(f"{s3.url}/c.json", **given).processed) == 1
    write_jsonl_file([1], f"{s3.url}/e.jsonl", **given)
    assert list(load_file(f"{s3.url}/e.jsonl", **given)) == [1]

    source = Dataset.from_files(f"{url}/*", **given).load_file()
    written = Dataset.from_list([1]).write_jsonl(f"{s3.url}/out/{{shard}}.jsonl", **given)
    assert Context().execute(source.count()).results == [7]
    assert Context().execute(written).manifest.total_rows == 1
    assert Context(**given).execute(
        Dataset.from_manifest(manifest).load_file().count()
    ).results == [7]
    assert servers.SECRET not in f"{source.source} {written} {written.explain()}"
    rows = iter(source)
    next(rows)
    with pytest.raises(StoreError, match="denied"):
        shardflow.build_manifest(url)
    assert len(list(rows)) == 6


@pytest.mark.parametrize("suffix", [*TYPED_SUFFIXES, "jsonl.gz"])
def test_every_format_streams_and_resumes(s3, tmp_path, suffix):
    manifest = indexed(tmp_path, [11, 2, 7], suffix)
    url = s3.upload(tmp_path, "d")
    first = RowStream(manifest, seed=1, base_dir=url)
    seen = ids(itertools.islice(first, 5))
    for rank in range(2):
        stream = RowStream(manifest, seed=1, rank=rank, world_size=2, base_dir=url)
        stream.load_state_dict(first.state_dict())
        seen += ids(stream)
    assert sorted(seen) == list(range(20))


def test_a_failed_job_keeps_its_shuffle_in_the_store_and_ends_as_one_table(bucket, tmp_path):
    def counted(n):
        counters.pipeline.update_counter("made", 1)
        return {"n": n or 0.5}

    def gate(row):
        assert not os.path.exists(failing)
        return row

    failing, spill = write(tmp_path / "fail"), f"{bucket.url}/spill"
    rows = Dataset.from_list(range(6)).map(counted).shuffle(0).map(gate)
    job = rows.write_parquet(f"{bucket.url}/out/{{shard}}.parquet", skip_existing=True)
    with Context(spill_dir=spill) as context:
        with pytest.raises(ShardError):
            context.execute(job)
        failing.unlink()
        result = context.execute(job)
        context.execute(rows.map(lambda _: [1, 2]).write_tokens(f"{bucket.url}/t/{{shard}}.bin"))
    assert ("made" in result.counters, len(result.manifest.schemas)) == (False, 1)
    assert result.manifest.records == shardflow.build_manifest([f"{bucket.url}/out"]).records
    assert shardflow.build_manifest([f"{bucket.url}/t"]).total_tokens == 12
    assert remote_store(spill).names(spill, deep=True) == []


def test_a_pipeline_gives_the_same_bytes_and_resumes(bucket, tmp_path):
    def job(source, folder):
        return (
            Dataset.from_files(f"{source}/**/*.parquet")
            .load_parquet(columns=["id", "text"], approx_shard_bytes=200)
            .filter(col("id") > 1)
            .deduplicate(lambda row: row["id"] % 7, num_output_shards=2)
            .write_parquet(
                f"{folder}/{{shard}}.parquet", skip_existing=True, manifest=f"{folder}.json"
            )
        )

    indexed(tmp_path / "d", [11, 9], "parquet")
    local = Context().execute(job(tmp_path / "d", tmp_path / "out"))
    url = bucket.upload(tmp_path / "d", "d")
    with Context(spill_dir=f"{bucket.url}/spill") as context:
        first, second = (context.execute(job(url, f"{bucket.url}/out")) for _ in range(2))
    assert first.manifest.records == second.manifest.records == local.manifest.records
    assert (first.counters, second.counters) == ({}, {"shardflow/shards_skipped": 2})
    assert (
        shardflow.verify_manifest(shardflow.load_manifest(f"{bucket.url}/out.json"), strict=True)
        == []
    )
    assert remote_store(url).names(f"{bucket.url}/spill", deep=True) == []


def test_a_changed_object_is_redone_and_an_input_is_never_replaced(s3):
    s3.put("in/a.jsonl", b"1\n")
    source = Dataset.from_files(f"{s3.url}/in/*").load_file()
    for data, expected in [(b"1\n", [1]), (b"2\n", [2])]:
        s3.put("in/a.jsonl", data)
        Context().execute(source.write_jsonl(f"{s3.url}/out/{{stem}}.jsonl", skip_existing=True))
        assert list(load_file(f"{s3.url}/out/a.jsonl")) == expected
    with pytest.raises(shardflow.errors.InputError, match="refusing to overwrite"):
        Context().execute(source.write_jsonl(f"{s3.url}/in/{{stem}}.jsonl"))
    manifest = shardflow.build_manifest(f"{s3.url}/in")
    s3.put("in/a.jsonl", b"3\n")
    with pytest.raises(ShardError, match="Checksum mismatch"):
        list(Dataset.from_manifest(manifest, verify="content").load_file())


def test_convert_and_a_large_upload(cli, s3, monkeypatch):
    s3.put("raw/a.jsonl", json_lines(3000))
    made = cli(
        "convert", f"{s3.url}/raw/*", f"{s3.url}/clean/{{shard}}.parquet", "--shard-size=4kB"
    )
    assert (made.json["total_rows"], made.json["shard_count"] > 1) == (3000, True)
    monkeypatch.setattr("shardflow._storage.remote.bucket.MAX_SINGLE_UPLOAD_BYTES", 1 << 20)
    monkeypatch.setattr("shardflow._storage.remote.bucket.PART_BYTES", 5 << 20)
    rows = [os.urandom(1 << 20).hex() for _ in range(6)]
    write_jsonl_file(rows, f"{s3.url}/large.jsonl")
    assert s3.client.head_object(Bucket=s3.name, Key="large.jsonl")["ETag"].endswith('-3"')
    assert list(load_file(f"{s3.url}/large.jsonl")) == rows


MARKER = """
import sys, shardflow
sys.stdin.read()
checkpoint = shardflow.Checkpoint.open(sys.argv[1])
for n in range(25):
    checkpoint.mark_processed(f"{int(sys.argv[2]) * 100 + n:016x}")
    if n % 10 == 9:
        checkpoint.save(sys.argv[1])
"""


@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_racing_writers_and_compactors_lose_no_mark(request, kind):
    url = f"{request.getfixturevalue(kind).url}/done.json"
    # Too large for the first read of a file.
    earlier = {f"{n:016x}" for n in range(1000, 1400)}
    Checkpoint(set(earlier)).save(url)
    writers = [
        subprocess.Popen([sys.executable, "-c", MARKER, url, str(n)], stdin=subprocess.PIPE)
        for n in range(6)
    ]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0] * 6
    expected = {f"{writer * 100 + n:016x}" for writer in range(6) for n in range(25)}
    assert Checkpoint.load(url).processed == earlier | expected


def test_the_checkpoint_commands(cli, bucket):
    indexed("d", [3, 4, 5])
    url, name = bucket.upload("d", "d"), f"{bucket.url}/done.json"
    cli("index", url, "-o", "m.json")
    both = ["--manifest", "m.json", "--checkpoint", name]
    cli("mark", *both, f"{url}/00.jsonl", "01.jsonl")
    for flags in ([], ["--compact"], []):
        assert cli("checkpoint", *both, *flags).json["processed"] == 2
    assert cli("plan", *both, "--seed", "0", "--format", "paths").out == f"{url}/02.jsonl\n"
    cli("mark", *both[:3], f"{url}/02.jsonl", "01.jsonl", code=1).assert_refused(
        "one of the shards"
    )
    cli("checkpoint", *both[:3], f"{url[:5]}absent/c.json", code=1).assert_refused("no such bucket")
    remote_store(name).remove(name)
    cli("mark", *both, "02.jsonl")
    assert cli("checkpoint", *both).json["processed"] == 1


def test_a_plain_web_server(cli, tmp_path):
    shutil.copytree(DATA / "cases/files", "site")
    write("site/50% #1?.jsonl")
    local = cli("index", os.path.abspath("site"), "-o", "m.json")
    with servers.web_server(tmp_path / "site") as site:
        cli("verify", "--manifest", "m.json", "--base-dir", site)
        cli("verify", "--manifest", "m.json", "--base-dir", site, "--quick")
        found = cli("index", f"{site}/{{groups.parquet,50%25%20%231%3F.jsonl}}", "-o", "web.json")
        cli("verify", "--manifest", "web.json")
        cli("verify", "--manifest", "web.json", "--base-dir", "site")
        assert list(load_file(f"{site}/groups.parquet")) == list(load_file("site/groups.parquet"))
        cli("index", f"{site}/", code=1).assert_refused("no listing")
        cli("index", "site", "-o", f"{site}/m.json", code=1).assert_refused("reading only")
    assert (local.code, found.err) == (0, "")


def test_a_presigned_address_and_a_zip_in_a_bucket(cli, s3):
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(save("d/t.parquet", [{"n": 1}]))
        archive.writestr("d/big.jsonl", json_lines(50_000))
    s3.put("a.zip", open("a.zip", "rb").read())  # noqa: SIM115
    signed = s3.client.generate_presigned_url("get_object", {"Bucket": s3.name, "Key": "a.zip"})
    local = cli("index", "zip://d::a.zip")
    for archive in (f"{s3.url}/a.zip", signed):
        for inside in ("d", "d/*"):
            found = cli("index", f"zip://{inside}::{archive}")
            assert (comparable(found), "Signature" in str(found)) == (comparable(local), False)
        assert list(load_file(f"zip://d/t.parquet::{archive}")) == [{"n": 1}]
        assert len(list(load_zip_members(archive))) == 2


@pytest.mark.filterwarnings("ignore::shardflow.errors.ShardflowWarning")
def test_a_folder_in_a_bucket_is_understood_as_on_a_disk(cli, bucket):
    shutil.copytree(DATA / "folders", "d")
    os.remove("d/mds/shard.00001.mds")
    save("d/hive/lang=en/0.parquet", [{"id": 1}])
    save("d/hive/_temporary/0.parquet", [{"id": 2}])
    save("d/delta/0.parquet", [{"id": 3}])
    write("d/delta/_delta_log/0.json")
    url = bucket.upload("d", "data")
    remote, local = (cli("index", place, "--deep") for place in (url, os.path.abspath("d")))
    assert (comparable(remote), remote.err) == (comparable(local), local.err)
    for name in ("hive", "mds", "megatron", "save_to_disk", "tfrecord", "warc"):
        there, here = (Dataset.from_files(f"{place}/{name}").load_file() for place in (url, "d"))
        assert list(map(repr, there)) == list(map(repr, here))
