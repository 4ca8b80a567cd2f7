"""Copies of one picture share a split, and a leak that is there already is reported."""

import shutil
import sys

import pytest

import labelmill
from tests.formats.reading import zipped
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import findings, read_records

CAT = [("cat", (2, 4, 30, 40))]


def splits_of(output):
    return {
        record["image/filename"][0].decode().rpartition("/")[2]: split
        for split in ("train", "val", "test")
        for record in read_records(output, f"{split}-*.tfrecord")
    }


def add_copies(root, of, names, prefix="copy"):
    make_voc(root, {f"{prefix}{name}": CAT for name in names})
    for name in names:
        shutil.copy(of / "JPEGImages" / name, root / "JPEGImages" / f"{prefix}{name}")
    return root


@pytest.mark.parametrize("kind", ["same", "folder", "zip", "zips", "records"])
def test_identical_files_stay_together(tmp_path, kind):
    first = make_voc(tmp_path / "a", numbered(15))
    second = add_copies(first if kind == "same" else tmp_path / "b", first, numbered(15))
    if kind == "records":
        labelmill.convert(second, second := tmp_path / "records")
    sources = [
        zipped(first) if kind == "zips" else first,
        zipped(second) if "zip" in kind else second,
    ]
    labelmill.convert(sources, tmp_path / "out", val_split=0.2)
    splits = splits_of(tmp_path / "out")
    assert [splits[name] for name in numbered(15)] == [
        splits[f"copy{name}"] for name in numbered(15)
    ]
    assert list(splits.values()).count("val") == 6
    assert not findings(tmp_path / "out", "split-leak")


def test_files_that_differ_in_one_byte_are_not_identical(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(10))
    labelmill.convert(source, tmp_path / "distinct")
    image = (source / "JPEGImages/0000.jpg").read_bytes()
    for number, name in enumerate(numbered(10)):
        # Past the end marker, between the stretches that are compared first.
        put(source / "JPEGImages" / name, image + bytes(9000) + bytes([number]) + bytes(999))
    labelmill.convert(source, tmp_path / "out", near_duplicates="ignore")
    assert splits_of(tmp_path / "out") == splits_of(tmp_path / "distinct")
    assert not findings(tmp_path / "out", "split-leak")


def roboflow(count, copies):
    return {f"p{n}_jpg.rf.{n:04x}{c:028x}.jpg": CAT for n in range(count) for c in copies}


def by_original(output):
    found = {}
    for name, split in splits_of(output).items():
        found.setdefault(name.partition(".rf.")[0], set()).add(split)
    return found


def test_augmented_copies_stay_together_and_a_new_one_follows(tmp_path):
    source, output = make_voc(tmp_path / "voc", roboflow(10, range(3))), tmp_path / "out"
    labelmill.convert(source, output)
    before = by_original(output)
    assert sorted(map(sorted, before.values())) == [["train"]] * 8 + [["val"]] * 2
    shutil.rmtree(source)
    labelmill.convert(make_voc(source, roboflow(10, [7])), output)
    assert by_original(output) == before


def test_a_new_identical_file_joins_its_original(tmp_path):
    source, output = make_voc(tmp_path / "voc", numbered(10)), tmp_path / "out"
    labelmill.convert(source, output)
    before = splits_of(output)
    labelmill.convert(add_copies(source, source, numbered(10)), output)
    assert splits_of(output) == before | {f"copy{name}": split for name, split in before.items()}


def test_an_unsplit_copy_follows_a_source_that_has_splits(tmp_path):
    make_voc(tmp_path / "a/train", {"t.jpg": CAT})
    held_out = make_voc(tmp_path / "a/test", numbered(6))
    labelmill.convert(
        [tmp_path / "a", add_copies(tmp_path / "b", held_out, numbered(6))], tmp_path / "out"
    )
    assert [name for name, split in splits_of(tmp_path / "out").items() if split != "test"] == [
        "t.jpg"
    ]


def test_leaks_in_own_splits_are_reported_and_not_moved(tmp_path):
    train = make_voc(tmp_path / "set/train", numbered(3) | roboflow(1, [0]))
    make_voc(add_copies(tmp_path / "set/val", train, ["0000.jpg"]), roboflow(1, [1]))
    summary = labelmill.convert(tmp_path / "set", tmp_path / "out")
    assert summary.counts.splits["val"].images == len(findings(tmp_path / "out", "split-leak")) == 2
    assert [
        g.count for g in labelmill.check(tmp_path / "set").groups if g.code == "split-leak"
    ] == [2]


def test_a_leak_in_an_earlier_export_is_reported_and_not_moved(tmp_path):
    source, output = make_voc(tmp_path / "voc", numbered(10)), tmp_path / "out"
    labelmill.convert(source, output)
    before = splits_of(output)
    train, val = (
        next(name for name in before if before[name] == split) for split in ("train", "val")
    )
    shutil.copy(source / "JPEGImages" / train, source / "JPEGImages" / val)
    labelmill.convert(source, output)
    assert splits_of(output) == before and len(findings(output, "split-leak")) == 1


def test_an_unchanged_run_opens_no_image_to_look_for_copies(tmp_path):
    source, opened = make_voc(tmp_path / "voc", numbered(4)), []
    labelmill.convert(add_copies(source, source, numbered(4)), tmp_path / "out")
    sys.addaudithook(
        lambda event, args: opened is not None and event == "open" and opened.append(str(args[0]))
    )
    labelmill.convert(source, tmp_path / "out")
    paths, opened = opened, None
    assert any(path.endswith(".xml") for path in paths)
    assert [path for path in paths if path.endswith(".jpg")] == []


def test_near_identical_names_after_a_merge(tmp_path):
    sources = [
        make_voc(tmp_path / name, {f"{name}.jpg": [(name, CAT[0][1])]}) for name in ("cars", "Car")
    ]
    labelmill.convert(sources, tmp_path / "out")
    (finding,) = findings(tmp_path / "out", "similar-names")
    assert finding["hint"].endswith("--map Car=cars")
