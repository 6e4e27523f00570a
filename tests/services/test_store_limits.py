"""Quotas, logins that run out, slow lines, and stores that lack something."""

import gzip
import hashlib
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import servers
from fake_stores import COMMIT, Reply
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError
from support import COMMAND, json_lines, write

import shardflow
from shardflow import Checkpoint
from shardflow._scan.remote import objects
from shardflow._storage.remote import backend, bucket, gcs, http
from shardflow.dataset.readers import load_file
from shardflow.dataset.writers import write_jsonl_file
from shardflow.errors import InputError, ShardflowWarning, StoreError


def s3_error(status, code, **headers):
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode(), headers)


@pytest.fixture
def _no_pauses(monkeypatch):
    monkeypatch.setattr(backend, "_FIRST_BACKOFF_SECONDS", 0.001)


@pytest.mark.parametrize("route", ["revision", "tree", "resolve"])
def test_a_quota_that_is_used_up_is_waited_out(fake, monkeypatch, route):
    asked, usual = [], backend.Backend.pause_before_retry
    monkeypatch.setattr(
        backend.Backend, "pause_before_retry", lambda *a: asked.append(usual(*a)) or 0
    )
    limited = Reply(429, headers={"RateLimit": '"api";r=0;t=200'})
    fake.objects = {"a.jsonl": b"1\n"}
    fake.meddle = lambda request, _: limited if route in request.path and not asked else None
    with pytest.warns(ShardflowWarning, match="waiting 201 s"):
        assert shardflow.build_manifest(fake.urls["hub"]).total_rows == 1
    assert asked == [201]


def test_a_pinned_commit_is_listed_once(cli, fake):
    fake.objects = {f"d/{n}.jsonl": b'{"a": 1}\n' for n in range(150)}
    assert cli("convert", f"{fake.urls['hub']}/d", "out/{shard}.parquet").json["total_rows"] == 150
    calls = [request.path.split("/")[5] for request in fake.requests if "/api/" in request.path]
    assert (calls.count("tree"), len(calls) <= 3) == (1, True)


def test_a_model_and_a_mirrors_link_to_the_hub(cli, fake):
    def link_elsewhere(_, reply):
        reply.headers = {
            k: str(v).replace(fake.endpoint, "http://127.0.0.1:9") for k, v in reply.headers.items()
        }

    fake.objects, fake.meddle = {f"{n}.jsonl": b"1\n" for n in range(401)}, link_elsewhere
    found = cli("index", "hf://models/owner/name").json
    assert (found["root"], found["total_rows"]) == (f"hf://owner/name@{COMMIT}", 401)
    assert list(load_file("hf://models/owner/name/7.jsonl")) == [1]


def test_a_very_large_file_on_the_hub_is_never_asked_for_whole(cli, fake, monkeypatch):
    """The first bytes of 60 GB are enough to see how each reader asks."""

    def huge(request, reply):
        reply.body = reply.body.replace(b'"size": 1,', b'"size": 60000000000,')
        reply.headers |= {"X-Linked-Size": 60 * 10**9}
        if request.path.startswith("/cdn"):
            spans.append(request.headers.get("range"))
            return Reply(451)
        return None

    fake.objects, fake.meddle, spans = {"a.jsonl.gz": b"x"}, huge, []
    record = shardflow.ShardRecord("a.jsonl.gz", 60 * 10**9, "0" * 64)
    with pytest.raises(OSError, match="451"):
        list(load_file(f"{fake.urls['hub']}/a.jsonl.gz"))
    monkeypatch.setattr(objects, "_LARGE_SHARE", 2)
    shardflow.verify_manifest(
        shardflow.ShardManifest([record]), base_dir=fake.urls["hub"], io_depth=1
    )
    cli("index", fake.urls["hub"], code=1)
    assert (len(spans) >= 3, None in spans) == (True, False)


def test_the_ranges_of_a_hub_file_share_one_redirect(cli, fake):
    fake.objects = {"a.gz": os.urandom(33 << 20)}
    cli("index", fake.urls["hub"], "--io-depth", "3", "--no-rows")
    assert sum(request.path.startswith("/cdn") for request in fake.requests) == 5
    assert sum("/resolve/" in request.path for request in fake.requests) <= 2


@pytest.mark.parametrize("kind", ["hub", "s3"])
def test_a_login_that_is_renewed_during_a_run_is_picked_up(cli, fake, monkeypatch, kind):
    def log_in(name):
        write("token", name)
        write("login", f"[default]\naws_access_key_id={name}\naws_secret_access_key=s\n")

    def meddle(request, _):
        if request.path.endswith("3.jsonl"):
            log_in("hf_new")
        is_over = (
            Path("token").read_text() == "hf_new" and "hf_old" in request.headers["authorization"]
        )
        return s3_error(401 if kind == "hub" else 400, "ExpiredToken") if is_over else None

    log_in("hf_old")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("login"))
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", os.path.abspath("token"))
    fake.objects, fake.meddle = {f"d/{n}.jsonl": b"1\n" for n in range(9)}, meddle
    assert cli("index", f"{fake.urls[kind]}/d", "--io-depth", "1").json["total_rows"] == 9


@pytest.mark.parametrize("seconds_left", [60, -1])
def test_googles_token_service_may_be_away_for_a_while(fake, monkeypatch, seconds_left):
    now, calls = datetime.now(timezone.utc).replace(tzinfo=None), itertools.count()

    class Machine(Credentials):
        def refresh(self, _):
            # As GCE's credentials fail. Five pauses are 50 s.
            if next(calls) < 5:
                raise RefreshError(TransportError("away"))
            self.token, self.expiry = "new", now + timedelta(hours=1)

    monkeypatch.setattr(gcs, "_TOKEN_RETRY_SECONDS", 0)
    monkeypatch.setattr(backend, "_FIRST_BACKOFF_SECONDS", 0.001)
    login, fake.objects = Machine(), {"d/a.jsonl": b"1\n"}
    login.token, login.expiry = "old", now + timedelta(seconds=seconds_left)
    assert (
        shardflow.build_manifest("gs://bucket/d", storage_options={"token": login}).total_rows == 1
    )
    assert (
        fake.requests[0].headers["authorization"]
        == f"Bearer {'old' if seconds_left > 0 else 'new'}"
    )


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_an_upload_may_take_longer_than_a_connection_may(fake, monkeypatch, kind):
    def slowly(file, length):
        pieces = [
            time.sleep(0.02) or file.read(min(1 << 19, length - n))
            for n in range(0, length, 1 << 19)
        ]
        return b"".join(pieces)

    monkeypatch.setattr(http, "CONNECT_TIMEOUT_SECONDS", 0.25)
    fake.receive = slowly
    write_jsonl_file(["x" * (20 << 20)], f"{fake.urls[kind]}/a.jsonl")
    assert [len(request.body) > 20 << 20 for request in fake.requests].count(True) == 1


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_parts_go_up_together_and_one_that_is_damaged_goes_again(fake, monkeypatch, kind):
    together, damaged = threading.Barrier(3, timeout=10), []

    def receive(file, length):
        data = file.read(length)
        if length == 100_000 and len(damaged) < 3:
            together.wait()
            damaged.append(1)
            return b"?" + data[1:]
        return data

    monkeypatch.setattr(bucket, "MAX_SINGLE_UPLOAD_BYTES", 1000)
    monkeypatch.setattr(bucket, "PART_BYTES", 100_000)
    fake.receive = receive
    write_jsonl_file(["x" * 300_000], f"{fake.urls[kind]}/a.jsonl")
    assert (json.loads(fake.objects["a.jsonl"]), damaged) == ("x" * 300_000, [1] * 3)


@pytest.mark.parametrize(
    "extra", [{}, {"ChecksumAlgorithm": "SHA256"}, {"ChecksumAlgorithm": "CRC32"}], ids=str
)
def test_a_bucket_with_object_lock_takes_uploads(s3, monkeypatch, extra):
    s3.client.create_bucket(Bucket=(name := f"{s3.name}-locked"), ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockLegalHoldStatus": "ON"}
    monkeypatch.setattr(bucket, "MAX_SINGLE_UPLOAD_BYTES", 1000)
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    for rows in ([1], ["x" * (6 << 20)]):
        write_jsonl_file(
            rows, f"s3://{name}/a.jsonl", storage_options={"s3_additional_kwargs": lock | extra}
        )
        assert list(load_file(f"s3://{name}/a.jsonl")) == rows


@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_archived_objects_are_named_and_can_be_skipped(cli, fake, kind):
    archived = (
        s3_error(403, "InvalidObjectState") if kind == "s3" else s3_error(409, "BlobArchived")
    )
    fake.objects = {f"d/{n}.jsonl": b"1\n" for n in range(120)} | {"d/z.jsonl": b"\n"}
    fake.meddle = lambda r, reply: archived if reply.body == b"1\n" and r.method == "GET" else None
    assert "it is archived" in cli("index", f"{fake.urls[kind]}/d", code=1).err
    skipped = cli("index", f"{fake.urls[kind]}/d", "--skip-unreadable")
    assert (skipped.paths, "it is archived" in skipped.err) == (["z.jsonl"], True)


def test_a_checkpoint_says_what_the_store_lacks(fake):
    fake.meddle = lambda r, _: (
        s3_error(501, "NotImplemented") if "if-none-match" in r.headers else None
    )
    with pytest.raises(StoreError, match="lacks conditional writes"):
        Checkpoint.open("s3://bucket/a.json").mark_processed("0" * 16)
    fake.meddle = lambda r, _: s3_error(403, "AccessDenied") if r.method == "DELETE" else None
    with pytest.raises(
        StoreError, match=r"the right to delete objects below s3://bucket/\.shardflow"
    ):
        Checkpoint.open("s3://bucket/b.json").mark_processed("0" * 16)


def test_options_are_neither_misread_nor_ignored(cli, fake, monkeypatch):
    fake.objects = {"d/a.jsonl": b"1\n"}
    login = write("login", "[123456789012]\naws_access_key_id=mine\naws_secret_access_key=s\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(login))
    cli("index", "s3://bucket/d", "--storage-option", "profile=123456789012")
    assert all("=mine/" in request.headers["authorization"] for request in fake.requests)
    cli("index", "az://bucket/d", "--storage-option", "anon=false")
    with pytest.raises(InputError, match="SSEKMSKeyID"):
        write_jsonl_file(
            [1], "s3://bucket/a", storage_options={"s3_additional_kwargs": {"SSEKMSKeyID": "k"}}
        )


def test_downloads_carry_the_extra_arguments_and_follow_the_region(cli, fake):
    def moved(request, _):
        if "/eu-west-1/" not in request.headers["authorization"]:
            return s3_error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"})
        return None if request.headers.get("x-amz-request-payer") else s3_error(403, "AccessDenied")

    fake.objects, fake.meddle = {"a.jsonl": b"1\n"}, moved
    assert list(load_file("s3://bucket/a.jsonl", storage_options={"requester_pays": True})) == [1]


def test_an_express_bucket_is_listed_by_whole_folders(cli, fake):
    session = "<SessionToken>t</SessionToken><SecretAccessKey>s</SecretAccessKey>"
    session += "<AccessKeyId>k</AccessKeyId><Expiration>2100-01-01T00:00:00Z</Expiration>"

    def express(request, _):
        request.path = request.path.replace("/b--use1-az4--x-s3", "/bucket")
        if "session" in request.query:
            return Reply(
                200,
                f"<CreateSessionResult><Credentials>{session}</Credentials></CreateSessionResult>".encode(),
            )
        if not request.query.get("prefix", "/").endswith("/"):
            return s3_error(400, "InvalidRequest")
        return (
            fake.answer(request)
            if request.headers.get("x-amz-s3session-token") == "t"
            else s3_error(403, "AccessDenied")
        )

    fake.objects, fake.meddle = {"d/part-0.jsonl": b"1\n", "d/other.jsonl": b"2\n"}, express
    assert cli("index", "s3://b--use1-az4--x-s3/d/part-*").paths == ["part-0.jsonl"]


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_a_large_prefix_has_several_cursors(fake, kind):
    fake.objects = {f"d/{n:05}.txt": b"" for n in range(2400)}
    assert len(shardflow.build_manifest(f"{fake.urls[kind]}/d").records) == 2400
    assert any({"start-after", "startOffset", "startFrom"} & set(r.query) for r in fake.requests)


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure", "hub"])
def test_a_web_page_is_no_empty_listing(cli, fake, kind, _no_pauses):  # noqa: PT019
    cli("index", write("d/a.jsonl"), "-o", "m.json")
    page = Reply(200, b"<html><body>Log in</body></html>", {"Content-Type": "text/html"})
    fake.meddle = lambda request, _: page if request.is_listing else None
    failed = cli("index", f"{fake.urls[kind]}/d/*", "--allow-empty", code=1)
    failed.assert_refused("/d")


def test_a_file_of_no_stated_size_and_one_from_a_server_with_ranges(cli, fake):
    def unsized(_, reply):
        reply.headers["Content-Length"], reply.cut = None, len(reply.body)

    fake.objects = {
        "a.jsonl.gz": gzip.compress(json_lines(300_000), 0),
        "b.bin": bytes(1 << 20),
        "c.bin": bytes(17 << 20),
    }
    for name, data in fake.objects.items():
        write(f"d/{name}", data)
    cli("index", "d", "--root", "d", "-o", "m.json")
    cli("index", f"{fake.urls['web']}/c.bin")
    assert len(fake.downloads()) == 1 + 3
    del fake.objects["c.bin"]
    fake.meddle = unsized
    found = shardflow.verify_manifest(shardflow.load_manifest("m.json"), base_dir=fake.urls["web"])
    assert found == ["Missing shard path: c.bin"]


@pytest.mark.parametrize("command", ["index", "head", "sync"])
def test_ctrl_c_ends_a_download_that_is_stuck(cli, fake, command):
    def stall(request, _):
        if request.method == "GET" and not request.is_listing:
            reading.set()
            over.wait(30)

    reading, over = threading.Event(), threading.Event()
    fake.objects = {"d/a.jsonl": b"1\n"}
    cli("index", "s3://bucket/d", "-o", "m.json")
    fake.meddle = stall
    arguments = (
        ["--manifest", "m.json", "--to", "copy"] if command == "sync" else ["s3://bucket/d/a.jsonl"]
    )
    with subprocess.Popen([*COMMAND, command, *arguments], stderr=subprocess.PIPE) as job:
        try:
            assert reading.wait(30)
            job.send_signal(signal.SIGINT)
            err = job.communicate(timeout=10)[1]
        finally:
            job.kill()
            over.set()
    left = [path for path in Path("copy").rglob("*") if path.is_file()]
    assert (job.returncode, b"Traceback" in err, left) == (130, False, [])


@pytest.mark.usefixtures("_no_pauses")
def test_sync_goes_on_to_the_next_mirror_and_between_two_accounts(cli, fake, s3):
    files = {f"d/{n}.jsonl": json_lines(n + 1) for n in range(5)}
    for name, data in files.items():
        write(name, data)
    cli("index", "d", "--root", "d", "-o", "m.json")
    fake.objects = files | {
        "d/1.jsonl": os.urandom(9 << 20),
        "d/2.jsonl": files["d/2.jsonl"].upper(),
    }
    fake.meddle = lambda r, _: Reply(503) if r.path.startswith("/site") else None
    sources = [f"--from={fake.urls[kind]}/d" for kind in ("web", "s3")]
    options = f"--storage-option=s3://bucket={json.dumps({'endpoint_url': fake.endpoint})}"
    command = ["sync", "--manifest", "m.json", *sources, "--to", f"{s3.url}/up", options]
    first = cli(*command, code=2)
    assert (list(first.json["failed"]), "503" in first.err) == (["1.jsonl", "2.jsonl"], True)
    assert s3.keys() == ["up/0.jsonl", "up/3.jsonl", "up/4.jsonl"]
    assert cli(*command, "--from", "d").json["copied"] == ["1.jsonl", "2.jsonl"]
    cli(*command[:4], "--to", "copy", code=1).assert_refused("503")
    cli(*command[:3], "--to", "s3://absent/d", "--dry-run", code=1).assert_refused("no such bucket")
    cli(*command[:3], "--from", f"{s3.url}/typo", "--to", "copy", code=1).assert_refused(
        "typo: No such"
    )
    assert servers.SECRET not in str(first)


def test_an_interrupted_index_goes_on_inside_a_large_object(fake, cache_folder):
    def stall(request, _):
        # A place to resume at is saved after half a second, and written within another.
        start = request.headers.get("range", "").partition("-")[0]
        over.wait({f"bytes={8 << 20}": 1, f"bytes={24 << 20}": 60}.get(start, 0))

    def stop(*_):
        if list(cache_folder.glob("*.open.shardflow-cache")):
            raise KeyboardInterrupt

    over, data = threading.Event(), os.urandom(25 << 20)
    fake.objects, fake.meddle = {"d/a.dat": data}, stall
    with pytest.raises(KeyboardInterrupt):
        shardflow.build_manifest("s3://bucket/d", update=True, progress=stop)
    over.set()
    fake.requests = []
    (record,) = shardflow.build_manifest("s3://bucket/d", update=True).records
    assert record.sha256 == hashlib.sha256(data).hexdigest()
    assert sum(request.sent for request in fake.downloads()) < 24 << 20
