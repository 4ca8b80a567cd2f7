"""Every file of a source is read or counted, and no set of labels hides another."""

import json
import shlex
from itertools import combinations

import pytest

import labelmill
from labelmill.cli import main
from tests.formats.reading import read, zipped
from tests.support import label_sets as sets
from tests.support.datasets import put, put_image, voc_xml
from tests.support.label_sets import WRITE, labels_of, moved, part, two_each

LABELS = two_each(8)
PAIRS = list(combinations(WRITE, 2))


@pytest.fixture
def root(tmp_path):
    sets.pictures(tmp_path / "set/images", LABELS)
    return tmp_path / "set"


def converted(source, **options):
    result = read(source, **options)
    assert not result.failed, result.findings
    return labels_of(result.samples)


def names_in(result, split):
    return sorted(key.rpartition("/")[2] for key, own in result.splits.items() if own == split)


def only(name, labels=LABELS):
    return {image: [o for o in objects if o[0] == name] for image, objects in labels.items()}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_two_formats_that_agree_are_read_once(root, first, second):
    WRITE[first](root, part(LABELS, 0, 3))
    WRITE[second](root, LABELS)
    result = read(root)
    assert (labels_of(result.samples), result.codes) == (LABELS, ["other-file"])
    assert f"--from {first}" in result.message("other-file")


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_two_formats_that_label_different_images_are_joined(root, first, second):
    WRITE[first](root, part(LABELS, 0, 4))
    WRITE[second](root, part(LABELS, 3))
    assert converted(root) == LABELS


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_two_formats_that_differ_stop_the_run(root, first, second):
    WRITE[first](root, moved(part(LABELS, 0, 3)))
    WRITE[second](root, LABELS)
    result = read(root)
    assert (result.failed, result.samples) == (True, [])
    assert [(f.code, f.flags) for f in result.findings] == [("labels-differ", f"--from {second}")]
    assert "3 of the 3 images" in result.message("labels-differ")
    assert converted(root, format=second) == LABELS


def test_a_second_format_holds_its_images_out(root):
    sets.yolo(root / "labels", LABELS)
    sets.coco(root / "annotations/instances_val.json", part(LABELS, 6))
    result = read(root)
    assert labels_of(result.samples) == LABELS
    assert names_in(result, "val") == ["006.jpg", "007.jpg"]


def test_the_format_with_masks_is_preferred(root):
    sets.voc(root / "xmls", LABELS)
    sets.coco(root / "instances.json", LABELS, masks=True)
    assert [item.mask is not None for item in read(root).objects] == [True] * 16


def test_of_two_scales_the_one_that_fits_the_image_is_taken(root):
    doubled = {n: [(c, tuple(2 * v for v in box)) for c, box in o] for n, o in LABELS.items()}
    for name, objects in doubled.items():
        put(root / f"xmls/{name}.xml", voc_xml(name, objects, (128, 96)))
    sets.coco(root / "instances.json", LABELS)
    assert converted(root) == LABELS


def test_a_class_in_each_format(root):
    sets.voc(root / "xmls", only("cat"))
    sets.yolo(root / "labels", only("dog"))
    assert converted(root) == LABELS


def test_a_copy_without_class_names_adds_no_classes(root):
    sets.voc(root / "xmls", LABELS)
    sets.yolo(root / "labels", LABELS, names=())
    assert labelmill.convert(root, root.parent / "out").labels == {"cat": 1, "dog": 2}


def test_classes_without_names_are_not_mixed_with_named_ones(root):
    sets.voc(root / "images", part(LABELS, 0, 2))
    sets.yolo(root / "images", part(LABELS, 2), names=())
    assert [(f.code, f.flags) for f in read(root).findings] == [("labels-differ", "--from yolo")]


def test_an_image_labelled_in_a_format_that_is_not_read_is_no_background(root):
    sets.voc(root / "images", part(LABELS, 0, 1))
    sets.yolo(root / "images", part(LABELS, 1))
    assert converted(root, format="yolo") == part(LABELS, 1)


def test_a_stale_copy_may_name_images_that_are_gone(root):
    sets.voc(root / "xmls", LABELS)
    sets.table(root / "boxes.csv", two_each(20))
    assert converted(root) == LABELS


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_predictions_do_not_contest_drawn_labels(root, format):
    WRITE[format](root, LABELS)
    sets.yolo(root / "found", moved(LABELS), score="0.8")
    assert converted(root) == LABELS


def test_records_do_not_hide_yolo(root):
    sets.yolo(root / "labels", part(LABELS, 0, 2))
    labelmill.convert(root, root.parent / "out", format="yolo")
    put(root / "a.record", next((root.parent / "out").rglob("*.tfrecord")).read_bytes())
    sets.yolo(root / "labels", LABELS)
    assert converted(root) == LABELS


def test_a_few_label_files_do_not_hide_records(root):
    sets.voc(root / "xmls", LABELS)
    labelmill.convert(root, root.parent / "out", val_split=0, shards=1)
    put(root / "a.record", next((root.parent / "out").rglob("*.tfrecord")).read_bytes())
    assert read(root).codes == ["other-file"]
    for name in part(LABELS, 2):
        (root / "xmls" / name).with_suffix(".xml").unlink()
    assert [(f.code, f.flags) for f in read(root).findings] == [
        ("labels-differ", "--from tfrecord")
    ]
    assert converted(root, format="tfrecord") == LABELS


def test_label_studios_notes_are_not_coco(root):
    sets.yolo(root / "labels", LABELS)
    put(root / "notes.json", json.dumps({"categories": [{"id": 0, "name": "cat"}], "info": {}}))
    result = read(root)
    assert (labels_of(result.samples), result.codes) == (LABELS, [])


@pytest.mark.parametrize("place", ["old", "backup/2023", "zz"])
@pytest.mark.parametrize("format", WRITE)
def test_a_second_version(root, format, place):
    WRITE[format](root, LABELS)
    WRITE[format](root / place, LABELS)
    assert converted(root) == LABELS
    WRITE[format](root / place, LABELS | moved(part(LABELS, 0, 1)))
    result = read(root)
    assert result.failed
    (flags,) = [f.flags for f in result.findings if f.code == "labels-differ"]
    assert converted(root, annotations=shlex.split(flags)[1::2]) == LABELS


def test_a_backup_does_not_bring_a_deleted_class_back(root):
    sets.voc(root / "labels", only("cat"))
    sets.voc(root / "old", LABELS)
    assert "labels-differ" in read(root).codes


@pytest.mark.parametrize("write", [sets.table, sets.coco])
def test_a_file_for_each_class(root, write):
    suffix = "csv" if write is sets.table else "json"
    write(root / f"cats.{suffix}", only("cat"))
    write(root / f"dogs.{suffix}", only("dog"))
    result = read(root)
    assert (labels_of(result.samples), result.codes) == (LABELS, ["labels-joined"] * 8)
    counts = labelmill.convert(root, root.parent / "out").counts
    assert (counts.read.objects, counts.written.objects, counts.left_out.objects) == (16, 16, 0)


def test_a_renamed_class_is_not_joined(root):
    sets.table(root / "a.csv", only("cat"))
    sets.table(root / "b.csv", {n: [("kitten", o[0][1])] for n, o in LABELS.items()})
    assert "labels-differ" in read(root).codes


@pytest.mark.parametrize("has_whole", [False, True])
def test_a_table_cut_by_rows(root, has_whole):
    cats = {name: [("cat", box) for _, box in objects] for name, objects in LABELS.items()}
    cut = part(cats, 4, 6)
    sets.table(root / "train.csv", part(cats, 0, 4) | {n: o[:1] for n, o in cut.items()})
    sets.table(root / "val.csv", part(cats, 6) | {n: o[1:] for n, o in cut.items()})
    if has_whole:
        sets.table(root / "all.csv", cats)
    result = read(root)
    assert (result.failed, labels_of(result.samples)) == (False, cats)
    assert names_in(result, "val") == ["006.jpg", "007.jpg"]


def test_splits_that_list_every_image_and_label_their_own(root):
    empty = {name: [] for name in LABELS}
    sets.coco(root / "train.json", empty | part(LABELS, 0, 6))
    sets.coco(root / "val.json", empty | part(LABELS, 6))
    result = read(root)
    assert (result.failed, labels_of(result.samples)) == (False, LABELS)
    assert names_in(result, "val") == ["006.jpg", "007.jpg"]


@pytest.mark.parametrize("write_whole", [WRITE["csv"], WRITE["voc"]], ids=["csv", "voc"])
def test_the_whole_set_beside_its_splits(root, write_whole):
    write_whole(root, LABELS)
    sets.table(root / "train_labels.csv", part(LABELS, 0, 6))
    sets.table(root / "test_labels.csv", part(LABELS, 6))
    result = read(root)
    assert (result.failed, labels_of(result.samples)) == (False, LABELS)
    assert (len(names_in(result, "train")), names_in(result, "test")) == (6, ["006.jpg", "007.jpg"])


def test_an_image_with_other_labels_in_another_split_is_rejected(root):
    sets.coco(root / "train.json", part(LABELS, 0, 6))
    sets.coco(root / "val.json", part(LABELS, 6) | moved(part(LABELS, 0, 1)))
    assert read(root).codes.count("labels-conflict") == 2
    assert converted(root, max_errors=2) == part(LABELS, 1)


def second_format(root):
    sets.labelme(root / "images", LABELS)
    sets.coco(root / "trainval.json", moved(part(LABELS, 0, 3)))
    return [root]


def backup_of_splits(root):
    for folder, labels in (("labels", LABELS), ("old labels", moved(LABELS))):
        sets.yolo(root / folder / "train", part(labels, 0, 6))
        sets.yolo(root / folder / "val", part(labels, 6))
    return [root]


def backup_inside(root):
    sets.voc(root / "images", LABELS)
    sets.voc(root / "images/old", moved(LABELS))
    return [zipped(root)]


def backup_in_one_of_two_sources(root):
    sets.voc(root / "labels", LABELS)
    sets.voc(root / "old", moved(LABELS))
    other = root.parent / "other"
    sets.voc(other, {"x.jpg": []})
    put_image(other / "x.jpg")
    return [root, other]


@pytest.mark.parametrize(
    "make", [second_format, backup_of_splits, backup_inside, backup_in_one_of_two_sources]
)
def test_the_printed_command_works(root, make, capsys):
    output = root.parent / "out"
    assert main(["convert", *map(str, make(root)), "-o", str(output)]) == 1
    assert not (output / "manifest.json").exists()
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "Run:" in line)
    assert main(shlex.split(line.partition("labelmill ")[2])) == 0
    assert {name: own for name, own in converted(output).items() if own} == LABELS


def test_labels_takes_a_file_or_a_folder_however_it_is_written(root):
    sets.voc(root / "labels", LABELS)
    sets.yolo(root / "old", moved(LABELS))
    for path in ("labels", "./labels/", "set/labels", str(root / "labels")):
        assert converted(root, annotations=[path]) == LABELS
    assert converted(root, annotations=["old/000.txt"]) == moved(part(LABELS, 0, 1))


def test_labels_that_name_nothing(root):
    sets.voc(root / "labels", LABELS)
    sets.table(root / "boxes.csv", LABELS)
    result = read(root, annotations=["lables"])
    assert result.failed
    assert [f.hint for f in result.findings] == ["Give --annotations one of labels/, boxes.csv."]
    sets.voc(root.parent / "other", LABELS)
    assert "lables" in read([root, root.parent / "other"], annotations=["lables"]).message(
        "no-annotations"
    )


@pytest.mark.parametrize("format", ["coco", "cvat", "csv"])
def test_images_that_a_file_does_not_list(root, format):
    WRITE[format](root, part(LABELS, 0, 3))
    put_image(root / "crops/elsewhere.jpg")
    assert [(f.code, f.where, f.count) for f in read(root).findings] == [
        ("image-unseen", "images/", 5)
    ]


def test_images_that_another_source_lists_are_not_passed_over(root):
    sets.coco(root.parent / "a/first.json", part(LABELS, 0, 3))
    sets.coco(root.parent / "b/second.json", part(LABELS, 3))
    assert read([root.parent / "a", root.parent / "b"], images=root).codes == []


def test_the_summary_counts_what_was_passed_over_and_the_background(root, capsys):
    sets.coco(root / "instances.json", part(LABELS, 0, 5) | {"005.jpg": []})
    sets.table(root / "boxes.csv", part(LABELS, 0, 5))
    put(root / "README.md", "pets")
    command = ["convert", str(root), "-o", str(root.parent / "out")]
    assert main(command) == 0
    said = capsys.readouterr().out
    assert "passed over 2 images, 1 .csv file, 1 .md file" in said
    assert "1 background image," in said
    assert main([*command, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["sources"][0]["passed_over"] == {"images": 2, ".csv": 1, ".md": 1}
    assert summary["sources"][0]["background"] == 1


@pytest.mark.parametrize("are_sources", [False, True])
@pytest.mark.parametrize(("line", "left"), [("night/000.jpg", 1), ("night/001.jpg", 2)])
def test_exclude_spares_a_namesake(tmp_path, are_sources, line, left):
    for folder, count in (("day", 2), ("night", 1)):
        sets.pictures(tmp_path / "set" / folder, two_each(count))
        sets.voc(tmp_path / "set" / folder, two_each(count))
    sources = [tmp_path / "set/day", tmp_path / "set/night"] if are_sources else tmp_path / "set"
    samples = read(sources, exclude=put(tmp_path / "list", line)).samples
    assert sum("day" in f"{sample.source}/{sample.key}" for sample in samples) == 2
    assert len(samples) == 1 + left
