"""A real S3 server on loopback, and a relay in front of it that counts, delays and breaks."""

import asyncio
import re
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks.environments import installed
from benchmarks.servers import free_port, started, wait_for

KEY, SECRET = "loopback-key", "loopback-secret"
_REQUEST = re.compile(rb"((?:GET|HEAD|PUT|POST|DELETE) \S+) HTTP/1\.1\r\n")
_UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

Fault = Literal["unavailable", "hang up", "cut answer"]


def storage_options(port: int) -> dict[str, dict[str, str]]:
    return {"s3": {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}}


@contextmanager
def minio(home: Path) -> Iterator[int]:
    """Yields the server's port."""
    port = free_port()
    variables = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
        "HOME": str(home),
    }
    (home / "data").mkdir(parents=True)
    command = [installed("minio") / "bin/minio", "server", home / "data"]
    with started([*command, f"--address=127.0.0.1:{port}"], home / "minio.log", variables):
        health = f"http://127.0.0.1:{port}/minio/health/cluster"
        wait_for(lambda: urllib.request.urlopen(health, timeout=10).read() == b"", home)
        yield port


@dataclass
class Relay:
    port: int = field(default_factory=free_port)
    delay: float = 0
    fault: Callable[[str], Fault | None] = lambda request: None
    requests: list[str] = field(default_factory=list)
    """Each as its method and path."""


@contextmanager
def relayed(server_port: int) -> Iterator[Relay]:
    relay, listening, ended = Relay(), threading.Event(), threading.Event()

    async def serve() -> None:
        connected = partial(_relay, relay, server_port)
        server = await asyncio.start_server(connected, "127.0.0.1", relay.port)
        listening.set()
        await asyncio.to_thread(ended.wait)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    listening.wait(10)
    try:
        yield relay
    finally:
        ended.set()
        thread.join()


async def _relay(
    relay: Relay, port: int, client: asyncio.StreamReader, to_client: asyncio.StreamWriter
) -> None:
    server, to_server = await asyncio.open_connection("127.0.0.1", port)
    fault = None

    async def answers() -> None:
        with suppress(OSError):
            while data := await server.read(1 << 20):
                to_client.write(data[:-1] if fault else data)
                await to_client.drain()
                if fault:
                    break
        to_client.close()

    answering = asyncio.create_task(answers())
    # Clients wait for each answer before they ask again, so a request starts a block of data.
    with suppress(OSError, asyncio.CancelledError):
        while data := await client.read(1 << 20):
            if request := _REQUEST.match(data):
                relay.requests.append(request[1].decode())
                fault = relay.fault(relay.requests[-1])
                await asyncio.sleep(relay.delay)
            if fault in ("unavailable", "hang up"):
                to_client.write(_UNAVAILABLE if fault == "unavailable" else b"")
                break
            to_server.write(data)
            await to_server.drain()
    answering.cancel()
    to_server.close()
    to_client.close()
