"""One suite for every kind of store, also over TLS and through a proxy."""

import contextlib
import hashlib
import json
import os
import ssl
import subprocess
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import quote

import fsspec
import huggingface_hub
import pytest
import servers
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fake_stores import COMMIT, FakeStores
from proxy import Proxy
from support import COMMAND, json_lines, parquet_bytes, write

import shardflow
from shardflow import Checkpoint, Dataset
from shardflow._storage.registry import remote_store
from shardflow._storage.remote import bucket
from shardflow.dataset.readers import load_file
from shardflow.errors import InputError

OURS = ["s3", "gcs", "azure", "hub", "web"]
STORES = [
    *("minio", "gcs-emulator", "http.server", "sftp", "ftp", "memory", "zip"),
    *(f"{kind}{way}" for kind in OURS for way in ("", "+tls+proxy")),
    *("s3+tls", "s3+proxy", "web+proxy"),
]
FILES = {
    "a.jsonl": json_lines(30_000),
    "empty.jsonl": b"",
    "sub/b é+c.parquet": parquet_bytes({"n": [1, 2, 3]}),
    "sub/deep/c.bin?x=1#y.txt": b"1\n",
    "sub/deep/c.bin": hashlib.shake_128(b"").digest(5 << 20),
}


@dataclass
class Store:
    # It holds `FILES`.
    url: str
    can_list: bool = True
    can_write: bool = True

    @property
    def all_files(self):
        names = ",".join(map(quote, FILES))
        return self.url if self.can_list else f"{self.url}/{{{names}}}"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A server's TLS settings, and the file of the authority behind them."""
    signer, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    signer.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    signer.cert_pem.write_to_path(path := tmp_path_factory.mktemp("tls") / "ca.pem")
    return context, str(path)


@contextlib.contextmanager
def our_server(monkeypatch, tls=None, authority=None):
    with FakeStores(tls) as fake:
        settings = fake.environment()
        if authority:
            settings |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), authority)
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        fake.objects = {f"d/{name}": data for name, data in FILES.items()}
        # The library reads its proxies and authorities once.
        huggingface_hub.close_session()
        yield fake
        huggingface_hub.close_session()


@pytest.fixture(params=STORES)
def store(request, monkeypatch, tmp_path, authority):
    kind, *ways = request.param.split("+")
    for name, data in FILES.items():
        write(tmp_path / "served/d" / name, data)
    if kind in OURS:
        with (
            our_server(monkeypatch, *(authority if "tls" in ways else ())) as fake,
            Proxy() as proxy,
        ):
            for name in ("http_proxy", "https_proxy") if "proxy" in ways else ():
                monkeypatch.setenv(name, proxy.address)
            url = fake.urls[kind] + (f"@{COMMIT}" if kind == "hub" else "")
            yield Store(f"{url}/d", kind != "web", kind not in ("hub", "web"))
            assert {each.port in proxy.ports for each in fake.requests} <= {"proxy" in ways}
    elif kind in ("minio", "gcs-emulator"):
        real = request.getfixturevalue({"minio": "s3", "gcs-emulator": "gcs"}[kind])
        yield Store(real.upload(tmp_path / "served/d", "d"))
    elif kind == "http.server":
        with servers.web_server(tmp_path / "served") as site:
            yield Store(f"{site}/d", False, False)
    elif kind == "memory":
        fsspec.filesystem("memory").pipe({f"/b/d/{name}": data for name, data in FILES.items()})
        yield Store("memory://b/d")
        fsspec.filesystem("memory").store.clear()
    elif kind == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in FILES.items():
                archive.writestr(f"d/{name}", data)
        yield Store(f"zip://{tmp_path}/a.zip!/d", can_write=False)
    else:
        with servers.rclone_server(kind, tmp_path / "served") as host:
            yield Store(f"{host}/d")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_reading(cli, store):
    cli("index", "served/d", "--root", "served/d", "-o", "m.json")
    found = cli("index", store.all_files)
    assert found.json["records"] == shardflow.load_manifest("m.json").to_dict()["records"]
    assert servers.SECRET not in str(found)
    assert cli("verify", "--manifest", "m.json", "--base-dir", store.url).json["passed"]
    cli("index", f"{store.url}/absent.jsonl", code=1).assert_refused("No such file")

    cli("sync", "--manifest", "m.json", "--from", store.url, "--to", "copy")
    assert contents("copy") == FILES
    assert len(list(load_file(f"{store.url}/a.jsonl"))) == 30_000
    if store.can_list:
        rows = Dataset.from_files(f"{store.url}/**/*.parquet").load_file()
        assert [row["n"] for row in rows] == [1, 2, 3]
    with remote_store(store.url).open(f"{store.url}/sub/deep/c.bin") as file:
        for offset in (4_194_300, 7, 5 << 20):
            file.seek(offset)
            assert file.read(9) == FILES["sub/deep/c.bin"][offset : offset + 9]


def test_streaming(store, monkeypatch):
    monkeypatch.setattr("shardflow.stream._mixed.shape._TINY_BYTES", 0)
    for seek, shuffle in [(True, True), (False, True), (False, "shards")]:
        manifest = shardflow.build_manifest([f"{store.url}/a.jsonl"], seek=seek)
        stream = shardflow.RowStream(
            manifest, seed=0, shuffle=shuffle, batch_size=100, base_dir=store.url
        )
        assert sorted(row["id"] for batch in stream for row in batch) == list(range(30_000))
    assert shardflow.Rows(manifest, base_dir=store.url)[29_000]["id"] == 29_000


def test_writing(cli, store, monkeypatch, request):
    cli("index", "served/d", "--root", "served/d", "-o", "m.json")
    command = ["sync", "--manifest", "m.json", "--from", "served/d", "--to", url := f"{store.url}2"]
    if not store.can_write:
        cli(*command, code=1).assert_refused("reading only")
        with pytest.raises(InputError, match="reading only"):
            remote_store(url).open_atomic(f"{url}/a")
        return
    if "emulator" not in request.node.name:  # it takes no parts
        monkeypatch.setattr(bucket, "MAX_SINGLE_UPLOAD_BYTES", 1 << 20)
        monkeypatch.setattr(
            bucket, "PART_BYTES", 5 << 20 if "minio" in request.node.name else 1 << 20
        )
    assert cli(*command).json["copied"] == sorted(FILES)
    cli("verify", "--manifest", "m.json", "--base-dir", url, "--strict")

    with remote_store(url).open_atomic(f"{url}/a.jsonl") as file:
        file.write(FILES["a.jsonl"].upper())
        with (
            pytest.raises(FileExistsError)
            if "emulator" not in request.node.name
            else contextlib.nullcontext()
        ):
            file.commit(if_absent=True)
        file.commit()
    remote_store(url).remove(f"{url}/empty.jsonl")
    repaired = cli(*command).json
    assert (repaired["copied"], repaired["unchanged"]) == (["a.jsonl", "empty.jsonl"], 3)
    aside = url + repaired["set_aside"]["a.jsonl"].partition("/d2")[2]
    with remote_store(url).open(aside) as file:
        assert file.read() == FILES["a.jsonl"].upper()
    cli("verify", "--manifest", "m.json", "--base-dir", url, "--strict")

    Checkpoint.open(f"{url}/done.json").mark_processed("0" * 16)
    assert Checkpoint.load(f"{url}/done.json").processed == {"0" * 16}


@pytest.mark.parametrize("protocol", ["ftp", "sftp"])
def test_odd_passwords_and_names_on_a_file_server(cli, protocol, monkeypatch):
    for name in ("a.jsonl", "folder.jsonl", "line\nbreak.jsonl"):
        write(f"d/{name}")
    write("served/folder.jsonl/mine")
    cli("index", "d", "--root", "d", "-o", "m.json")
    monkeypatch.setattr(servers, "SECRET", "hunter2/#?@")
    with servers.rclone_server(protocol, "served") as raw:
        sync = ["sync", "--manifest", "m.json", "--from", "d", "--to"]
        refused = cli(*sync, raw, code=1)
        done = subprocess.run(
            [*COMMAND, *sync, raw.replace("/#", "%2F#")], capture_output=True, text=True
        )
    refused.assert_refused("%2F")
    failed = ["folder.jsonl", *(["line\nbreak.jsonl"] if protocol == "ftp" else [])]
    assert (done.returncode, list(json.loads(done.stdout)["failed"])) == (2, failed)
    assert [
        word
        for word in ("hunter2", "Traceback")
        if word in f"{refused} {done.stdout} {done.stderr}"
    ] == []
    assert len(contents("served")) == 4 - len(failed)


@pytest.mark.parametrize("kind", OURS)
def test_a_server_that_is_not_trusted_gets_no_request(cli, kind, monkeypatch, authority):
    cli("index", write("d/a.jsonl", FILES["a.jsonl"]), "-o", "m.json")
    with our_server(monkeypatch, authority[0]) as fake:
        url = fake.urls[kind] + (f"@{COMMIT}" if kind == "hub" else "")
        cli("index", f"{url}/d/a.jsonl", code=1).assert_refused("certificate is not trusted")
        # With --plan there is no listing, so the extension makes the first request.
        cli("plan", "--manifest", "m.json", "--seed", "0", "-o", "plan.json")
        failed = cli(
            "verify", "--manifest", "m.json", "--plan", "plan.json", "--base-dir", url, code=1
        )
        failed.assert_refused("certificate is not trusted")
        assert fake.requests == []


@pytest.mark.parametrize(
    ("name", "days", "code"), [("127.0.0.1", 1, 0), ("127.0.0.2", 1, 1), ("127.0.0.1", -1, 1)]
)
def test_a_trusted_certificate_that_signs_itself(cli, monkeypatch, name, days, code):
    """This is what guides to MinIO have people make."""
    key, subject = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=store"),
    )
    dates = [datetime.now() + timedelta(days=each) for each in (-3, 2 * days)]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, *dates)
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(name))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    write("own.pem", certificate.public_bytes(pem))
    write("key.pem", key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("own.pem", "key.pem")
    with our_server(monkeypatch, context, os.path.abspath("own.pem")) as fake:
        cli("index", f"{fake.urls['web']}/d/a.jsonl", code=code)
        cli("index", "s3://bucket/d", "--storage-option=client_kwargs.verify=false")
