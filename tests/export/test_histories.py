"""Whatever happens to a dataset, its incremental export holds what a fresh one would."""

import json
import os
import random

import pytest

import labelmill
from labelmill.model.summary import Changes
from tests.support.labelling import Project, contents, places, stored

pytestmark = pytest.mark.slow

# HISTORIES=200 searches further than the suite has time for.
SEEDS = range(int(os.environ.get("HISTORIES", "9")))
DAYS = 4
CLASSES = ("mouse", "dog", "zebra", "ant", "cat", "bee")
OPTIONS = ({}, {"val_split": 0.3, "test_split": 0.2, "shards": 2}, {"group_by": "^.*_", "keep": 2})


def random_objects(rng, day):
    def box():
        left, top = rng.randrange(40), rng.randrange(30)
        return left, top, left + rng.randint(4, 24), top + rng.randint(4, 18)

    return [(rng.choice(CLASSES[: day + 2]), box()) for _ in range(rng.randint(1, 3))]


def random_names(rng, count):
    """From a small stock, so that deleted images come back."""
    return [f"clip{n // 3}_{n}.jpg" for n in rng.sample(range(45), count)]


def label_for_a_day(project, rng, day):
    """Add, edit, repaint and delete at random. Returns the changes that an export should report."""
    before = dict(project.images)
    for name in rng.sample(sorted(before), min(rng.choice((0, 1, 3, 9)), len(before) - 2)):
        del project.images[name]
    for name in random_names(rng, rng.choice((0, 2, 6, 20))):
        project.images[name] = random_objects(rng, day)
    stayed = sorted(before.keys() & project.images.keys())
    repainted = set(rng.sample(stayed, rng.randint(0, 2)))
    for name in sorted(repainted):
        project.repaint(name, rng.getrandbits(32))
    project.save(renumber=rng.getrandbits(32))
    return Changes(
        added=len(project.images) - len(stayed),
        changed=sum(name in repainted or before[name] != project.images[name] for name in stayed),
        removed=len(before) - len(stayed),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_an_incremental_export_equals_a_fresh_one_and_moves_nothing(seed, tmp_path):
    follow_history(seed, DAYS, tmp_path)


@pytest.mark.runner
def test_it_does_on_beam_too(tmp_path):
    follow_history(1000, 1, tmp_path)


def follow_history(seed, days, tmp_path):
    rng, options = random.Random(seed), OPTIONS[seed % len(OPTIONS)]
    names = random_names(rng, rng.randint(4, 25))
    project = Project(tmp_path / "coco", {name: random_objects(rng, 0) for name in names})
    ever_placed, ever_numbered = {}, {}
    for day in range(days + 1):
        changes = label_for_a_day(project, rng, day) if day else None
        summary = labelmill.convert(project.root, tmp_path / "out", **options)
        images = stored(summary.output)
        if any(group.code == "split-moved" for group in summary.findings):
            # Only the deletion of all val images may move any, and then only into val.
            assert "val" not in {ever_placed[name][0] for name in images if name in ever_placed}
            moved = {n: p for n, p in places(images).items() if ever_placed.get(n, p) != p}
            assert moved == {name: ("val", ever_placed[name][1]) for name in moved}
            assert 0 <= summary.changes.changed - changes.changed <= len(moved)
            ever_placed |= moved
            changes.changed = summary.changes.changed
        assert summary.changes == changes
        assert images.keys() == project.images.keys()
        if day:
            fresh = labelmill.convert(project.root, tmp_path / f"fresh{day}", **options)
            assert contents(images) == contents(stored(fresh.output))

        for name, place in places(images).items():
            assert ever_placed.setdefault(name, place) == place
        for name, id in (pair for image in images.values() for pair in image.class_ids.items()):
            assert ever_numbered.setdefault(name, id) == id == summary.labels[name]
        assert len({id for _, id in ever_placed.values()}) == len(ever_placed)
        assert len(set(ever_numbered.values())) == len(ever_numbered)

        for split in summary.counts.splits.keys() - {"train"}:
            with open(f"{summary.output}/annotations/instances_{split}.json") as file:
                annotations = json.load(file)["annotations"]
            assert len({a["id"] for a in annotations}) == len(annotations)
            assert sorted((a["image_id"], a["category_id"]) for a in annotations) == sorted(
                (image.source_id, image.class_ids[name])
                for image in images.values()
                for name, *_ in image.objects
                if image.split == split
            )
