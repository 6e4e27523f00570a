"""Options and tokens reach only the store that they were given for."""

import json
import shutil

import pytest
from fake_stores import COMMIT, FakeStores
from support import write

import shardflow
from shardflow import Context, Dataset, RowStream
from shardflow.errors import InputError, ShardError, StoreError

HUB = f"hf://datasets/owner/name@{COMMIT}"
LOGIN = {"headers": {"Authorization": "Bearer private"}}


def logins(fake):
    """Return which of the Hub, GCS and the web site were sent which token."""
    kinds = {"api": "hub", "datasets": "hub", "site": "web"}
    return {
        (kinds.get(request.path.split("/")[1], "gcs"), request.headers["authorization"][7:])
        for request in fake.requests
        if request.headers.get("authorization", "").startswith("Bearer ")
    }


def manifest_at(fake, root):
    """Put it both in the stores and in the working folder, with no shard beside it."""
    fake.objects["d/a.jsonl"] = write("d/a.jsonl", '{"id": 1}\n').read_bytes()
    manifest = shardflow.build_manifest("d", root="d")
    shutil.rmtree("d")
    manifest.root = f"{root}/d"
    shardflow.save_manifest(manifest, "m.json")
    with open("m.json", "rb") as file:
        fake.objects["meta/m.json"] = file.read()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("setting", "options", "sent"),
    [
        ("1", {}, None),
        ("yes", {"token": True}, "hf_saved"),
        ("1", {"token": "hf_given"}, "hf_given"),
        ("0", {}, "hf_saved"),
        ("0", {"token": False}, None),
    ],
)
def test_the_hubs_token_is_sent_as_its_own_client_would(fake, monkeypatch, setting, options, sent):
    monkeypatch.setenv("HF_TOKEN", "hf_saved")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", setting)
    fake.objects = {"a.jsonl": b"1\n"}
    shardflow.build_manifest(fake.urls["hub"], storage_options=options)
    assert logins(fake) == ({("hub", sent)} if sent else set())


def test_a_token_that_is_required_must_exist(fake):
    with pytest.raises(StoreError, match="no token"):
        shardflow.build_manifest(fake.urls["hub"], storage_options={"token": True})


@pytest.mark.parametrize("form", ["file", "remote file", "plan"])
def test_a_manifests_options_are_for_its_root(cli, fake, gcs, form, monkeypatch):
    manifest_at(fake, HUB)
    given = {"storage_options": {"token": "private"}}
    cli("plan", "--manifest", "m.json", "--seed", "0", "-o", "plan.json")
    source = {
        "file": Dataset.from_manifest("m.json", **given),
        "remote file": Dataset.from_manifest(f"{HUB}/meta/m.json", **given),
        "plan": Dataset.from_plan("plan.json", **given),
    }[form]
    # This endpoint notes what it is sent.
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", fake.endpoint)
    Context().execute(source.load_file().write_jsonl("gs://bucket/out/{shard}.jsonl"))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.endpoint)
    job = source.load_file().reshard(2).write_jsonl(f"{gcs.url}/out/{{shard}}.jsonl")
    assert Context(spill_dir=f"{gcs.url}/spill").execute(job).manifest.total_rows == 1
    assert logins(fake) == {("hub", "private")}


def test_each_side_of_a_join_has_its_own_options(fake):
    manifest_at(fake, HUB)
    left = Dataset.from_files("gs://bucket/d/*", storage_options={"token": "left"})
    right = Dataset.from_manifest("m.json", storage_options={"token": "right"})
    key = lambda row: row["id"]  # noqa: E731
    assert list(left.load_file().sorted_merge_join(right.load_file(), key, key)) == [{"id": 1}]
    assert logins(fake) == {("gcs", "left"), ("hub", "right")}


def test_a_writes_options_are_not_the_sources(fake, gcs):
    manifest_at(fake, HUB)
    rows, given = Dataset.from_manifest("m.json").load_file(), {"storage_options": {"token": "t"}}
    for pattern in ("{shard}.jsonl", lambda shard, _: f"{gcs.url}/{shard}.jsonl"):
        assert Context().execute(rows.write_jsonl(pattern, **given)).manifest.total_rows == 1
    assert logins(fake) == set()


def test_options_that_could_be_for_two_stores_are_refused_unsent(cli, fake):
    manifest_at(fake, HUB)
    given, out = {"storage_options": {"token": "private"}}, "gs://bucket/out/{shard}.jsonl"
    for context, job in [
        (Context(**given), Dataset.from_manifest("m.json").write_jsonl(out)),
        (Context(**given), Dataset.from_list([f"{HUB}/d/a.jsonl"]).write_jsonl(out)),
        (Context(**given, spill_dir="gs://bucket/s"), Dataset.from_files(f"{HUB}/d").reshard(2)),
        (Context(), Dataset.from_manifest("gs://bucket/meta/m.json", base_dir=HUB, **given)),
    ]:
        with pytest.raises(InputError, match="under a scheme"):
            context.execute(job)
    for command in [
        ["index", f"{HUB}/d", "-o", "gs://bucket/new.json"],
        ["verify", "--manifest", "gs://bucket/meta/m.json", "--base-dir", f"{HUB}/d"],
        ["convert", f"{HUB}/d", out],
    ]:
        cli(*command, "--storage-option=token=private", code=1).assert_refused("under a scheme")
    assert fake.requests == []


def test_urls_that_a_job_computes_need_a_scheme_for_a_token(fake):
    fake.objects = {"0.jsonl": b"1\n"}
    job = Dataset.from_list([0]).map(lambda n: f"{HUB}/{n}.jsonl").load_file()
    with pytest.raises(ShardError, match=r"hf\.token"):
        Context(storage_options={"token": "private"}).execute(job)
    assert Context(storage_options={"hf": {"token": "private"}}).execute(job).results == [1]


@pytest.mark.parametrize("token", ["for-gcs", "hf_private"])
def test_a_root_on_another_kind_of_store_than_its_manifest(cli, fake, token):
    manifest_at(fake, HUB)
    url, given = "gs://bucket/meta/m.json", {"storage_options": {"token": token}}
    for job in (
        lambda: list(RowStream(url, seed=0, **given)),
        lambda: list(Dataset.from_manifest(url, **given)),
    ):
        with pytest.raises(InputError, match="under a scheme"):
            job()
    failed = cli("verify", "--manifest", url, f"--storage-option=token={token}", code=1)
    assert "under a scheme" in failed.err
    assert logins(fake) <= {("gcs", "for-gcs")}
    fake.requests.clear()
    cli("verify", "--manifest", url, "--storage-option=gs.token=g", "--storage-option=hf.token=h")
    assert logins(fake) == {("gcs", "g"), ("hub", "h")}


@pytest.mark.parametrize("options", [LOGIN, {"https": LOGIN}])
def test_headers_do_not_follow_a_root_to_another_host(cli, fake, options):
    with FakeStores() as other:
        manifest_at(fake, other.urls["web"])
        other.objects, url = fake.objects, f"{fake.urls['web']}/meta/m.json"
        for job in (
            lambda: list(RowStream(url, seed=0, storage_options=options)),
            lambda: list(Dataset.from_manifest(url, storage_options=options)),
        ):
            with pytest.raises(InputError, match="under their host"):
                job()
        verify = ["verify", "--manifest", url, "--storage-option"]
        assert "their host" in cli(*verify, "headers.Authorization=Bearer private", code=1).err
        cli(*verify, f"{fake.endpoint}={json.dumps(LOGIN)}")
        cli(*verify, "headers.User-Agent=mine")
        assert (logins(fake), logins(other)) == ({("web", "private")}, set())
