"""Paging, busy replies, cuts and changes, from a server of our own."""

import functools
import gzip
import hashlib
import itertools
import multiprocessing
import os
import random
import sys
import time
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fake_stores import AZURE_KEY, COMMIT, Handler, Reply
from pipelines import save
from servers import free_port
from support import json_lines, parquet_bytes, python, wait_for, write

import shardflow
from shardflow._storage.remote import backend, http
from shardflow.dataset.readers import InputFileSpec, load_file
from shardflow.errors import InputError, StoreError

LISTED = ["s3", "gcs", "azure", "hub"]
ALL = [*LISTED, "web"]


@pytest.fixture
def _no_pauses(monkeypatch):
    monkeypatch.setattr(backend, "_FIRST_BACKOFF_SECONDS", 0.001)


def digests(outcome):
    return {record["path"]: record["sha256"] for record in outcome.json["records"]}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("kind", LISTED)
def test_a_thousand_and_one_odd_keys_each_once(cli, fake, kind):
    names = [f"{odd}/{n}{odd}.jsonl" for n in range(143) for odd in [*"+%?#é", "a b", "%2F"]]
    fake.objects = {f"d/{name}": b'"%s"\n' % name.encode() for name in names}
    fake.objects |= {"d/": b"", "d/a b/": b"", "d/+_$folder$": b"", "d2/other.jsonl": b"1\n"}
    count = itertools.count()

    def busy_at_times(request, _):
        number = next(count)
        return Reply([429, 503][number % 2]) if number % 41 in (2, 3) else None

    fake.meddle = busy_at_times
    found = cli("index", f"{fake.urls[kind]}/d")
    assert len(names) == 1001
    assert digests(found) == {name: sha256(fake.objects[f"d/{name}"]) for name in names}
    assert set(Counter(request.path for request in fake.downloads()).values()) == {1}
    assert sum(request.is_listing for request in fake.requests) <= 3 + 2


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize("kind", LISTED)
def test_a_failed_page_is_an_error(cli, fake, kind, status):
    fake.objects = {f"d/{n}.jsonl": b"1\n" for n in range(401)}
    tokens = {"continuation-token", "pageToken", "marker", "cursor"}
    fake.meddle = lambda request, _: Reply(status) if tokens & set(request.query) else None
    cli("index", f"{fake.urls[kind]}/d", code=1).assert_refused("/d")


def test_pauses_grow_and_heed_the_server(fake):
    fake.objects, times = {"a.jsonl": b"1\n"}, []
    replies = [Reply(503), Reply(503), Reply(503), Reply(429, headers={"Retry-After": 2}), None]
    fake.meddle = lambda *_: times.append(time.monotonic()) or replies[len(times) - 1]
    assert list(load_file("s3://bucket/a.jsonl")) == [1]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, [0.1, 0.2, 0.4, 2], strict=True))


def cutting(fake, then=lambda: None):
    def meddle(request, reply):
        if len(reply.body) > 1_500_000 and request.method == "GET":
            reply.cut = 1_200_000
            then()

    fake.meddle = meddle


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("kind", ALL)
def test_a_cut_body_is_resumed_by_range(cli, fake, kind):
    fake.objects = {"a.jsonl": (data := json_lines(200_000))}
    cutting(fake)
    assert digests(cli("index", f"{fake.urls[kind]}/a.jsonl")) == {"a.jsonl": sha256(data)}
    assert len(fake.downloads()) > 3
    assert sum(request.sent for request in fake.downloads()) < 1.5 * len(data)
    assert [row["id"] for row in load_file(f"{fake.urls[kind]}/a.jsonl")] == list(range(200_000))


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("heeds_conditions", [True, False])
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure", "web"])
def test_two_versions_are_never_spliced(cli, fake, kind, heeds_conditions, monkeypatch):
    def replace():
        fake.objects["a.jsonl"] = fake.objects["a.jsonl"].swapcase()

    def unconditional(answer, request, key):
        request.headers.pop("if-match", None)
        request.query.pop("ifGenerationMatch", None)
        return answer(request, key)

    fake.objects = {"a.jsonl": json_lines(200_000)}
    cutting(fake, replace)
    for name in () if heeds_conditions else ("content", "gcs_content"):
        monkeypatch.setattr(fake, name, functools.partial(unconditional, getattr(fake, name)))
    url = f"{fake.urls[kind]}/a.jsonl"
    cli("index", url, code=1).assert_refused(url, "changed while reading")
    with pytest.raises(OSError, match="changed while reading"):
        list(load_file(url))


WEAK = [{}, {"Last-Modified": "Mon, 05 May 2025 10:00:00 GMT"}, {"ETag": 'W/"1"'}]


def weakly_versioned(fake, headers, then=None, cut=None):
    """The first reply that is long enough is cut, and `then` takes the objects' place."""

    def meddle(_, reply):
        nonlocal cut
        reply.headers.pop("ETag", None)
        reply.headers |= headers
        if cut is not None and len(reply.body) > cut:
            reply.cut, cut = cut, None
            fake.objects |= then or {}

    fake.meddle = meddle


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("headers", WEAK, ids=str)
def test_with_a_weak_version_a_cut_file_is_read_from_its_start(cli, fake, headers):
    url, old = f"{fake.urls['web']}/a.jsonl", json_lines(200_000)
    new = {"a.jsonl": old.swapcase()}

    def replaced_after_a_cut(then=new):
        fake.objects["a.jsonl"] = old
        weakly_versioned(fake, headers, then, cut=1_200_000)

    replaced_after_a_cut()
    found = cli("index", url)
    assert digests(found) == {"a.jsonl": sha256(new["a.jsonl"])}
    replaced_after_a_cut()
    cli("verify", "--manifest", write("m.json", found.out))
    replaced_after_a_cut()
    with pytest.raises(OSError, match="changed while reading"):
        list(load_file(url))
    replaced_after_a_cut(then=None)
    assert [row["id"] for row in load_file(url)] == list(range(200_000))


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("headers", WEAK, ids=str)
def test_with_a_weak_version_a_cut_document_is_read_again(cli, fake, headers):
    for n in range(100):
        write(f"d/{n}.jsonl")
    old, new = (cli("index", "d", "--meta", f"v={v}").out.encode() for v in "ab")
    fake.objects["m.json"] = old
    weakly_versioned(fake, headers, {"m.json": new}, cut=len(old) // 2)
    records = shardflow.load_manifest(f"{fake.urls['web']}/m.json").records
    assert {record.metadata["v"] for record in records} in ({"a"}, {"b"})


@pytest.mark.parametrize("headers", WEAK, ids=str)
@pytest.mark.parametrize("replies", range(1, 6))
def test_with_a_weak_version_parquet_is_of_one_version(fake, headers, replies):
    def table(letter):
        columns = {"text": [letter * 2000] * 4000}
        return parquet_bytes(columns, row_group_size=500, compression="none", use_dictionary=False)

    def meddle(request, reply):
        weakly(request, reply)
        if len(fake.requests) + 1 == replies:
            fake.objects["a.parquet"] = table("b")

    weakly_versioned(fake, headers)
    fake.objects, weakly, fake.meddle = {"a.parquet": table("a")}, fake.meddle, meddle
    try:
        rows = Counter(row["text"] for row in load_file(f"{fake.urls['web']}/a.parquet"))
    except OSError as error:
        rows = error.strerror
    assert rows in ({"a" * 2000: 4000}, {"b" * 2000: 4000}, "changed while reading")


def test_with_a_weak_version_a_long_footer_and_an_archive_are_read(cli, fake):
    data = parquet_bytes({f"column {n}": range(40) for n in range(900)}, row_group_size=1)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.parquet", parquet_bytes({"n": [1]}))
    fake.objects = {"a.parquet": data, "a.zip": Path("a.zip").read_bytes()}
    weakly_versioned(fake, WEAK[1])
    assert int.from_bytes(data[-8:-4], "little") > 2 << 20
    assert cli("index", f"{fake.urls['web']}/a.parquet").json["total_rows"] == 40
    assert list(load_file(f"zip://a.parquet::{fake.urls['web']}/a.zip")) == [{"n": 1}]


def test_an_etag_made_of_this_second_is_waited_out(fake, monkeypatch):
    written, old = "Thu, 01 Jan 1970 00:00:16 GMT", json_lines(200_000)
    began = functools.cache(time.monotonic)

    def date(_=None):
        return written if time.monotonic() < began() + 0.9 else "later"

    def meddle(_, reply):
        reply.headers |= {"Last-Modified": written, "ETag": '"10-1"'}
        if date() == written:
            fake.objects["a.jsonl"] = old.swapcase()

    monkeypatch.setattr(Handler, "date_time_string", date)
    fake.objects, fake.meddle = {"a.jsonl": old}, meddle
    assert {tuple(row) for row in load_file(f"{fake.urls['web']}/a.jsonl")} == {("ID", "TEXT")}


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("fault", [503, 507, 400, 401, "cut"])
@pytest.mark.parametrize("kind", [*ALL, "zip"])
def test_a_failing_store_is_neither_drift_nor_a_file_to_skip(cli, fake, kind, fault):
    fake.objects = {"d/a.jsonl": b"1\n", "d/b.jsonl": b"22\n"}
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("d/a.jsonl", b"1\n")
        archive.writestr("d/b.jsonl", json_lines(20_000))
        archive.writestr("padding", bytes(1 << 17))
    fake.objects["a.zip"] = Path("a.zip").read_bytes()
    url = f"{fake.urls.get(kind, 'zip://s3://bucket/a.zip!')}/d/{{a,b}}.jsonl"
    cli("index", url, "-o", "m.json")

    def meddle(request, reply):
        if reply.body.endswith(b"22\n") or (kind == "zip" and len(reply.body) > 100_000):
            reply.cut = 0
            return reply if fault == "cut" else Reply(fault)
        return None

    fake.meddle = meddle
    cli("index", url, "--skip-unreadable", code=1).assert_refused()
    assert cli("verify", "--manifest", "m.json", code=1).out == ""


@pytest.mark.usefixtures("_no_pauses")
def test_a_failed_read_of_a_footer_is_no_damage(cli, fake):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.jsonl", b"1\n")
    fake.objects = {"a.parquet": wide_table(), "a.zip": Path("a.zip").read_bytes()}
    fake.objects["a.vortex"] = Path(save("a.vortex", [{"n": 1}])).read_bytes()

    def meddle(request, _):
        span = request.headers.get("range", "")
        is_later = "parquet" not in request.path or not span.startswith("bytes=0-")
        is_again = "vortex" in request.path and request.path in {r.path for r in fake.downloads()}
        return Reply(503) if is_again or (span and is_later) else None

    fake.meddle = meddle
    for command in (
        [f"{fake.urls['hub']}/a.parquet", "--trust-store"],
        ["s3://bucket/a.vortex"],
        ["zip://::s3://bucket/a.zip"],
    ):
        cli("index", *command, "--skip-unreadable", code=1).assert_refused("503")


@pytest.mark.usefixtures("_no_pauses")
def test_a_shard_is_tried_again_after_an_outage(fake):
    fake.objects, count = {"a.jsonl": b"1\n"}, itertools.count()
    fake.meddle = lambda r, _: Reply(503) if r.method == "GET" and next(count) < 8 else None
    dataset = shardflow.Dataset.from_list(["s3://bucket/a.jsonl"]).load_file()
    assert shardflow.Context(executor="inline").execute(dataset).results == [1]


@pytest.mark.parametrize("kind", LISTED)
def test_an_empty_object_beside_a_folder_stands_for_it(cli, fake, kind):
    fake.objects = {
        "c": b"",
        "c/a.jsonl": b"1\n",
        "c/e": b"",
        "c/e.txt": b"",
        "c/e/b.jsonl": b"2\n",
    }
    url, names = f"{fake.urls[kind]}/c", ["a.jsonl", "e.txt", "e/b.jsonl"]
    for ending in ("/", "", "/**", "{,}/"):
        assert cli("index", url + ending).paths == names
        assert list(shardflow.Dataset.from_files(url + ending).load_file()) == [1, 2]
    assert cli("index", f"{url}*").paths == [f"c/{name}" for name in names]
    assert cli("index", f"{url}/e.txt").paths == ["e.txt"]
    assert cli("convert", url, "out/{shard}.jsonl").json["total_rows"] == 2
    cli("index", url, "-o", "m.json")
    cli("verify", "--manifest", "m.json", "--strict")

    fake.objects["c"], fake.commit = b"data", "d1" * 20
    assert (cli("index", url).paths, cli("index", f"{url}/").paths) == (["c"], names)
    cli("index", f"{url}/a.jsonl/", code=1).assert_refused("No such file")


def test_a_manifest_that_lists_a_marker_still_verifies(cli, fake):
    fake.objects = {"c/a.jsonl": b"1\n", "c/e": b""}
    cli("index", "s3://bucket/c", "-o", "m.json")
    fake.objects["c/e/b.jsonl"] = b"2\n"
    assert cli("verify", "--manifest", "m.json").json["checked"]["shards"] == 2


def test_another_build_reuses_nothing(fake):
    def index(build):
        script = f"import shardflow_native._native as n; n.BUILD += {build!r}; "
        script += "import shardflow.cli as c; c.main()"
        return python(script, "index", fake.urls["hub"], "--update", "--trust-store").stderr

    fake.objects = {"a.parquet": parquet_bytes({"n": [1]})}
    assert ["1 reused" in index(build) for build in ("", "", "mended")] == [False, True, False]


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_an_object_replaced_after_the_listing_is_read_as_it_is(cli, fake, kind):
    fake.objects = {"d/a.jsonl": b"1\n"}
    fake.meddle = lambda r, _: fake.objects.update({"d/a.jsonl": b"22\n"}) if r.is_listing else None
    assert digests(cli("index", f"{fake.urls[kind]}/d")) == {"a.jsonl": sha256(b"22\n")}


def test_gcs_gives_the_stored_bytes_of_an_encoded_object(cli, fake):
    fake.objects, fake.gzip_encoded = {"d/a.gz": (data := gzip.compress(b"1\n"))}, {"d/a.gz"}
    assert digests(cli("index", "gs://bucket/d")) == {"a.gz": sha256(data)}


@pytest.mark.parametrize("kind", LISTED)
def test_a_large_object_comes_in_several_ranges_at_once(cli, fake, kind):
    fake.objects, active, most = {"d/a.bin": (data := os.urandom(41 << 20))}, set(), [0]

    def slowly(request, _):
        active.add(id(request))
        time.sleep(0.3 * ("range" in request.headers))
        most.append(len(active))
        active.discard(id(request))

    fake.meddle = slowly
    assert digests(cli("index", f"{fake.urls[kind]}/d")) == {"a.bin": sha256(data)}
    assert (max(most) > 1, sum(request.sent for request in fake.downloads())) == (True, len(data))


def test_many_downloads_share_the_hash_lanes(cli, fake):
    fake.objects = {f"d/{n}.bin": os.urandom(1_000_000 + 77_777 * n) for n in range(24)}
    found = cli("index", "s3://bucket/d", "--hash", "both", "--threads", "1")
    assert digests(found) == {key[2:]: sha256(data) for key, data in fake.objects.items()}


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("seed", range(4))
def test_faults_at_random_change_no_result(cli, fake, seed):
    chance = random.Random(seed)
    # The first is large enough to come in ranges, and to be decoded on several threads.
    for n, rows in enumerate([600_000, *(chance.randrange(30_000) for _ in range(seed * 9))]):
        name, pack = chance.choice([(f"d/{n}.jsonl", bytes), (f"d/{n}.jsonl.gz", stored_gzip)])
        fake.objects[name] = write(name, pack(json_lines(rows))).read_bytes()

    def meddle(request, reply):
        if not request.is_listing and request.method == "GET" and chance.random() < 0.2:
            reply.cut = chance.randrange(len(reply.body) + 1)
            return Reply(503) if chance.random() < 0.3 else None
        return None

    fake.meddle, flags = meddle, ["--hash", ("sha256", "blake3", "both")[seed % 3]]
    local = cli("index", "d", "--root", "d", *flags, "-o", "m.json")
    found = cli("index", f"{fake.urls[LISTED[seed]]}/d", *flags)
    assert found.json["records"] == shardflow.load_manifest("m.json").to_dict()["records"]
    assert found.err == local.err
    cli("sync", "--manifest", "m.json", "--from", found.json["root"], "--to", "copy")
    assert {f"d/{path.name}": path.read_bytes() for path in Path("copy").iterdir()} == fake.objects


def stored_gzip(data):
    return gzip.compress(data, 0)


@pytest.mark.parametrize("kind", ALL)
def test_update_trusts_the_version_and_the_size(cli, fake, kind):
    fake.objects = {"d/a.jsonl": b"1\n", "d/b.jsonl": b"2\n"}
    command = ["index", f"{fake.urls[kind]}/d/{{a,b}}.jsonl", "--update"]
    assert "2 hashed, 0 reused" in cli(*command).err
    assert "0 hashed, 2 reused" in cli(*command).err
    fake.objects["d/b.jsonl"], fake.commit = b"3\n", "d1" * 20
    assert "1 hashed, 1 reused" in (found := cli(*command)).err
    assert digests(found) == {"a.jsonl": sha256(b"1\n"), "b.jsonl": sha256(b"3\n")}


def wide_table():
    columns = {"id": range(4000), "blob": [os.urandom(2000) for _ in range(4000)]}
    return parquet_bytes(columns, row_group_size=1000)


@pytest.mark.parametrize("kind", ALL)
def test_parquet_fetches_only_its_columns_and_groups(fake, kind):
    fake.objects, url = {"a.parquet": (data := wide_table())}, f"{fake.urls[kind]}/a.parquet"
    assert list(load_file(InputFileSpec(url, columns=["id"]))) == [{"id": n} for n in range(4000)]
    assert sum(request.sent for request in fake.downloads()) < len(data) / 15
    fake.requests.clear()
    expected = pq.read_table(pa.BufferReader(data)).slice(2500, 2).to_pylist()
    assert list(load_file(InputFileSpec(url, row_start=2500, row_end=2502))) == expected
    assert sum(request.sent for request in fake.downloads()) < len(data) / 3


def test_a_local_copy_is_verified_against_the_hub_with_no_second_download(cli, fake, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    fake.objects = {
        "a.parquet": wide_table(),
        "b.jsonl.gz": gzip.compress(b"1\n"),
        "c.csv": b"x\n1\n",
    }
    for name, data in fake.objects.items():
        write(f"copy/{name}", data)
    cli("index", "hf://datasets/owner/name", "--trust-store", "-o", "m.json")
    manifest = shardflow.load_manifest("m.json")
    assert manifest.root == f"hf://datasets/owner/name@{COMMIT}"
    assert manifest.fingerprint == shardflow.build_manifest(["copy"]).fingerprint
    found = [(r.row_count, r.to_dict().get("sha256_reported")) for r in manifest.records]
    assert found == [(4000, True), (None, True), (1, None)]
    assert sum(request.sent for request in fake.downloads()) < 80_000
    tokens = {(r.path.startswith("/cdn"), r.headers.get("authorization")) for r in fake.requests}
    assert tokens == {(False, "Bearer hf_private"), (True, None)}

    cli("verify", "--manifest", "m.json", "--base-dir", "copy")
    write("copy/b.jsonl.gz", gzip.compress(b"2\n"))
    cli("verify", "--manifest", "m.json", "--base-dir", "copy", code=2)
    again = cli("index", "hf://datasets/owner/name", "--update")
    assert ("2 hashed, 1 reused" in again.err, "sha256_reported" in again.out) == (True, False)


def test_a_hidden_digest_is_not_taken(cli, fake):
    def starred(request, reply):
        reply.body = reply.body.replace(sha256(data).encode(), b"*" * 64)

    fake.objects, fake.meddle = {"a.jsonl.gz": (data := gzip.compress(b"1\n"))}, starred
    (record,) = cli("index", "hf://datasets/owner/name", "--trust-store").json["records"]
    assert (record["sha256"], record["row_count"]) == (sha256(data), 1)


@pytest.mark.parametrize("kind", ALL)
def test_denied_access_is_one_line(cli, fake, kind):
    for n in range(5):
        write(f"d/{n}.jsonl")
    cli("index", "d", "--root", "d", "-o", "m.json")
    fake.meddle = lambda *_: Reply(403)
    cli("index", f"{fake.urls[kind]}/d/{{0..4}}.jsonl", code=1).assert_refused("access is denied")
    for flags in ([], ["--quick"]):
        failed = cli(
            "verify", "--manifest", "m.json", "--base-dir", fake.urls[kind], *flags, code=1
        )
        failed.assert_refused("access is denied")


def test_verify_does_without_a_listing_that_is_denied(cli, fake):
    fake.objects = {"d/a.jsonl": write("d/a.jsonl").read_bytes()}
    fake.meddle = lambda request, _: Reply(403) if request.is_listing else None
    cli("index", "d", "-o", "m.json")
    checked = cli("verify", "--manifest", "m.json", "--base-dir", "s3://bucket").json["checked"]
    assert (checked["shards"], checked["extra_files"]) == (1, False)


@pytest.mark.parametrize("url", ["s3://no/d", "gs://no/d", "az://no/d", "hf://datasets/no/thing"])
def test_a_missing_bucket_is_one_line(cli, fake, url):
    cli("index", url, code=1).assert_refused("no such")
    cli("index", str(write("a.jsonl")), "-o", "m.json")
    for flags in ([], ["--quick"]):
        failed = cli("verify", "--manifest", "m.json", "--base-dir", url, *flags, code=1)
        failed.assert_refused("no such")


@pytest.mark.parametrize(
    ("url", "option"),
    [("s3://b/d", "endpoint_url"), ("gs://b/d", "endpoint_url"), ("hf://datasets/a/b", "endpoint")],
)
def test_an_unreachable_endpoint_is_one_line(cli, fake, url, option):
    closed = f"127.0.0.1:{free_port()}"
    failed = cli("index", url, "--storage-option", f"{option}=http://{closed}", code=1)
    failed.assert_refused(url, "cannot reach", closed)


def test_a_silent_endpoint_is_given_three_tries(fake, monkeypatch):
    monkeypatch.setattr(http, "READ_TIMEOUT_SECONDS", 0.2)
    tries = []
    fake.meddle = lambda *_: tries.append(1) or time.sleep(1)
    with pytest.raises(StoreError, match="cannot reach"):
        shardflow.build_manifest("s3://bucket/d")
    wait_for(lambda: len(tries) >= 3)  # a busy server may come to a request after it was given up
    assert len(tries) == 3


def test_a_key_that_is_no_path_is_named(cli, fake):
    fake.objects = {"d/a.jsonl": b"1\n", "d/x//b.jsonl": b"2\n"}
    cli("index", "s3://bucket/d", code=1).assert_refused("s3://bucket/d/x//b.jsonl")
    assert cli("index", "s3://bucket/d", "--exclude", "x").paths == ["a.jsonl"]


def test_no_login_or_signature_is_kept_or_shown(cli, fake, cache_folder):
    fake.objects = {"d/a b.jsonl": b'{"a": 1}\n', "d/bad.jsonl": b"{\n{\n"}
    fake.meddle = lambda r, _: None if r.query and r.headers.get("authorization") else Reply(403)
    folder, query = fake.urls["web"].replace("://", "://me:hunter2@") + "/d", "?sig=hunter2&n=1"
    good, bad, absent = (f"{folder}/{name}.jsonl{query}" for name in ("a%20b", "bad", "absent"))
    shown = [
        cli("index", good, bad, "-o", "m.json"),
        cli("index", good, absent, code=1),
        cli("verify", "--manifest", "m.json", "--base-dir", folder + query),
        cli("head", bad, code=1),
        cli("inspect", "--manifest", good, code=1),
        cli("convert", good, "out/{shard}.jsonl", "--manifest", "out.json"),
    ]
    dataset = shardflow.Dataset.from_list([good, bad]).load_file(include_file_paths=True)
    rows = iter(dataset)
    assert next(rows)["__file_path"] == f"{fake.urls['web']}/d/a b.jsonl"
    with pytest.raises(shardflow.errors.ShardError, match=r"bad\.jsonl") as caught:
        next(rows)
    shown += [caught.value, caught.value.__cause__, shardflow.Dataset.from_files(good).explain()]
    for place in (".", cache_folder):
        for parent, _, names in os.walk(place):
            shown += [Path(parent, name).read_bytes() for name in names]
    assert [each for each in shown if "hunter2" in str(each)] == []
    assert [r.path for r in shardflow.load_manifest("m.json").records] == ["a b.jsonl", "bad.jsonl"]


def test_a_list_of_addresses_is_not_visited_unasked(fake, tmp_path):
    dataset = shardflow.Dataset.from_list([f"{fake.urls['web']}/a"]).map(len)
    shardflow.Context(executor="inline").execute(dataset.write_jsonl(tmp_path / "a.jsonl"))
    assert fake.requests == []


@pytest.mark.parametrize(
    "url",
    ["s3://me:hunter2@bucket/d", "gs://me:hunter2@bucket/d", "az://bucket/d?sv=1&sig=hunter2"],
)
def test_a_login_in_a_buckets_url_is_refused_unrepeated(fake, url):
    with pytest.raises(InputError, match="as a storage option") as caught:
        shardflow.build_manifest(url)
    assert ("hunter2" in str(caught.value), fake.requests) == (False, [])


def test_a_document_comes_in_one_reply(cli, fake):
    for n in range(40):
        write(f"d/{n}.jsonl")
    fake.objects["m.json"] = cli("index", "d").out.encode()
    fake.meddle = lambda *_: fake.objects.update({"m.json": b"{}"})
    assert len(shardflow.load_manifest("s3://bucket/m.json").records) == 40


def test_with_no_version_rows_come_from_one_reply(fake):
    def meddle(_, reply):
        del reply.headers["ETag"]
        fake.objects["a.jsonl"] = fake.objects["a.jsonl"].swapcase()

    fake.objects, fake.meddle = {"a.jsonl": json_lines(400_000)}, meddle
    kinds = Counter(tuple(row) for row in load_file(f"{fake.urls['web']}/a.jsonl"))
    assert list(kinds.values()) == [400_000]


@pytest.mark.parametrize("status", [202, 204, 206])
def test_a_reply_that_is_not_the_content_is_not_hashed(cli, fake, status):
    fake.meddle = lambda *_: Reply(status, b"" if status == 204 else b"Are you a robot?")
    cli("index", f"{fake.urls['web']}/a.bin", code=1).assert_refused(f"HTTP {status}")


def test_update_heeds_a_query_but_not_its_signature(cli, fake):
    fake.meddle = lambda r, _: Reply(200, r.query["id"].encode(), {"ETag": '"one time and size"'})
    for query, reused in [("id=1&sig=a", 0), ("id=1&sig=b", 1), ("id=2&sig=b", 0)]:
        found = cli("index", f"{fake.urls['web']}/get?{query}", "--update")
        assert digests(found) == {"get": sha256(query[3].encode())}
        assert f"{reused} reused" in found.err


@pytest.mark.parametrize("odd", ["a#b", "a?b", "a%20b"])
def test_escapes_in_an_address_are_undone_once(cli, fake, odd):
    fake.objects = {"a/x.jsonl": b"0\n", "a b/x.jsonl": b"0\n", "a b/a b.jsonl": b"0\n"}
    fake.objects |= {f"{odd}/x.jsonl": b"1\n", f"{odd}/{odd}.jsonl": b"2\n"}
    url = f"{fake.urls['web']}/{quote(odd)}/{{x,{quote(odd)}}}.jsonl"
    assert digests(cli("index", url)) == {"x.jsonl": sha256(b"1\n"), f"{odd}.jsonl": sha256(b"2\n")}
    cli("index", url, "-o", "m.json")
    cli("verify", "--manifest", "m.json")
    for source in (shardflow.Dataset.from_files(url), shardflow.Dataset.from_manifest("m.json")):
        assert list(source.load_file()) == [2, 1]
    list(shardflow.Dataset.from_files(url).load_file().write_jsonl("out/{stem}.jsonl"))
    assert cli("convert", url, "all/{shard}.jsonl", "--shard-size=1kB").json["total_rows"] == 2
    assert {f"{odd}.jsonl", "x.jsonl"} <= set(os.listdir("out"))
    assert "as an address" in cli("plan", "--manifest", "m.json", "--seed", "0", code=1).err


def test_a_hub_ref_with_slashes_and_a_renamed_repository(cli, fake):
    def moved(request, _):
        if "/old/" in request.path:
            place = request.path.replace("/old/", "/name/")
            return Reply(307, headers={"Location": f"{place}?{urlencode(request.query)}"})
        return None

    fake.objects, fake.meddle = {"d/a.jsonl": b"1\n"}, moved
    for name in ("name@refs/convert/parquet", "name@refs%2Fconvert%2Fparquet", "old"):
        found = cli("index", f"hf://datasets/owner/{name}/d")
        assert (found.json["root"].partition("@")[2], found.paths) == (f"{COMMIT}/d", ["a.jsonl"])


def test_a_reported_digest_is_marked_in_every_form_and_is_no_difference(cli, fake):
    fake.objects = {"a.parquet": parquet_bytes({"n": [1]}), "b.csv": b"x\n1\n"}
    cli("index", fake.urls["hub"], "-o", "read.json")
    fingerprint = shardflow.build_manifest("s3://bucket").fingerprint
    for name in ("m.json", "m.json.zst", "m.parquet"):
        cli("index", fake.urls["hub"], "--trust-store", "-o", name)
        cli("diff", "read.json", name, "--exit-code")
        cli("verify", "--manifest", name, "--strict")
        assert shardflow.load_manifest(name).fingerprint == fingerprint
        listed = cli("ls", "--manifest", name, "--format", "json").json
        assert [record.get("sha256_reported") for record in listed] == [True, None]
        assert cli("export", "--manifest", name, "--format", "jsonl").out.count("_reported") == 1
        assert set(listed[0]) <= set(cli("schema", "--format", "json").json["record_fields"])
        cli("index", fake.urls["hub"], "--update", "-o", name)
        assert "_reported" not in cli("ls", "--manifest", name, "--format", "json").out


def test_azure_logins(cli, fake):
    fake.objects, fake.folders = {"d": b"", "d/e": b"", "d/e/a.jsonl": b"1\n"}, {"d", "d/e"}
    place = {"account_name": "account", "account_host": f"{fake.endpoint}/account"}
    token = SimpleNamespace(token="granted", expires_on=time.time() + 3600)
    for url, login in [
        ("az://bucket/d", {"account_key": AZURE_KEY}),
        ("abfs://bucket/d", {"sas_token": "?sv=1&sig=granted"}),
        (
            "abfss://bucket@account.dfs.core.windows.net/d",
            {"credential": SimpleNamespace(get_token=lambda scope: token)},
        ),
    ]:
        manifest = shardflow.build_manifest(url, storage_options=place | login)
        assert (manifest.root, [record.path for record in manifest.records]) == (url, ["e/a.jsonl"])
    flags = [f"--storage-option={key}={value}" for key, value in place.items()]
    for login in ("anon=true", "sas_token=sig=hunter2", "account_key=hunter22"):
        failed = cli("index", "az://bucket/d", *flags, f"--storage-option={login}", code=1)
        failed.assert_refused("access is denied")
        assert "hunter2" not in failed.err
    cli("index", "az://bucket@other/d", code=1).assert_refused("credentials are for")
    closed = f"--storage-option=account_host=http://127.0.0.1:{free_port()}"
    failed = cli("index", "az://bucket/d", flags[0], closed, "--storage-option=anon=true", code=1)
    failed.assert_refused("cannot reach")
    failed = cli("index", "abfs://bucket@127.0.0.1/d", "--storage-option=anon=true", code=1)
    failed.assert_refused("not one of Azure's hosts")


def test_a_forked_child_has_connections_of_its_own(fake):
    fake.objects = {f"{n}.jsonl": b"%d\n" % n for n in range(2)}

    def reads(n):
        urls = [f"{top}/{n}.jsonl" for top in fake.urls.values()]
        counts = [shardflow.build_manifest(url).total_rows for url in urls]
        return counts == [1] * 5 and all(list(load_file(url)) == [n] for url in urls * 10)

    assert reads(0)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not reads(1)))
    child.start()
    assert reads(0)
    child.join(60)
    assert child.exitcode == 0
