import pytest

from labelmill.model.schema import Box, Kitti3d
from tests.formats.reading import BOX, CAT, KITTI_ROW, read, tree
from tests.support.datasets import put_image

DONT_CARE = "DontCare -1 -1 -10 5 6 7 8 -1 -1 -1 -1000 -1000 -1000 -10\n"


@pytest.fixture
def kitti(tmp_path):
    def read_rows(rows, **options):
        return read(tree(tmp_path, "image_2/a.png", {"label_2/a.txt": rows}), **options)

    return read_rows


@pytest.mark.parametrize(("tail", "score"), [("", None), (" 0.75", 0.75)])
def test_every_field(kitti, tail, score):
    (car,) = kitti(f"Car 0.25 2 -1.5 0 4.5 30 40 1.1 1.2 1.3 2.1 2.2 2.3 3.1{tail}").objects
    assert (car.name, car.box, car.score) == ("Car", Box(0, 4.5, 30, 40), score)
    assert (car.truncated, car.occluded) == (0.25, 2)
    assert car.kitti == Kitti3d(-1.5, 1.1, 1.2, 1.3, 2.1, 2.2, 2.3, 3.1)


@pytest.mark.parametrize("name", ["road sign", "no left turn", "7", "猫"])
@pytest.mark.parametrize("tail", ["", " 1.0"])
def test_class_names(kitti, name, tail):
    assert kitti(KITTI_ROW.replace("cat", name).strip() + tail).boxes == [(name, BOX)]


@pytest.mark.parametrize(
    "rows",
    [
        "\r\n  cat\t0.0  0.0 -10 2 4 30 40 -1 -1 -1 -1000 -1000 -1000 -10 \r\n\r\n",
        "cat 0,00 0 0 2,0 4,0 30,0 4e1 0 0 0 0 0 0 0",
        KITTI_ROW.encode("utf-16"),
        KITTI_ROW.encode("utf-8-sig"),
    ],
)
def test_harmless_differences_are_read_in_silence(kitti, rows):
    result = kitti(rows)
    assert (result.boxes, result.codes) == (CAT, [])


def test_dont_care_is_kept_apart_unless_asked_for(kitti):
    result = kitti(KITTI_ROW + DONT_CARE)
    assert result.boxes == CAT
    assert [region.box for region in result.samples[0].dont_care] == [Box(5, 6, 7, 8)]
    kept = kitti(KITTI_ROW + DONT_CARE, keep_dontcare=True)
    assert kept.boxes == [*CAT, ("DontCare", (5, 6, 7, 8))]


def test_an_empty_file_is_background_and_each_image_has_its_own_size(tmp_path):
    put_image(tmp_path / "image_2/b.png", (61, 47))
    result = read(tree(tmp_path, "image_2/a.png label_2/a.txt", {"label_2/b.txt": ""}))
    assert (result.names, result.codes) == ({"image_2/a.png": ["cat"], "image_2/b.png": []}, [])
    assert [(s.image.width, s.image.height) for s in result.samples] == [(64, 48), (61, 47)]


def test_yolo_rows_are_named_as_such(kitti):
    (finding,) = kitti("0 0.5 0.5 0.2 0.2\n", format="kitti").findings
    assert finding.message == "line 1 has 5 fields, expected 15 or 16"
    assert "YOLO" in finding.hint


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("dog 0 0 0 2 4 30 40", "line 2 has 8 fields, expected 15 or 16"),
        (KITTI_ROW.replace("30", "inf"), "line 2: right is 'inf', not a number"),
    ],
)
def test_a_broken_row_is_rejected_alone(kitti, row, message):
    result = kitti(KITTI_ROW + row)
    assert (result.boxes, [f.message for f in result.findings]) == (CAT, [message])


@pytest.mark.parametrize("beside", ["", DONT_CARE])
def test_an_image_with_only_rejected_rows_is_not_background(kitti, beside):
    result = kitti(beside + "cat 1 2 3")
    assert (result.samples, result.codes) == ([], ["file-invalid"])


def test_a_class_named_by_a_number_is_not_taken_for_yolo(tmp_path):
    row = "7 0.25 0 0.00 0.93 8.76 8.57 15.07 0 0 0 0 0 0 0\n"
    labels = {"train/label_2/a.txt": row, "val/label_2/b.txt": ""}
    put_image(tree(tmp_path, "train/image_2/a.png", labels) / "val/image_2/b.png")
    found = read(tmp_path)
    assert sorted((s.split, len(s.objects)) for s in found.samples) == [("train", 1), ("val", 0)]
    assert not found.findings
