"""Object stores as source and output: MinIO for S3, and an emulator for Google Cloud Storage."""

import gc
import json
import multiprocessing
import os
import pickle
import random
import shutil
from collections import Counter

import numpy as np
import pytest

import labelmill
from benchmarks.dataset import generate
from benchmarks.s3 import KEY, SECRET, storage_options
from benchmarks.servers import free_port
from labelmill.formats.sources.folders import contents_of, divide_roots, list_folders
from labelmill.formats.sources.source import locate_sources
from labelmill.storage.folder import Entry
from labelmill.storage.remote import entry_of
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import rows_of
from tests.remotes.cvat_server import Answer, Loopback
from tests.support.command import labelmill_command
from tests.support.datasets import make_voc, numbered, put, put_image, voc_xml
from tests.support.outputs import published, read_records

pytestmark = pytest.mark.stores
IMAGES = 200


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """COCO with masks and VOC, each with its export from disk to disk beside it."""
    root = tmp_path_factory.mktemp("data")
    generate(root, IMAGES, small=True)
    for format in ("coco", "voc"):
        labelmill.convert(root / format, root / f"{format}-local", workers=1)
    return root


def job_file(folder, **keys):
    return put(folder / "job.yaml", json.dumps(keys))


@pytest.mark.parametrize(
    ("store", "format"), [("s3", "coco"), ("s3", "voc"), ("gs", "coco"), ("az", "coco")]
)
def test_bucket_to_bucket_gives_the_bytes_of_disk_to_disk(request, data, tmp_path, store, format):
    bucket = request.getfixturevalue(store)
    source, output = bucket.upload(data / format, format), f"{bucket.url}/out"
    job = job_file(tmp_path, sources=[source], output=output, storage_options=bucket.options)
    done = labelmill_command("convert", "--config", job, "--workers=2")
    assert done.returncode == 0, done.stderr
    copy = bucket.download("out", tmp_path / "out")
    assert published(copy) == published(data / f"{format}-local")
    assert len(read_records(copy)) == IMAGES and f"{output}/train-" in done.stdout
    assert {path.name for path in (copy / ".labelmill").iterdir()} == {
        *("commits", "facts.parquet", "index", "stamp", "summary.json")
    }

    checked = labelmill_command("check", "--config", job, "--json", "--workers=1")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert sum(split["images"] for split in json.loads(checked.stdout)["splits"].values()) == IMAGES
    said = done.stdout + done.stderr + checked.stdout + checked.stderr
    for text in (said.encode(), *bucket.contents("out").values()):
        assert SECRET.encode() not in text and KEY.encode() not in text


@pytest.mark.parametrize("store", ["s3", "gs", "az"])
def test_a_zip_in_a_bucket(request, data, tmp_path, store):
    bucket = request.getfixturevalue(store)
    archive = shutil.make_archive(tmp_path / "zips" / "voc", "zip", data / "voc")
    labelmill.convert(archive, tmp_path / "local", workers=1)
    source = f"{bucket.upload(tmp_path / 'zips', 'zips')}/voc.zip"
    labelmill.convert(source, tmp_path / "out", workers=1, storage_options=bucket.options)
    assert published(tmp_path / "out") == published(tmp_path / "local")


@pytest.mark.parametrize("store", ["s3", "gs", "az"])
@pytest.mark.parametrize("format", ["tar", "gztar"])
def test_a_tar_from_bucket_to_bucket(request, tmp_path, store, format):
    bucket = request.getfixturevalue(store)
    voc = make_voc(tmp_path / "voc", numbered(6))
    archive = shutil.make_archive(tmp_path / "tars" / "voc", format, voc)
    labelmill.convert(archive, tmp_path / "local", workers=1)
    source = f"{bucket.upload(tmp_path / 'tars', 'tars')}/{os.path.basename(archive)}"
    labelmill.convert(source, f"{bucket.url}/out", workers=1, storage_options=bucket.options)
    assert published(bucket.download("out", tmp_path / "out")) == published(tmp_path / "local")
    assert not list((tmp_path / "out").rglob("*.tar"))


@pytest.mark.parametrize("store", ["s3", "gs"])
def test_a_shard_of_several_upload_parts(request, tmp_path, store):
    bucket = request.getfixturevalue(store)
    images = {f"{n}.png": [("cat", (1, 1, 50, 50))] for n in range(6)}
    source = make_voc(tmp_path / "voc", images, size=(1500, 1400))
    options = {"shards": 1, "val_split": 0, "workers": 1}
    labelmill.convert(source, tmp_path / "local", **options)
    labelmill.convert(source, f"{bucket.url}/out", storage_options=bucket.options, **options)
    expected = published(tmp_path / "local")
    assert max(map(len, expected.values())) > 33 << 20
    assert published(bucket.download("out", tmp_path / "out")) == expected


@pytest.mark.parametrize("store", ["s3", "gs"])
def test_a_file_s_last_bytes_arrive(request, store):
    bucket = request.getfixturevalue(store)
    files = {str(n): b"a" + end for n, end in enumerate([b"\r", b"\n", b"\r\n", b"--", b"\0"])}
    for name, data in files.items():
        Storage(bucket.options).folder(f"{bucket.url}/out").write(name, data)
    assert bucket.contents("out") == files


def test_an_image_costs_two_requests_and_an_unchanged_one_none(s3, relay, data):
    source = s3.upload(data / "coco", "coco")
    options = {"workers": 1, "storage_options": storage_options(relay.port)}
    labelmill.convert(source, f"{s3.url}/out", **options)
    asked = Counter(request for request in relay.requests if request.endswith(".jpg"))
    # Inspect reads it, and Write copies it.
    assert len(asked) == IMAGES and set(asked.values()) == {2}
    # The rest goes with the number of shards, not of images.
    assert len(relay.requests) - 2 * IMAGES < 300

    relay.requests.clear()
    assert labelmill.convert(source, f"{s3.url}/out", **options).status == "unchanged"
    assert not [request for request in relay.requests if request.endswith((".jpg", ".tfrecord"))]


def test_new_pixels_under_an_old_name_are_noticed_by_their_etag(s3, tmp_path):
    source = s3.upload(make_voc(tmp_path / "voc", numbered(4)), "voc")
    options = {"workers": 1, "storage_options": s3.options}
    labelmill.convert(source, tmp_path / "out", **options)
    image = bytearray(s3.fs.cat_file(f"{source}/JPEGImages/0001.jpg"))
    # The density in the JFIF header: the size stays the same.
    image[15] ^= 2
    s3.fs.pipe_file(f"{source}/JPEGImages/0001.jpg", bytes(image))
    assert labelmill.convert(source, tmp_path / "out", **options).changes.changed == 1
    assert [bytes(image)] in [record["image/encoded"] for record in read_records(tmp_path / "out")]


def test_names_that_look_like_patterns_are_taken_literally(s3, tmp_path):
    names = ["i1.jpg", "i[1].jpg", "a*.jpg", "b c+d%20#.jpg", "é.jpg"]
    for name in names:
        put_image(tmp_path / "voc/JPEGImages" / name)
        xml = voc_xml(name, [("cat", (1, 1, 20, 20))])
        put(tmp_path / "voc/Annotations" / name.replace(".jpg", ".xml"), xml)
    labelmill.convert(tmp_path / "voc", tmp_path / "local", to="voc", workers=1)
    source = s3.upload(tmp_path / "voc", "voc")
    labelmill.convert(source, f"{s3.url}/out", to="voc", workers=1, storage_options=s3.options)
    assert published(s3.download("out", tmp_path / "out")) == published(tmp_path / "local")
    assert len(list((tmp_path / "out/JPEGImages").iterdir())) == len(names)


@pytest.mark.parametrize("fault", ["unavailable", "hang up", "cut answer"])
def test_passing_errors_are_retried(s3, relay, tmp_path, fault):
    local = make_voc(tmp_path / "voc", numbered(20))
    labelmill.convert(local, tmp_path / "local", workers=1, shards=2)
    chance, broken = random.Random(0), []

    def now_and_then(request):
        # Never twice, or some request would run out of retries by sheer chance.
        if request not in broken and chance.random() < 0.15:
            broken.append(request)
            return fault
        return None

    relay.fault = now_and_then
    options = {"workers": 1, "shards": 2, "storage_options": storage_options(relay.port)}
    labelmill.convert(s3.upload(local, "voc"), f"{s3.url}/out", **options)
    assert {"GET", "PUT"} <= {request.split()[0] for request in broken}
    assert published(s3.download("out", tmp_path / "out")) == published(tmp_path / "local")


def test_an_image_that_the_store_keeps_failing_on_is_not_left_out(s3, relay, tmp_path):
    source = s3.upload(make_voc(tmp_path / "voc", numbered(4)), "voc")
    relay.fault = lambda request: "unavailable" if request.endswith("0002.jpg") else None
    options = storage_options(relay.port)
    options["s3"]["config_kwargs"] = {"retries": {"max_attempts": 0}}
    with pytest.raises(labelmill.TryAgainError, match=f"{source}.*try again"):
        labelmill.convert(source, tmp_path / "out", max_errors="100%", storage_options=options)
    assert published(tmp_path / "out") == {}


@pytest.mark.parametrize(
    ("change", "output", "status", "words"),
    [
        ({"secret": "wrong-secret"}, "{}/out", 2, "your rights"),
        ({"key": None, "secret": None}, "{}/out", 2, "no usable credentials"),
        ({"colour": "red"}, "{}/out", 2, "storage_options"),
        ({}, "{}x/out", 2, "no such bucket"),
        ({}, "s3://Not a bucket/out", 2, "check the URL"),
        (
            {
                "endpoint_url": f"http://127.0.0.1:{free_port()}",
                "config_kwargs": {"retries": {"max_attempts": 0}},
            },
            "{}/out",
            75,
            "Could not connect",
        ),
    ],
    ids=["secret", "no credentials", "option", "bucket", "name", "server down"],
)
def test_trouble_with_the_store_gets_one_line(s3, tmp_path, change, output, status, words):
    options = {"s3": {**s3.options["s3"], **change}}
    source, output = make_voc(tmp_path / "voc", numbered(2)), output.format(s3.url)
    job = job_file(tmp_path, sources=[str(source)], output=output, storage_options=options)
    bare = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    bare |= {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
    done = labelmill_command("convert", "--config", job, env=bare)
    message = done.stderr.removeprefix("Reading annotations\n")
    assert (done.returncode, message.count("\n")) == (status, 1), done.stderr
    assert output in message and words in message and "-secret" not in message


def test_an_abandoned_upload_to_azure_never_appears(az):
    folder, data = Storage(az.options).folder(f"{az.url}/out"), os.urandom(17_000_000)
    with pytest.raises(KeyError), folder.create("cut") as file:
        file.write(data)
        raise KeyError
    del file
    gc.collect()
    with folder.create("whole") as file:
        file.write(data)
    folder.move("whole", "moved")
    assert az.contents("out") == {"moved": data}
    assert (folder.claim("lock", b"a"), folder.claim("lock", b"b")) == (True, False)


@pytest.mark.parametrize(
    "message", ["Invalid bucket name: 'A'", "Bucket is a requester pays bucket"]
)
def test_a_lasting_fault_of_google_cloud_storage_exits_2(tmp_path, message):
    with Loopback() as server:
        server.usual = lambda _: Answer(400, {"error": {"code": 400, "message": message}})
        options = {"gs": {"endpoint_url": server.url, "token": "anon", "project": "test"}}
        job = job_file(tmp_path, sources=["gs://b/in"], output="out", storage_options=options)
        done = labelmill_command("convert", "--config", job)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("store", ["s3", "gs", "az"])
def test_a_listing_by_folder_is_the_whole_listing(request, tmp_path, store):
    bucket = request.getfixturevalue(store)
    for name in (
        "top.txt",
        ".hidden/a",
        *(f"set/day{n}/{p}" for n in range(9) for p in ("a", "b/c")),
    ):
        put(tmp_path / "tree" / name, name)
    url, storage = bucket.upload(tmp_path / "tree", "tree"), Storage(bucket.options)
    scratch = Scratch(storage, str(tmp_path / "scratch"))
    tasks, listed = divide_roots(locate_sources([url], None, storage), scratch)
    listed = [*listed, *(pair for task in tasks for pair in list_folders(task, scratch))]
    whole = storage.root(url).files()
    assert (len(tasks), len(whole)) == (9, 19)
    assert contents_of(url, listed, scratch).entries.equals(whole)


@pytest.mark.parametrize(("store", "count"), [("s3", 1050), ("gs", 30)])
def test_a_listing_in_pages_is_that_of_fsspec(request, store, count):
    bucket = request.getfixturevalue(store)
    names = [*(f"set/{n}.jpg" for n in range(count)), "set/é +%20.jpg", "set/a/b", "settled/c"]
    bucket.fs.pipe({f"{bucket.url}/{name}": name.encode() for name in names})
    found = bucket.fs.find(f"{bucket.url}/set", detail=True)
    expected = sorted(entry_of(name.partition("/set/")[2], info) for name, info in found.items())
    folder = Storage(bucket.options).root(f"{bucket.url}/set")
    assert len(expected) == count + 2 and list(rows_of(Entry, folder.files())) == expected
    entries, folders = folder.level("")
    assert sorted(rows_of(Entry, entries)) == [entry for entry in expected if entry.path != "a/b"]
    assert folders == ["a"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("without_runner")
@pytest.mark.parametrize(
    ("store", "to", "under"),
    [
        ("s3", "tfrecord", ""),
        ("s3", "tfrecord", "/v000001/train-*"),
        ("s3", "parquet", ""),
        ("gs", "coco", ""),
        ("az", "yolo", ""),
    ],
)
def test_open_dataset_reads_a_bucket_before_and_after_a_fork(request, tmp_path, store, to, under):
    bucket, source = request.getfixturevalue(store), make_voc(tmp_path / "in", numbered(5))
    options = {"to": to, "val_split": 0, "storage_options": bucket.options}
    labelmill.convert(source, tmp_path / "out", **options)
    labelmill.convert(source, f"{bucket.url}/out", keep=2, **options)
    expected = list(labelmill.open_dataset(tmp_path / "out"))
    data = labelmill.open_dataset(f"{bucket.url}/out{under}", storage_options=bucket.options)
    np.testing.assert_equal(list(data), expected)
    np.testing.assert_equal(list(pickle.loads(pickle.dumps(data))), expected)
    assert len(expected) == 5 and SECRET not in repr(data)

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(list(data)), daemon=True)
    child.start()
    assert ours.poll(60)
    np.testing.assert_equal(ours.recv(), expected)
    child.join()
    np.testing.assert_equal(list(data), expected)
