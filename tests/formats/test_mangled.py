"""However a file is mangled, reading gives sound samples and findings, and no exception."""

import copy
import json
import random
import zipfile
from contextlib import suppress

import pytest

from labelmill.formats.tfrecord.label_map import format_label_map, parse_label_map
from labelmill.model.errors import BadInputError
from labelmill.model.text import decode_text
from tests.formats.reading import CAT, read, zipped
from tests.support.datasets import coco_document, make_coco, make_kitti, make_voc, put

pytestmark = pytest.mark.slow

ROUNDS = 200
IMAGES = {"a.jpg": CAT * 2}
SCRAPS = [
    *(
        b"",
        b"\0",
        b"\xff\xfe",
        b"\xff" * 4,
        b"\n",
        b" ",
        b"-",
        b",",
        b'"',
        b"<",
        b"&x;",
        b"[",
        b"}",
    ),
    *(b"nan", b"1e999", b"1e308", b"9" * 5000, b"\\ud800", b"\\377", b"../", "²٣".encode()),
]
VALUES = [
    *(None, True, -1, 0, 0.5, 1e308, -1e308, 10**30, 10**400, float("nan"), float("inf")),
    *("", "x", "\0", "\ud800", "%" + "25" * 5000, [], {}, [[]], [None], [{}], [[[1]]], {"a": 1}),
    *([1e308] * 4, [[1e308] * 6], [[0] * 6], [[1, 2], [3]], {"size": [48, 64], "counts": ""}),
]


def mangle(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, scrap = rng.randrange(len(data) + 1), rng.choice([*SCRAPS, rng.randbytes(2)])
        data[at : at + rng.choice([0, 1, len(scrap), len(scrap), 20])] = scrap
    return bytes(data)


def check(source):
    result = read(source)
    assert result.samples or result.findings
    for _, (left, top, right, bottom) in result.boxes:
        assert 0 <= left < right <= 64 and 0 <= top < bottom <= 48
    for finding in result.findings:
        assert finding.where and finding.message.encode() and finding.hint


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (make_voc, "Annotations/a.xml"),
        (make_voc, "ImageSets/Main/train.txt"),
        (make_kitti, "label_2/a.txt"),
        (make_coco, "annotations/instances.json"),
    ],
)
def test_mangled_bytes(tmp_path, make, path):
    put(tmp_path / path, "a\n")
    sound, rng = (make(tmp_path, IMAGES) / path).read_bytes(), random.Random(0)
    for _ in range(ROUNDS):
        put(tmp_path / path, mangle(sound, rng))
        check(tmp_path)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_mangled_zips(tmp_path, method):
    path = zipped(make_voc(tmp_path / "set", IMAGES, (64, 48)), compression=method)
    sound, rng = path.read_bytes(), random.Random(0)
    for _ in range(ROUNDS):
        data = bytearray(sound)
        # The headers are at both ends, and the image between them.
        for _ in range(2):
            data[rng.randrange(-300, 150)] = rng.choice([0, 255, rng.randrange(256)])
        put(path, bytes(data))
        check(path)


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from slots(child)


def test_coco_values_of_the_wrong_kind(tmp_path):
    make_coco(tmp_path, IMAGES)
    sound, rng = coco_document(IMAGES), random.Random(0)
    rle = {"size": [48, 64], "counts": [100, 20, 2952]}
    sound["annotations"][1] |= {"segmentation": rle, "area": 1, "attributes": {"occluded": 1}}
    for _ in range(3 * ROUNDS):
        document = copy.deepcopy(sound)
        for node, key in rng.sample(list(slots(document)), 2):
            node[key] = copy.deepcopy(rng.choice(VALUES))
        put(tmp_path / "annotations/instances.json", json.dumps(document))
        check(tmp_path)


def test_mangled_label_maps():
    sound, rng = format_label_map({"cat": 1, "dog": 2}).encode(), random.Random(0)
    for _ in range(5 * ROUNDS):
        with suppress(BadInputError):
            ids = parse_label_map(decode_text(mangle(sound, rng), "map", []))
            assert all(ids) and len(set(ids.values())) == len(ids)
