"""Real servers, and clients that would look for the clouds, so all must be confined to loopback."""

import os

import pytest
import servers
from fake_stores import FakeStores


def pytest_configure():
    if not os.environ.get("SHARDFLOW_CONFINED"):
        raise pytest.UsageError("run these with `make test-services`")


@pytest.fixture(scope="session")
def minio_endpoint(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def s3(minio_endpoint, monkeypatch):
    """A new bucket in MinIO, which the environment points to."""
    for name, value in servers.s3_environment(minio_endpoint).items():
        monkeypatch.setenv(name, value)
    return servers.S3Bucket(minio_endpoint)


@pytest.fixture(scope="session")
def gcs_endpoint():
    with servers.gcs_emulator() as endpoint:
        yield endpoint


@pytest.fixture
def gcs(gcs_endpoint, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_endpoint)
    return servers.GcsBucket(gcs_endpoint)


@pytest.fixture
def fake(monkeypatch):
    """One set of objects, served as S3, GCS, Azure, the Hub and a web site."""
    with FakeStores() as stores:
        for name, value in stores.environment().items():
            monkeypatch.setenv(name, value)
        yield stores
