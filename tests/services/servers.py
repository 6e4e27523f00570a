"""Starts other people's servers on loopback. One that is missing is a failure."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

KEY, SECRET = "test-user", "test-secret-9f8e7d"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, port, probe="/", **options):
    endpoint, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 60
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as server:
        try:
            while True:
                assert server.poll() is None, f"{command} has ended"
                assert time.monotonic() < deadline, f"{command} does not answer"
                with contextlib.suppress(OSError), urllib.request.urlopen(endpoint + probe):
                    break
                time.sleep(0.05)
            yield endpoint
        finally:
            server.kill()


def minio(folder):
    port, login = free_port(), {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    command = ["minio", "server", folder, "--address", f"127.0.0.1:{port}"]
    return running(command, port, "/minio/health/cluster", env=os.environ | login)


def gcs_emulator():
    port, program = free_port(), Path(sys.executable).with_name("gcp-storage-emulator")
    return running([program, "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"], port)


def web_server(folder):
    """Python's own, which knows no ranges and no ETags."""
    port = free_port()
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder, str(port)]
    return running(command, port)


@contextlib.contextmanager
def rclone_server(protocol, folder):
    """Gives the URL of the folder, with a login."""
    port, login = free_port(), ["--user", KEY, "--pass", SECRET]
    command = ["rclone", "-q", "serve", protocol, folder, "--addr", f"127.0.0.1:{port}", *login]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, f"{command} has ended"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"{protocol}://{KEY}:{SECRET}@127.0.0.1:{port}"
        finally:
            server.kill()


def s3_environment(endpoint):
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


class Bucket:
    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"


class AzureBucket(Bucket):
    """In our own server."""

    url = "az://bucket"

    def __init__(self, fake):
        self.put = fake.objects.__setitem__


class S3Bucket(Bucket):
    def __init__(self, endpoint):
        import botocore.config
        import botocore.session

        self.endpoint, self.name = endpoint, f"b{os.urandom(6).hex()}"
        self.url = f"s3://{self.name}"
        self.client = botocore.session.Session().create_client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(
                signature_version="s3v4", request_checksum_calculation="when_required"
            ),
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data, **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=data, **options)

    def keys(self):
        return [o["Key"] for o in self.client.list_objects_v2(Bucket=self.name).get("Contents", ())]


class GcsBucket(Bucket):
    def __init__(self, endpoint):
        self.endpoint, self.name = endpoint, f"b{os.urandom(6).hex()}"
        self.url = f"gs://{self.name}"
        self._post("/storage/v1/b", json.dumps({"name": self.name}).encode(), "application/json")

    def put(self, key, data):
        part = b"--=x=x=\r\nContent-Type: application/"
        about = json.dumps({"name": key}).encode()
        body = b"%sjson\r\n\r\n%s\r\n%soctet-stream\r\n\r\n%s\r\n--=x=x=--" % (
            part,
            about,
            part,
            data,
        )
        address = f"/upload/storage/v1/b/{self.name}/o?uploadType=multipart"
        self._post(address, body, 'multipart/related; boundary="=x=x="')

    def _post(self, path, data, kind):
        request = urllib.request.Request(self.endpoint + path, data, {"Content-Type": kind})
        urllib.request.urlopen(request).close()
