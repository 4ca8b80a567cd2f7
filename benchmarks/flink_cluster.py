"""A standalone Flink cluster: a job manager, two task managers and Beam's job server."""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import sysconfig
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.environments import PROJECT
from benchmarks.measure import cpu_seconds
from benchmarks.servers import free_port, started, wait_for

TASK_MANAGERS = 2
BEAM_JARS = PROJECT / ".envs/beam-jars"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
OPENS = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in (
        "java.lang",
        "java.util",
        "java.nio",
        "sun.nio.ch",
        "java.util.concurrent.atomic",
    )
]
# Without Flink's start scripts, each share of a task manager's memory has to be spelled out.
MEMORY = {
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "task.heap.size": "512m",
    "task.off-heap.size": "128m",
    "managed.size": "256m",
    "network.min": "128m",
    "network.max": "128m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.min": "192m",
    "jvm-overhead.max": "192m",
}


@dataclass
class Cluster:
    beam_options: list[str]
    rest_port: int
    pool: subprocess.Popen[bytes]

    def rest(self, path: str) -> Any:
        with urllib.request.urlopen(
            f"http://127.0.0.1:{self.rest_port}/{path}", timeout=10
        ) as answer:
            return json.load(answer)

    def last_job(self) -> Any:
        newest = max(self.rest("jobs/overview")["jobs"], key=lambda job: job["start-time"])
        return self.rest(f"jobs/{newest['jid']}")

    def python_workers(self) -> list[int]:
        return list(cpu_seconds(self.pool.pid))


def use_loopback_only() -> None:
    """Beam's Java servers listen on every interface, so they run where loopback is the only one."""
    # A new namespace may have idle tunnel devices, but it has no route to anywhere.
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise RuntimeError("run this through make, which gives it a network of its own")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


@contextmanager
def flink_cluster(home: Path, **variables: str) -> Iterator[Cluster]:
    """`variables` are for the Python workers."""
    flink_lib = Path(sysconfig.get_path("purelib"), "pyflink", "lib")
    rest, rpc, pool_port = (free_port() for _ in range(3))
    settings = {
        **dict.fromkeys(("jobmanager.rpc.address", "jobmanager.bind-host"), "127.0.0.1"),
        **dict.fromkeys(("taskmanager.host", "taskmanager.bind-host"), "127.0.0.1"),
        **dict.fromkeys(("rest.address", "rest.bind-address"), "127.0.0.1"),
        "jobmanager.rpc.port": rpc,
        "rest.port": rest,
        "io.tmp.dirs": home,
        "web.tmpdir": home,
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": 2,
        "taskmanager.numberOfTaskSlots": 1,
        "taskmanager.cpu.cores": 1,
        **{f"taskmanager.memory.{name}": size for name, size in MEMORY.items()},
        # Beam's classes are on the cluster's own class path, so they must not be loaded twice.
        "classloader.resolve-order": "parent-first",
    }
    (home / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
    # The distribution's Flink comes first, and wins over the one that Beam was built against.
    class_path = os.pathsep.join(
        map(str, [*flink_lib.glob("flink-dist*"), *flink_lib.glob("log4j*"), BEAM_JARS / "*"])
    )
    java = [
        "java",
        "-Xmx768m",
        "-XX:TieredStopAtLevel=1",
        *OPENS,
        f"-Djava.io.tmpdir={home}",
        "-Dlog4j2.level=INFO",
        "-cp",
        class_path,
    ]
    with ExitStack() as stack:

        def start(name: str, *command: object, **options: Any) -> subprocess.Popen[bytes]:
            return stack.enter_context(started(command, home / f"{name}.log", **options))

        runtime = "org.apache.flink.runtime"
        start(
            "jobmanager",
            *java,
            f"{runtime}.entrypoint.StandaloneSessionClusterEntrypoint",
            "-c",
            home,
        )
        for number in range(TASK_MANAGERS):
            start(
                f"taskmanager{number}",
                *java,
                f"{runtime}.taskexecutor.TaskManagerRunner",
                "-c",
                home,
            )
        start(
            "jobserver",
            *(*java, "org.apache.beam.runners.flink.FlinkJobServerDriver"),
            f"--flink-master=127.0.0.1:{rest}",
            *("--job-port=0", "--artifact-port=0", "--expansion-port=0"),
            f"--artifacts-dir={home / 'artifacts'}",
        )
        pool_program = Path(__file__).with_name("flink_pool.py")
        pool = start("pool", sys.executable, pool_program, pool_port, variables=variables)
        log = home / "jobserver.log"
        job = wait_for(
            lambda: re.findall(r"JobService started on \S+:(\d+)", log.read_text()), log
        )[0]
        options = [
            *("--runner=PortableRunner", f"--job_endpoint=127.0.0.1:{job}"),
            *("--environment_type=EXTERNAL", f"--environment_config=127.0.0.1:{pool_port}"),
            f"--parallelism={TASK_MANAGERS}",
        ]
        cluster = Cluster(options, rest, pool)
        wait_for(
            lambda: cluster.rest("overview")["taskmanagers"] == TASK_MANAGERS, f"Flink; see {home}"
        )
        wait_for(lambda: "Listening" in (home / "pool.log").read_text(), f"the pool; see {home}")
        yield cluster
