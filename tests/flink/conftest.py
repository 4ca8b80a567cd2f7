import pytest

from benchmarks.flink_cluster import BEAM_JARS, flink_cluster, use_loopback_only


@pytest.fixture(scope="session")
def loopback_only():
    use_loopback_only()


@pytest.fixture(scope="session")
def beam_jars():
    return BEAM_JARS


@pytest.fixture(scope="session")
def cluster(loopback_only, tmp_path_factory):
    with flink_cluster(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster
