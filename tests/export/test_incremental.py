import json
import shutil
import zipfile
from collections import Counter

import pytest
from pycocotools.coco import COCO

import labelmill
from labelmill.commands.cli.summary import summary_lines
from labelmill.model.summary import Changes
from tests.support.datasets import image_bytes, make_coco, make_kitti, numbered
from tests.support.labelling import Project, contents, places, stamps, stored, touched
from tests.support.outputs import findings, manifest, published, read_records

BOX = (8, 12, 32, 36)


@pytest.fixture(scope="module")
def first_export(tmp_path_factory):
    home = tmp_path_factory.mktemp("first")
    labelmill.convert(Project(home / "coco", numbered(50)).root, home / "out")
    return home, stored(home / "out")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def project(first_export, tmp_path):
    """50 images, already exported to `out`."""
    shutil.copytree(first_export[0], tmp_path, dirs_exist_ok=True)
    return Project(tmp_path / "coco", numbered(50))


@pytest.fixture
def first(first_export):
    return first_export[1]


def convert(source, out, **options):
    """The summary, and the shards that were touched."""
    before = stamps(out)
    return labelmill.convert(source, out, **options), touched(before, stamps(out))


def test_no_change_touches_nothing(project, out, opened):
    # The fixture's copies have new change times, so the first run opens them.
    labelmill.convert(project.root, out)
    opened.clear()
    before = stamps(out, "*")
    summary = labelmill.convert(project.root, out)
    assert (summary.status, summary.shards_written, summary.shards_kept) == ("unchanged", 0, 10)
    assert (stamps(out, "*"), opened) == (before, [])


def test_one_edit_rewrites_one_shard_and_computes_one_record(project, out, first, opened):
    labelmill.convert(project.root, out)
    opened.clear()
    project.images["0007.jpg"] = [("cat", BOX)]
    summary, rewritten = convert(project.save(), out)
    assert (rewritten, opened) == ({first["0007.jpg"].shard}, ["0007.jpg"])
    assert summary.changes == Changes(changed=1)
    now = stored(out)
    assert now.pop("0007.jpg").objects[0][:2] == ("cat", (0.125, 0.25, 0.5, 0.75))
    assert now.items() <= first.items()


def test_new_images_refill_what_deletions_emptied(project, out, first):
    val = [name for name, image in first.items() if image.shard.startswith("val-00001")][:2]
    train = [name for name, image in first.items() if image.shard.startswith("train-00005")][:2]
    emptied = {first[name].shard for name in val + train}
    project.images = {n: o for n, o in project.images.items() if n not in val + train}
    summary, rewritten = convert(project.save(), out)
    assert (summary.changes, rewritten) == (Changes(removed=4), emptied)
    assert stored(out) == {name: first[name] for name in project.images}

    project.images |= {f"new{n}.jpg": [("cat", BOX)] for n in range(4)}
    summary, rewritten = convert(project.save(), out)
    assert (summary.changes, rewritten) == (Changes(added=4), emptied)
    added = [image for name, image in stored(out).items() if name not in first]
    assert Counter(image.split for image in added) == {"train": 2, "val": 2}
    assert sorted(image.source_id for image in added) == [51, 52, 53, 54]


def test_the_summary_and_the_manifest_say_what_changed(project, out, first):
    project.images |= {f"new{n}.jpg": [("ant", BOX), ("zebra", BOX)] for n in range(3)}
    project.images["0001.jpg"] = []
    project.repaint("0002.jpg", seed=1)
    del project.images["0003.jpg"]
    summary, rewritten = convert(project.save(), out)
    assert manifest(out)["changes"] == {"added": 3, "changed": 2, "removed": 1}
    assert (
        "Since the last export: 3 added, 2 changed, 1 removed; "
        f"shards: {len(rewritten)} written, {10 - len(rewritten)} kept"
    ) in summary_lines(summary, [])
    now = stored(out)
    assert now["0002.jpg"].pixels == image_bytes(seed=1)
    assert now["new0.jpg"].class_ids == {"ant": 3, "zebra": 4}
    assert summary.labels == {"cat": 1, "dog": 2, "ant": 3, "zebra": 4}


def test_changed_pixels_in_a_zip_are_noticed_by_their_checksum(tmp_path, out):
    root = make_coco(tmp_path / "coco", numbered(5))

    def pack(name, year, seed):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path in filter(lambda path: path.is_file(), root.rglob("*")):
                is_repainted = path.name == "0002.jpg"
                member = zipfile.ZipInfo(str(path.relative_to(root)), (year, 1, 1, 0, 0, 0))
                archive.writestr(member, pixels(seed) if is_repainted else path.read_bytes())
        return tmp_path / name

    def pixels(seed):
        return image_bytes(format="PNG", seed=seed, compress_level=0)

    assert len(pixels(1)) == len(pixels(2))
    labelmill.convert(pack("monday.zip", 2020, seed=1), out)
    summary, rewritten = convert(pack("tuesday.zip", 2021, seed=2), out)
    image = stored(out)["0002.jpg"]
    assert (summary.changes, rewritten, image.pixels) == (
        Changes(changed=1),
        {image.shard},
        pixels(2),
    )


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"resize": "32x32"}, 50),
        ({"masks": "off"}, 50),
        ({"map": "dog=cat"}, 25),
        ({"shards": 3}, 0),
    ],
)
def test_changed_settings_reach_the_records(project, out, first, tmp_path, options, changed):
    assert labelmill.convert(project.root, out, **options).changes == Changes(changed=changed)
    labelmill.convert(project.root, tmp_path / "fresh", **options)
    now, fresh = stored(out), stored(tmp_path / "fresh")
    assert (contents(now), places(now)) == (contents(fresh), places(first))
    assert stamps(out).keys() == stamps(tmp_path / "fresh").keys()


def test_a_changed_share_moves_only_enough_images(project, out, first):
    labelmill.convert(project.root, out, val_split=0.3, seed=5)
    moves = Counter((first[name].split, image.split) for name, image in stored(out).items())
    assert moves == {("train", "train"): 35, ("train", "val"): 5, ("val", "val"): 10}
    assert findings(out, "split-moved")[0]["message"].startswith("5 images moved")


def test_a_group_keeps_its_split_when_all_its_images_are_replaced(tmp_path, out):
    def export(frame):
        project = Project(tmp_path / "coco", {f"{c}_{frame}.jpg": [("cat", BOX)] for c in "abcde"})
        labelmill.convert(project.root, out, group_by="[a-e]_", val_split=0.5, seed=frame)
        return {name[0]: image.split for name, image in stored(out).items()}

    assert export(1) == export(2) == export(3)


def test_the_sources_own_splits_win(project, out, first):
    path = project.root / "annotations/instances.json"
    document = json.loads(path.read_text())
    path.unlink()
    for split, ids in (("train", range(1, 46)), ("val", range(46, 51))):
        part = document | {
            "images": [image for image in document["images"] if image["id"] in ids],
            "annotations": [a for a in document["annotations"] if a["image_id"] in ids],
        }
        path.with_name(f"instances_{split}.json").write_text(json.dumps(part))
    labelmill.convert(project.root, out)
    assert places(stored(out)) == {
        name: ("val" if image.source_id > 45 else "train", image.source_id)
        for name, image in first.items()
    }


def test_renumbered_ids_move_nothing(project, out, first):
    before = published(out)
    summary, rewritten = convert(project.save(renumber=3), out)
    assert (summary.status, rewritten, published(out)) == ("unchanged", set(), before)

    # The edited image brings the tool's new ids, which the kept images already use.
    edited = next(name for name, image in first.items() if image.split == "val")
    project.images[edited] = [("dog", BOX)] * 60
    assert convert(project.save(renumber=4), out)[1] == {first[edited].shard}
    now, truth = stored(out), COCO(out / "annotations/instances_val.json")
    assert places(now) == places(first)
    assert len(truth.anns) == len(truth.dataset["annotations"]) == 69
    assert {id: [a["category_id"] for a in truth.imgToAnns[id]] for id in truth.imgs} == {
        image.source_id: [image.class_ids[name] for name, *_ in image.objects]
        for image in now.values()
        if image.split == "val"
    }


@pytest.mark.parametrize("trainer", ["tao-detectnet", "tao-ssd"])
def test_layouts_that_sort_classes_refuse_to_shift_ids(tmp_path, out, trainer):
    project = Project(tmp_path / "coco", numbered(5))
    labelmill.convert(project.root, out, trainer=trainer)
    project.images["z.jpg"] = [("Zebra", BOX)]
    labels = labelmill.convert(project.save(), out, trainer=trainer).labels
    assert labels == {"cat": 1, "dog": 2, "zebra": 3}
    before = published(out)
    project.images["a.jpg"] = [("ant", BOX)]
    with pytest.raises(labelmill.UsageError, match=r"'cat' from id 1 to 2.*--fresh") as raised:
        labelmill.convert(project.save(), out, trainer=trainer)
    assert (raised.value.exit_status, published(out)) == (2, before)
    labels = labelmill.convert(project.root, out, trainer=trainer, fresh=True).labels
    assert labels == {"ant": 1, "cat": 2, "dog": 3, "zebra": 4}


def test_records_that_name_an_image_file_follow_it(tmp_path, out):
    source = make_kitti(tmp_path / "kitti", numbered(3))
    labelmill.convert(source, out, trainer="tao-detectnet")
    (source / "image_2").rename(source / "images")
    labelmill.convert(source, out, trainer="tao-detectnet")
    ids = sorted(record["frame/id"][0] for record in read_records(out, "data-fold-*"))
    assert ids == [b"images/0000", b"images/0001", b"images/0002"]


def test_previous_continues_another_folder_and_leaves_it_alone(project, out, first, tmp_path):
    before, other = (published(out), stamps(out, "**/*")), tmp_path / "other"
    project.images = {"a.jpg": [("ant", BOX)], **project.images}
    summary = labelmill.convert(project.save(), other, previous=out, seed=9)
    assert (summary.changes, summary.shards_written) == (Changes(added=1), 1)
    assert (published(out), stamps(out, "**/*")) == before
    shutil.rmtree(out)
    assert first.items() < stored(other).items()
    with pytest.raises(labelmill.UsageError, match=r"--previous: .* is not a finished"):
        labelmill.convert(project.root, other, previous=out)


def test_an_export_without_its_index_is_continued_only_afresh(project, out, first):
    shutil.rmtree(out / ".labelmill")
    with pytest.raises(labelmill.UsageError, match=r"images\.parquet is missing.*--fresh"):
        labelmill.convert(project.root, out)
    assert labelmill.convert(project.root, out, fresh=True, seed=1).changes is None
    assert places(stored(out)) != places(first)


def test_lost_and_damaged_records_are_written_again(project, out, first):
    lost, damaged = sorted(out.glob("train-*"))[:2]
    lost.unlink()
    damaged.write_bytes(bytes(damaged.stat().st_size))
    edited = next(name for name, image in first.items() if image.shard == damaged.name)
    project.images[edited] = []
    assert convert(project.save(), out)[1] == {lost.name, damaged.name}
    assert stored(out) == first | {edited: first[edited]._replace(objects=[], class_ids={})}


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("coco", "annotations/instances_default.json images/default/{0002.jpg,0003.jpg,new.jpg}"),
        (
            "voc",
            "Annotations/{0001.xml,0003.xml,new.xml} JPEGImages/{0002.jpg,0003.jpg,new.jpg} "
            "ImageSets/Main/default.txt",
        ),
        (
            "kitti",
            "default/label_2/{0001.txt,0003.txt,new.txt} "
            "default/image_2/{0002.jpg,0003.jpg,new.jpg}",
        ),
    ],
)
def test_a_folder_output_changes_only_the_files_concerned(tmp_path, out, to, expected):
    project = Project(tmp_path / "coco", numbered(6))
    labelmill.convert(project.root, out, to=to, masks="off")
    before = stamps(out, "**/*")
    project.images |= {"0001.jpg": [("cat", BOX)], "new.jpg": [("dog", BOX)]}
    project.repaint("0002.jpg", seed=1)
    del project.images["0003.jpg"]
    summary = labelmill.convert(project.save(), out, to=to, masks="off")
    assert summary.changes == Changes(added=1, changed=2, removed=1)
    groups = (group.rstrip("}").partition("{") for group in expected.split())
    wanted = {folder + name for folder, _, names in groups for name in names.split(",")}
    of_the_run = {"manifest.json", "findings.jsonl", "job.yaml", "images.csv"}
    assert touched(before, stamps(out, "**/*")) - of_the_run == wanted

    def read(folder):
        return {
            sample.key.rpartition("/")[2]: [(o.name, str(o.box)) for o in sample.objects]
            for sample in labelmill.read(folder)
        }

    assert read(out) == {
        name: [(label, str(box)) for label, box in objects]
        for name, objects in project.images.items()
    }
    assert next(out.rglob("0002.jpg")).read_bytes() == image_bytes(seed=1)
