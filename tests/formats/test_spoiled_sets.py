"""A sound set is spoiled at random. The run gives the clean labels or stops, and nothing else."""

import random
import shutil

import pytest

from tests.formats.reading import read
from tests.support import label_sets as sets
from tests.support.datasets import put_image
from tests.support.label_sets import WRITE, labels_of, moved


def sound_labels(draw):
    def box():
        left, top = draw.randrange(2, 36), draw.randrange(2, 16)
        return left, top, left + draw.randrange(10, 26), top + draw.randrange(10, 22)

    return {
        f"{n:03d}.jpg": sorted(
            (draw.choice(sets.CLASSES), box()) for _ in range(draw.randint(1, 3))
        )
        for n in range(draw.randint(6, 12))
    }


def some_of(labels, draw):
    return dict(draw.sample(sorted(labels.items()), draw.randint(1, len(labels))))


def other_than(format, draw):
    return draw.choice([name for name in WRITE if name != format])


def rename_a_label_file(root, format, labels, draw):
    files = [f for f in sorted(root.rglob("*.*")) if f.suffix != ".jpg" and f.stem != "classes"]
    file = draw.choice(files)
    file.rename(file.with_stem(f"{file.stem}_x"))


def duplicate_the_labels(root, format, labels, draw):
    copy = root.parent / "copy"
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns("images"))
    copy.rename(root / draw.choice(["old", "a", "v2"]))


def keep_an_older_version(root, format, labels, draw):
    WRITE[format](root / draw.choice(["old", "a", "v2"]), moved(some_of(labels, draw)))


def add_a_second_format(root, format, labels, draw):
    WRITE[other_than(format, draw)](root, some_of(labels, draw))


def add_an_older_format(root, format, labels, draw):
    WRITE[other_than(format, draw)](root, moved(some_of(labels, draw)))


def rescale_the_images(root, format, labels, draw):
    for name in labels:
        put_image(root / "images" / name, (sets.WIDTH // 2, sets.HEIGHT // 2))


def reorder_the_columns(root, format, labels, draw):
    sets.table(root / "boxes.csv", labels, draw.sample(sets.COLUMNS, len(sets.COLUMNS)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", WRITE)
@pytest.mark.parametrize(
    ("spoil", "may_stop"),
    [
        (rename_a_label_file, True),
        (duplicate_the_labels, False),
        (keep_an_older_version, True),
        (add_a_second_format, False),
        (add_an_older_format, True),
        (rescale_the_images, True),
        (reorder_the_columns, False),
    ],
)
def test_a_spoiled_set(tmp_path, spoil, may_stop, format, seed):
    draw, root = random.Random(f"{spoil.__name__} {format} {seed}"), tmp_path / "set"
    labels = sound_labels(draw)
    sets.pictures(root / "images", labels)
    WRITE[format](root, labels)
    spoil(root, format, labels, draw)
    result = read(root)
    if result.failed:
        assert may_stop, result.findings
    else:
        scaled = [
            sample.replace(objects=tuple(at_full_size(item, sample) for item in sample.objects))
            for sample in result.samples
        ]
        assert labels_of(scaled) == labels


def at_full_size(item, sample):
    factor = sets.WIDTH / sample.image.width
    return item.replace(box=item.box.scaled(factor, factor))
