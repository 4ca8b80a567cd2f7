"""convert and check take samples that are made in Python."""

import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import labelmill
from labelmill import Box, Keypoint, Object, Sample, UsageError
from tests.support.datasets import image_bytes, make_coco, make_voc, numbered, put, put_image
from tests.support.outputs import findings, published, read_records

CAT = Object("cat", Box(2, 3, 30, 40))


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sample(path="a.jpg", *objects, **more):
    return Sample.from_file(put_image(path), objects or [CAT], **more)


def many(count, folder="images"):
    return (sample(f"{folder}/{chr(97 + n)}.jpg") for n in range(count))


def splits(output):
    return {
        record["image/filename"][0].decode(): split
        for split in ("train", "val")
        for record in read_records(output, f"{split}-*")
    }


def annotations(output):
    (path,) = Path(output, "annotations").glob("*.json")
    coco = COCO(path)
    return coco, list(coco.anns.values())


def rectangle():
    pixels = np.zeros((48, 64), bool)
    pixels[3:40, 2:30] = True
    return pixels


def test_samples_give_the_records_that_their_files_give():
    source = make_coco(Path("coco"), numbered(6))
    labelmill.convert(source, "direct")
    summary = labelmill.convert(labelmill.read(source), "through")
    assert summary.counts.read.images == 6
    assert read_records("through") == read_records("direct")


def test_a_changed_box_gets_its_own_area():
    read = labelmill.read(make_voc(Path("voc"), numbered(1)))
    changed = (s.replace(objects=[s.objects[0].replace(box=Box(1, 1, 6, 5))]) for s in read)
    labelmill.convert(changed, "out", to="coco")
    assert [written["area"] for written in annotations("out")[1]] == [20]


CORNERS = [(2, 3), (30, 3), (30, 40), (2, 40)]


def test_every_form_of_a_mask_arrives_as_its_pixels():
    forms = [
        rectangle(),
        rectangle().astype(np.float32),
        rectangle().astype(np.uint8)[..., None] * 255,
        Image.fromarray(rectangle()),
        CORNERS,
        [np.ravel(CORNERS).tolist()],
        np.ravel(CORNERS).tolist(),
        [np.array(CORNERS)[:, None]],
        np.array(CORNERS),
    ]
    box = Box(np.int64(2), np.float32(3), np.uint8(30), np.float64(40))
    objects = (Object(np.str_("cat"), box, mask=mask, crowd=np.False_) for mask in forms)
    given = sample("a.jpg", *objects)
    assert (given.masks() == rectangle()).all()
    labelmill.convert([given], "out", to="coco")
    coco, written = annotations("out")
    assert [each["bbox"] for each in written] == [[2, 3, 28, 37]] * len(forms)
    assert all((coco.annToMask(each) == rectangle()).all() for each in written)


def test_keypoints_keep_their_order_though_the_first_object_lacks_one():
    points = [Keypoint("nose", np.float32(5), 6), Keypoint("ear", 7, 8, False), Keypoint("b", 9, 9)]
    objects = CAT.replace(keypoints=points[::2]), CAT.replace(keypoints=points)
    labelmill.convert([sample("a.jpg", *objects)], "out", to="coco")
    coco, written = annotations("out")
    assert coco.cats[1]["keypoints"] == ["nose", "ear", "b"]
    assert written[1]["keypoints"] == [5, 6, 2, 7, 8, 1, 9, 9, 2]


def test_rows_of_keypoints_keep_their_slots():
    rows = np.array([[0, 0, 0], [7, 8, 1], [9, 9, 2]])
    labelmill.convert([sample("a.jpg", CAT.replace(keypoints=rows))], "out", to="coco")
    assert annotations("out")[1][0]["keypoints"] == rows.ravel().tolist()


def test_repairs_groups_and_the_report_apply():
    wide = Object("cat", Box(2, 3, 67, 40))
    given = [sample(f"{n}x.jpg", wide if n == 0 else CAT, group=n // 4) for n in range(16)]
    labelmill.convert(iter(given), "out", report="page.html")
    assert [f["where"] for f in findings(Path("out"), "box-clipped")] == ["0x.jpg, cat"]
    pairs = {(int(name.split("x")[0]) // 4, split) for name, split in splits("out").items()}
    assert len(pairs) == 4 and {split for _, split in pairs} == {"train", "val"}
    assert "box-clipped" in Path("page.html").read_text()


def test_keys_and_splits_outlast_a_move_and_new_folders(tmp_path):
    labelmill.convert(many(10, tmp_path / "one/images"), "one/out")
    before = splits("one/out")
    assert set(before) == {f"images/{letter}.jpg" for letter in "abcdefghij"}
    stored = (path.read_bytes() for path in Path("one/out").rglob("*") if path.is_file())
    assert not any(f"{tmp_path}/one/images".encode() in data for data in stored)

    shutil.move("one", "two")
    paths = sorted((tmp_path / "two/images").iterdir())
    labelmill.convert((Sample.from_file(path, [CAT]) for path in paths), "two/out")
    assert splits("two/out") == before

    paths.insert(0, put(tmp_path / "more/images/a.jpg", image_bytes(seed=1)))
    summary = labelmill.convert((Sample.from_file(path, [CAT]) for path in paths), "two/out")
    assert (summary.changes.added, summary.changes.removed) == (1, 0)
    assert len(splits("two/out")) == 11 and before.items() < splits("two/out").items()


def test_many_namesakes_stay_apart(tmp_path):
    paths = [put(tmp_path / f"case{n}/scans/a.jpg", image_bytes(seed=n)) for n in range(20)]
    labelmill.convert((Sample.from_file(path, [CAT]) for path in paths), "out")
    assert len(splits("out")) == 20 and "case19/scans/a.jpg" in splits("out")


def test_a_second_run_opens_no_image(opened):
    given = list(many(5))
    labelmill.convert(given, "out")
    opened.clear()
    assert (labelmill.convert(given, "out").status, opened) == ("unchanged", [])


def test_an_image_may_be_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/photos/a.jpg"
    fsspec.filesystem("memory").pipe_file(url, image_bytes())
    labelmill.convert([Sample.from_file(url, [CAT], "train")], "out", val_split=0)
    (record,) = read_records("out")
    assert record["image/filename"] == [b"photos/a.jpg"]
    assert record["image/encoded"] == [image_bytes()]


def test_images_that_read_unpacks_outlast_it():
    labelmill.convert(many(3), "records")
    shutil.make_archive("records", "zip", "records")
    labelmill.convert(labelmill.read("records.zip"), "out")
    assert len(read_records("out")) == 3


def test_one_image_under_two_keys_is_written_twice_in_one_split():
    dog = CAT.replace(name="dog")
    labelmill.convert([*many(8), sample("images/a.jpg", dog, key="again.jpg")], "out")
    assert splits("out")["again.jpg"] == splits("out")["images/a.jpg"]


def with_mask(mask):
    return [sample("a.jpg", CAT.replace(mask=mask))]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (list, "is empty"),
        (lambda: iter(()), "is empty"),
        (lambda: [sample(), {"path": "b.jpg"}], "sample 1 is of type dict.*from_file"),
        (lambda: ["a", sample()], "item 1 is of type Sample"),
        (lambda: [sample("a.jpg", CAT.replace(name=3))], r"a.jpg\): object 0: the class is 3"),
        (lambda: [sample("a.jpg", Object("cat", Box(0, 0, np.nan, 9)))], "a.jpg.*NaN.*box"),
        (lambda: [sample("a.jpg", Object("cat", Box(0, 0, None, 9)))], "a.jpg.*box has a wrong"),
        (lambda: [sample("a.jpg", Object("cat", (0, 0, 9, 9)))], r"a.jpg.*labelmill.Box\(xmin"),
        (lambda: [sample(split="dev")], "a.jpg.*'dev'; give 'train'"),
        (lambda: [sample().replace(split="dev")], "sample 0.*'dev'"),
        (lambda: with_mask(rectangle().T), r"a.jpg.*\(64, 48\), but its image has \(48, 64\)"),
        (lambda: with_mask(np.ones((48, 64, 3))), r"a.jpg.*shape \(48, 64, 3\)"),
        (lambda: with_mask(rectangle() * 0.7), "a.jpg.*mask > 0.5"),
        (lambda: with_mask([(1, 2), (3, 4)]), "a.jpg.*three or more"),
        (lambda: [sample(), Sample.from_file("b.jpg")], r"sample 1 \(b.jpg\): there is no file"),
        (lambda: [sample(), sample(Path("a.jpg").absolute())], "same image as sample 0"),
        (lambda: [sample(key="k"), sample("b.jpg", key="k")], "sample 1.*has this key"),
        (lambda: labelmill.read(make_voc(Path("v"), numbered(1)), resize="32x24"), "resize="),
        (lambda: labelmill.read(make_voc(Path("v"), numbered(1)), tile="32x32"), "tile="),
    ],
)
def test_wrong_input_is_named_and_publishes_nothing(make, words):
    with pytest.raises(UsageError, match=words):
        labelmill.convert(make(), "out")
    assert not list(Path("out").glob("[!.]*"))


def test_a_generator_s_own_fault_leaves_the_export_as_it_was():
    def failing():
        yield from many(2)
        raise FileNotFoundError("labels.txt")

    labelmill.convert(many(4), "out")
    before = published(Path("out"))
    with pytest.raises(FileNotFoundError, match="while sample 2 was being made"):
        labelmill.convert(failing(), "out")
    assert published(Path("out")) == before


def test_max_errors_lets_a_missing_file_be_left_out():
    summary = labelmill.convert([*many(3), Sample.from_file("x.jpg", [CAT])], "out", max_errors=1)
    assert (summary.counts.read.images, summary.counts.written.images) == (4, 3)
    assert len(findings(Path("out"), "image-missing")) == 1


def test_the_images_of_the_output_itself_are_refused():
    labelmill.convert(many(3), "out", to="coco")
    with pytest.raises(UsageError, match="belongs to the export"):
        labelmill.convert(labelmill.read("out"), "out", to="yolo")


def test_a_job_file_s_sources_yield_to_samples():
    put("job.yaml", json.dumps({"sources": ["gone"], "output": "out", "map": {"cat": "pet"}}))
    assert labelmill.convert(many(3), config="job.yaml").labels == {"pet": 1}


def test_check_takes_samples_and_reports_a_missing_file():
    result = labelmill.check(iter([*many(3), Sample.from_file("x.jpg", [CAT])]))
    assert [f.where for f in result.findings if f.code == "image-missing"] == ["x.jpg"]
    assert not result.ok and "labelmill-" not in "".join(f.hint for f in result.findings)
