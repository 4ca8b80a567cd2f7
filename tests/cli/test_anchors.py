import ast
import json
import re

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from labelmill.cli import main
from labelmill.trainers.anchors import fit_anchors
from tests.support.corpus import expected
from tests.support.datasets import make_coco, make_kitti, make_voc
from tests.support.records import features, make_records, write_records

SIDES = np.random.default_rng(0).integers(2, 48, (120, 2)).tolist()


def images_of(sides):
    boxes = [("cat", (0, 0, width, height)) for width, height in sides]
    return {f"{n}.jpg": boxes[n : n + 20] for n in range(0, len(boxes), 20)}


@pytest.fixture
def run(capsys):
    def run(source, flags, status=0):
        assert main(["anchors", str(source), *flags.split()]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in flags else err if status else out

    return run


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return make_voc(tmp_path_factory.mktemp("voc"), images_of(SIDES))


def test_json_and_its_mean_iou_against_pycocotools(run, varied):
    result = run(varied, "--size 640x960 --json")
    anchors = np.array(result["anchors"])
    assert (anchors.shape, result["boxes"], result["size"]) == ((9, 2), 120, [640, 960])
    assert list(anchors.prod(axis=1)) == sorted(anchors.prod(axis=1))
    boxes = [[0, 0, width * 10, height * 20] for width, height in SIDES]
    ious = coco_mask.iou(boxes, [[0, 0, *anchor] for anchor in result["anchors"]], [0] * 9)
    assert result["mean_iou"] == pytest.approx(ious.max(axis=1).mean(), abs=1e-4)


def test_the_seed_alone_decides(run, varied, tmp_path):
    first = run(varied, "--size 416x416 --json")
    assert run(varied, "--size 416x416 --seed 0 --json") == first
    assert run(make_voc(tmp_path, images_of(SIDES[::-1])), "--size 416x416 --json") == first
    assert run(varied, "--size 416x416 --seed 1 --json") != first


@pytest.mark.parametrize("each", [30, 4000])
def test_known_clusters_are_recovered(each):
    centres = np.array([[10, 14], [40, 12], [20, 60], [80, 80], [250, 60], [300, 320]], float)
    sizes = centres.repeat(each, axis=0)
    sizes *= np.random.default_rng(1).normal(1, 0.04, sizes.shape)
    assert fit_anchors(sizes, 6, 0) == pytest.approx(centres, rel=0.04)


@pytest.mark.parametrize(("flag", "anchor"), [("", [80, 160]), ("--letterbox", [80, 120])])
def test_boxes_are_scaled_as_the_network_sees_them(run, tmp_path, flag, anchor):
    make_voc(tmp_path, images_of([(16, 24)]))
    result = run(tmp_path, f"--size 320x320 --count 1 --json {flag}")
    assert (result["anchors"], result["mean_iou"]) == ([anchor], 1)


@pytest.mark.parametrize(
    ("count", "groups"), [(9, ["big", "mid", "small"]), (6, ["big", "mid"]), (1, [])]
)
def test_the_lines_for_tao_and_dl4j_parse(run, varied, count, groups):
    flags = f"--size 416x416 --count {count}"
    text, result = run(varied, flags), run(varied, f"{flags} --json")
    lines = re.findall(r'^ *(\w+)_anchor_shape: "(.*)"$', text, re.M)
    assert [name for name, _ in lines] == groups
    shapes = [ast.literal_eval(value) for _, value in reversed(lines)]
    assert all(len(group) == 3 for group in shapes)
    assert [list(s) for group in shapes for s in group] == (result["anchors"] if groups else [])
    priors = re.search(r"priorBoxes = (.*);", text)[1].replace("{", "[").replace("}", "]")
    assert np.array(json.loads(priors)) * 32 == pytest.approx(np.array(result["anchors"]), abs=0.02)
    assert f"mean IoU {result['mean_iou']:.3f}" in text


@pytest.mark.parametrize("make", [make_kitti, make_coco, make_records])
def test_every_format_gives_the_same_anchors(run, varied, tmp_path, make):
    source = make(tmp_path, images_of(SIDES))
    assert run(source, "--size 416x416 --json") == run(varied, "--size 416x416 --json")


@pytest.mark.parametrize("layout", "AC")
def test_records_without_pixels_are_repaired_and_used(run, tmp_path, layout):
    boxes = [("cat", box) for box in [(48, 24, 32, 0), (48, 24, 80, 60), (5, 5, 5, 5)]]
    record = features(layout, "a.jpg", boxes) | {"image/encoded": None}
    write_records(tmp_path / "x.record", [record])
    result = run(tmp_path, "--size 64x48 --count 1 --json")
    assert (result["anchors"], result["boxes"], result["mean_iou"]) == ([[16, 24]], 2, 1)


def test_cvat_records_without_pixels(run, corpus):
    result = run(corpus / "tfrecord-cvat", "--size 416x416 --json")
    assert result["boxes"] == expected("tfrecord-cvat")["objects"]


def test_too_few_boxes(run, tmp_path):
    few = make_voc(tmp_path / "few", images_of([(8, 8), (8, 8), (20, 30)]))
    assert "use --count 2 or fewer" in run(few, "--size 416x416", 1)
    none = make_voc(tmp_path / "none", {"a.jpg": []})
    assert "there are 0" in run(none, "--size 416x416 --json", 1)["error"]


@pytest.mark.parametrize("flags", ["--size big", "--size 0x0", "--size 64x64 --count 0"])
def test_wrong_usage_names_the_flag(run, varied, flags):
    assert flags.split()[-2] in run(varied, flags, 2)


def test_a_size_that_yolo_refuses_gives_a_warning(run, varied):
    assert "multiples of 32" in run(varied, "--size 1920x1080")
