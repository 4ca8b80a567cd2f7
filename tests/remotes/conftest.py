import pytest

from tests.remotes.cvat_export import datumaro_exporter, imitated_zip
from tests.remotes.cvat_server import TOKEN, CvatServer, Task, frames
from tests.remotes.syncing import run_sync, write_job


@pytest.fixture(scope="session")
def datumaro():
    with datumaro_exporter() as export:
        yield export


@pytest.fixture
def exporter():
    return imitated_zip


@pytest.fixture
def server(monkeypatch, exporter):
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with CvatServer(exporter=exporter) as server:
        server.tasks[1] = Task(frames("a", 2))
        yield server


@pytest.fixture
def sync(server, tmp_path, capsys):
    def run(*flags, **keys):
        block = {"url": server.url, **(keys or {"project": 12})}
        return run_sync(capsys, write_job(tmp_path, cvat=block), *flags)

    return run
