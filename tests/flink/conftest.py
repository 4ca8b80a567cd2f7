import fcntl
import socket
import struct
import sysconfig
from pathlib import Path

import pytest

from tests.flink.cluster import flink_cluster
from tests.support.corpus import ROOT

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1


@pytest.fixture(scope="session")
def loopback_only():
    """Beam's Java servers listen on every interface, so they run where loopback is the only one."""
    # A new namespace may have idle tunnel devices, but it has no route to anywhere.
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        pytest.fail("run these with make test-flink, which gives them a network of their own")
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))


@pytest.fixture(scope="session")
def beam_jars():
    return ROOT / ".envs/beam-jars"


@pytest.fixture(scope="session")
def cluster(loopback_only, beam_jars, tmp_path_factory):
    flink_lib = Path(sysconfig.get_path("purelib"), "pyflink", "lib")
    with flink_cluster(tmp_path_factory.mktemp("flink"), flink_lib, beam_jars) as cluster:
        yield cluster
