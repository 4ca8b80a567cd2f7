"""Web servers, Arrow's file systems and Google's refusals, all on this machine."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import pytest

import labelmill
from labelmill.storage.remote import RemoteFolder, entry_of
from labelmill.storage.schemes import requirements
from tests.support.datasets import image_bytes, make_voc, numbered, put
from tests.support.outputs import published

SIGNATURE = "sig=s3cr/et%2B"


class Plain(SimpleHTTPRequestHandler):
    """Python's own server, which ignores ranges."""

    def log_message(self, *arguments):
        pass


class Unstamped(Plain):
    def send_header(self, name, value):
        if name != "Last-Modified":
            super().send_header(name, value)


class Signed(Plain):
    """Like a bucket's link: it serves ranges, and neither HEAD nor an unsigned request."""

    def send_head(self):
        if self.command == "HEAD" or "sig=s3cr" not in self.path:
            return self.send_error(403)
        data = Path(self.translate_path(self.path)).read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        part = data[int(asked[1]) : int(asked[2] or len(data)) + 1] if asked else data
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return BytesIO(part)


@contextmanager
def serving(folder, handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def site(tmp_path):
    make_voc(tmp_path / "site/voc", numbered(4) | {"a b#é%41.jpg": [("cat", (1, 1, 9, 9))]})
    shutil.make_archive(tmp_path / "site/voc", "zip", tmp_path / "site/voc")
    shutil.copy(tmp_path / "site/voc.zip", tmp_path / "site/download")
    labelmill.convert(tmp_path / "site/voc", tmp_path / "local")
    return tmp_path / "site"


def shards(folder):
    return {name: data for name, data in published(folder).items() if name.endswith("tfrecord")}


@pytest.mark.parametrize(
    ("handler", "path"),
    [
        *((Plain, path) for path in ("voc", "voc/", "voc.zip", "download")),
        *((Signed, f"{path}?{SIGNATURE}") for path in ("voc.zip", "download")),
    ],
)
def test_a_web_server_gives_what_the_disk_does(site, tmp_path, handler, path):
    with serving(site, handler) as url:
        labelmill.convert(f"{url}/{path}", tmp_path / "out")
        assert labelmill.convert(f"{url}/{path}", tmp_path / "out").status == "unchanged"
    assert shards(tmp_path / "out") == shards(tmp_path / "local")
    stored = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert b"s3cr" not in b"".join(stored)


@pytest.mark.parametrize("handler", [Plain, Unstamped])
def test_new_pixels_of_the_same_size_are_noticed(site, tmp_path, handler):
    file, old, new = site / "voc/JPEGImages/0001.jpg", image_bytes(seed=1), image_bytes(seed=2)
    with serving(site, handler) as url:
        for when, data in enumerate((old, new), 1):
            os.utime(put(file, data.ljust(5000, b"\0")), (when, when))
            labelmill.convert(f"{url}/voc", tmp_path / "out")
    assert new in b"".join(shards(tmp_path / "out").values())


def test_what_a_web_server_cannot_do_is_said(site, tmp_path):
    with serving(site, Signed) as url:
        for source, output, words in [
            (f"{url}/voc.zip?sig=expired", tmp_path / "out", "403"),
            (f"{url}/voc/Annotations/0001.xml?{SIGNATURE}", tmp_path / "out", "is not a zip"),
            (site / "voc", f"{url}/out", "cannot be written to"),
        ]:
            with pytest.raises(labelmill.UsageError, match=words) as caught:
                labelmill.convert(source, output)
            assert "sig=" not in str(caught.value)


@pytest.mark.parametrize("field", ["blob_id", "xet_hash"])
def test_hugging_faces_stamps(field):
    assert entry_of("a.jpg", {"size": 1, field: "abc"}).stamp == "abc"


def test_a_large_file_through_arrows_wrapper_as_hdfs_is(tmp_path):
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import LocalFileSystem

    folder = RemoteFolder("hdfs://x", ArrowFSWrapper(LocalFileSystem()), str(tmp_path))
    data = os.urandom(17_000_000)
    with folder.create("a/whole") as file:
        file.write(data)
    with pytest.raises(KeyError), folder.create("a/cut") as file:
        file.write(data)
        raise KeyError
    folder.move("a/whole", "b/moved")
    assert folder.files()["path"].to_pylist() == ["b/moved"]
    assert folder.read("b/moved") == data


def test_workers_are_given_each_schemes_library():
    needs = [need for scheme in ("s3", "az", "https", "memory") for need in requirements(scheme)]
    assert [need.partition(">=")[0] for need in needs] == ["s3fs", "adlfs", "aiohttp"]
