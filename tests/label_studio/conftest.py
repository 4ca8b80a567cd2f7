import pytest

from benchmarks.environments import peer_python
from tests.label_studio.server import running


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    with running(peer_python("label-studio"), tmp_path_factory.mktemp("label-studio")) as server:
        yield server
