import socket
import uuid
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest

from benchmarks.environments import installed, peer_python
from benchmarks.s3 import minio, relayed, storage_options
from benchmarks.servers import free_port, started, wait_for

AZURE_KEY = "bG9vcGJhY2sta2V5"


def pytest_collection_modifyitems(items):
    """The two longest start first, one on each process."""
    items.sort(key=lambda item: item.path.name != "test_kills.py")


@dataclass
class Bucket:
    url: str
    options: dict

    @property
    def fs(self):
        scheme = self.url.partition(":")[0]
        return fsspec.filesystem(scheme, use_listings_cache=False, **self.options[scheme])

    def upload(self, folder, name):
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        for path in files:
            self.fs.pipe_file(f"{self.url}/{name}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{name}"

    def contents(self, name):
        """Every object, the work folder's too."""
        paths = self.fs.find(f"{self.url}/{name}")
        return {path.partition(f"/{name}/")[2]: self.fs.cat_file(path) for path in paths}

    def download(self, name, folder):
        for path, data in self.contents(name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        return folder


def new_bucket(scheme, options):
    bucket = Bucket(f"{scheme}://b{uuid.uuid4().hex}", options)
    bucket.fs.mkdir(bucket.url.partition("://")[2])
    return bucket


@pytest.fixture(scope="session")
def minio_port(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def s3(minio_port):
    return new_bucket("s3", storage_options(minio_port))


@pytest.fixture
def relay(minio_port):
    with relayed(minio_port) as relay:
        yield relay


@pytest.fixture(scope="session")
def gcs_port(tmp_path_factory):
    port, home = free_port(), tmp_path_factory.mktemp("gcs")
    command = [peer_python("gcs-emulator"), "-m", "gcp_storage_emulator", "start", "--in-memory"]
    with started([*command, "--host=127.0.0.1", f"--port={port}"], home / "emulator.log"):
        wait_for(lambda: not socket.create_connection(("127.0.0.1", port)).close(), home)
        yield port


@pytest.fixture(scope="session")
def azurite_port(tmp_path_factory):
    port, home, programs = free_port(), tmp_path_factory.mktemp("az"), installed("azurite") / "bin"
    command = [programs / "azurite-blob", "--blobHost=127.0.0.1", f"--blobPort={port}"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    variables = {"PATH": str(programs), "AZURITE_ACCOUNTS": f"test:{AZURE_KEY}"}
    with started(command, home / "azurite.log", variables):
        wait_for(lambda: not socket.create_connection(("127.0.0.1", port)).close(), home)
        yield port


@pytest.fixture
def az(azurite_port):
    account = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={AZURE_KEY}"
    endpoint = f"BlobEndpoint=http://127.0.0.1:{azurite_port}/test"
    return new_bucket("az", {"az": {"connection_string": f"{account};{endpoint};"}})


@pytest.fixture
def gs(gcs_port):
    options = {"endpoint_url": f"http://127.0.0.1:{gcs_port}", "token": "anon", "project": "test"}
    return new_bucket("gs", {"gs": options})
