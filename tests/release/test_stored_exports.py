"""Exports that earlier releases wrote still open, continue, and come out the same."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import labelmill
from tests.release.cases import CASES, CONTINUED, GROWN, files_of, samples_of
from tests.release.contents import contents, images_of, places
from tests.release.second_sources import DELETED, NEW
from tests.support.checking import errors

pytestmark = pytest.mark.slow

CLASS_LISTS = ("label_map.pbtxt", "labelmap.txt", "dataset_meta.json", "data.yaml")
ADVICE = (b"# Keep eval_batch_size", b"# For TensorFlow 2")
READABLE = [case for case in CASES if case.is_readable]
# In each format, this makes the first box of image 0000 narrower.
EDITED = "0000"
EDITS = {
    "instances.json": (b'"bbox": [1, 2, 13, 15]', b'"bbox": [1, 2, 12, 15]'),
    "project.json": (b'"width": 20.3125', b'"width": 18.75'),
    "Annotations/0000.xml": (b"<xmax>14<", b"<xmax>13<"),
    "label_2/0000.txt": (b" 1 2 14 17 ", b" 1 2 13 17 "),
    "labels/0000.txt": (b" 0.203125 ", b" 0.187500 "),
}
# The images whose labels the release wrote in a way that a loader refuses or misreads.
MENDED = {
    "to-coco": {f"000{n}" for n in (0, 1, 2, 3, 5, 6, 7, 9)},
    "to-voc": {"0001"},
    "to-parquet": set(),
}


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def named(*names):
    by_name = {case.name: case for case in CASES}
    return [by_name[name] for name in names]


@pytest.fixture
def export(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case.unpack("sources", f"exports/{case.name}", f"expected/{case.name}")
    return Path("exports", case.name)


def expected(case, name):
    return json.loads(Path("expected", case.name, name).read_bytes())


def class_lists(case, export):
    paths = (case.home(export) / name for name in CLASS_LISTS)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def trainer_files(case, export):
    """The lines of every file that a trainer reads. A later release may add advice to a spec."""
    return {
        name: [line for line in path.read_bytes().split(b"\n") if not line.startswith(ADVICE)]
        for name, path in files_of(case.folder(export)).items()
        if not name.startswith((".labelmill/", "manifest.json", "findings.jsonl"))
    }


def identity(path):
    return path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()


class Snapshot:
    """An export at one moment."""

    def __init__(self, case, export):
        self.images = images_of(case, export)
        self.class_lists = class_lists(case, export)
        names = {name for image in self.images.values() for name in image.files.values()}
        self.files = {name: identity(case.folder(export) / name) for name in names}

    def rewritten_since(self, before):
        names = self.files.keys() | before.files.keys()
        return {name for name in names if self.files.get(name) != before.files.get(name)}

    def assert_keeps(self, before):
        """Each earlier image has its split, id and shard, and each class its id."""
        assert places(self.images).items() >= places(before.images).items()
        for name, image in before.images.items():
            assert self.images[name].shard == image.shard
        assert self.class_lists == before.class_lists


def changes(summary):
    return tuple(summary["changes"][kind] for kind in ("added", "changed", "removed"))


def edited(name, data):
    for ending, (old, new) in EDITS.items():
        if name.endswith(ending):
            assert old in data
            return data.replace(old, new, 1)
    return data


def edit_one_label():
    for name, path in files_of("sources").items():
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [(member, archive.read(member)) for member in archive.infolist()]
            with zipfile.ZipFile(path, "w") as archive:
                for member, data in members:
                    archive.writestr(member, edited(member.filename, data))
        elif name.endswith(tuple(EDITS)):
            path.write_bytes(edited(name, path.read_bytes()))


@over(READABLE)
def test_it_reads_as_the_same_samples(case, export):
    samples = expected(case, "samples.json")
    if case.name == "folds-ssd":
        # The release did not find the hidden label map, and gave the ids for names.
        names = {"1": "car", "2": "cyclist", "3": "person"}
        for item in (item for sample in samples for item in sample[4]):
            item[0] = names[item[0]]
    assert samples_of(case, export) == samples != []


@over(named("tf-od", "versions", "cleaned"))
def test_it_loads_as_a_dataset(case, export):
    loaded = {
        example["filename"].decode(): [name.decode() for name in example["class_names"]]
        for split in ("train", "val")
        for example in labelmill.load_dataset(export, split).as_numpy_iterator()
    }
    samples = expected(case, "samples.json")
    assert loaded == {sample[0]: [item[0] for item in sample[4]] for sample in samples}


@over(READABLE)
def test_it_passes_the_check(case, export):
    result = labelmill.check(export, images=case.images, workers=1)
    assert errors(result) == []
    images = sum(split.images for split in result.splits.values())
    assert images == len(expected(case, "samples.json"))


def mend(case, export):
    if case.name in MENDED:
        assert case.run(export)["status"] == "written"


@over(named(*MENDED))
def test_the_next_run_mends_only_what_was_wrong(case, export):
    before = Snapshot(case, export)
    mend(case, export)
    after = Snapshot(case, export)
    assert places(after.images) == places(before.images)
    old, new = contents(before.images), contents(after.images)
    assert {name for name in old if old[name] != new[name]} == MENDED[case.name]
    if case.name == "to-parquet":
        stored = {name.replace("/val-", "/validation-"): f for name, f in before.files.items()}
        assert after.files == stored and not any(export.glob("data/val-*"))


@over(CONTINUED)
def test_the_same_source_rewrites_nothing(case, export):
    mend(case, export)
    before, files = Snapshot(case, export), trainer_files(case, export)
    # The second run starts from whatever the first one stored.
    for _ in range(2):
        summary = case.run(export)
        assert (summary["status"], summary["shards_written"]) == ("unchanged", 0)
        assert changes(summary) == (0, 0, 0)
        after = Snapshot(case, export)
        after.assert_keeps(before)
        assert after.images.keys() == before.images.keys()
        assert after.rewritten_since(before) == set()
        assert trainer_files(case, export).items() >= files.items()
    # A stored version never changes, and dataset-convert has no job file.
    if case.folder(export) == case.home(export) == export:
        assert {"job.yaml", "images.csv"} <= trainer_files(case, export).keys()


@over(GROWN)
def test_one_more_image_rewrites_only_its_shard(case, export):
    grown = Path("grown", case.name)
    case.unpack(grown)
    mend(case, export)
    before = Snapshot(case, export)
    case.use_sources("sources-after")
    summary = case.run(export)
    after = Snapshot(case, export)
    after.assert_keeps(before)
    # With tiles, one image gives several.
    new = [image for name, image in after.images.items() if name not in before.images]
    assert changes(summary) == (len(new), 0, 0)
    assert after.rewritten_since(before) == {name for i in new for name in i.files.values()}
    assert len({image.shard for image in new}) == 1
    mend(case, grown)
    assert_same_content(after.images, images_of(case, grown))


@over(named("tf-od", "tao-detectnet", "coco", "voc", "tiles", "fold", "rejected", "kept"))
def test_one_edited_label_rewrites_only_its_shard(case, export):
    before = Snapshot(case, export)
    edit_one_label()
    summary = case.run(export)
    after = Snapshot(case, export)
    after.assert_keeps(before)
    assert after.images.keys() == before.images.keys()
    ((name, file),) = {
        (name, image.files[part])
        for name, image in after.images.items()
        for part, value in image.content.items()
        if value != before.images[name].content[part]
    }
    assert name.startswith(EDITED)
    assert after.rewritten_since(before) == {file}
    assert changes(summary) == (0, 1, 0)


@over(named("tiles", "cleaned", "rejected", "kept", "to-parquet"))
def test_a_deleted_image_that_returns_gets_its_old_split_and_id(case, export):
    before, earlier = Snapshot(case, export), expected(case, "before.json")
    deleted = earlier.keys() - before.images.keys()
    assert {name[:4] for name in deleted} == {f"{DELETED:04d}"}
    # The record of the deletion must outlast a run that writes the index anew.
    case.use_sources("sources-after")
    case.run(export)
    case.use_sources("sources-returned")
    case.run(export)
    now = places(images_of(case, export))
    assert {name: now[name] for name in earlier} == earlier
    assert {name[:4] for name in now.keys() - earlier.keys()} == {f"{NEW:04d}"}
    assert len({id for _, id in now.values()}) == len(now)


def assert_same_content(made, stored):
    assert made.keys() == stored.keys()
    ours, theirs = contents(made), contents(stored)
    # SSD's validation images are plain files, so an image in another split has another form.
    alike = [name for name in stored if (made[name].shard is None) == (stored[name].shard is None)]
    assert len(alike) >= len(stored) // 3
    for name in alike:
        assert ours[name] == theirs[name], name


# A fresh sample may hold other images.
@over([case for case in CASES if case.name != "sample"])
def test_a_fresh_export_holds_the_same_records(case, export):
    if case.prefix:
        # Files that the stored manifest lists must be replaced, and not refused as foreign.
        shutil.copytree(export, "fresh")
    mend(case, export)
    assert case.run("fresh")["shards_kept"] == 0
    assert_same_content(images_of(case, "fresh"), images_of(case, export))
    assert class_lists(case, "fresh") == class_lists(case, export)
