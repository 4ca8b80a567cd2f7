"""`open_dataset` gives the source's values through PyTorch's DataLoader and through Grain."""

import pickle
from pathlib import Path

import grain
import numpy as np
import pytest
import torch

import labelmill
from tests.learning.sources import Labelled, Picture, assert_same, draw_awkward_masks

FORMATS = ["tfrecord", "coco", "voc", "kitti", "yolo", "parquet"]


def pictures_of(items, classes):
    found = {}
    for item in items:
        masks = item.get("masks", [None] * len(item["boxes"]))
        objects = [
            Labelled(classes[int(label)], np.asarray(box).tolist(), np.asarray(mask))
            for label, box, mask in zip(item["labels"], item["boxes"], masks, strict=True)
        ]
        stem = Path(item["filename"]).stem
        assert stem not in found
        found[stem] = Picture(np.asarray(item["image"]), objects)
    return found


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The same masks, opened from an export in each format."""
    home = tmp_path_factory.mktemp("exports")
    source = draw_awkward_masks(home / "source")
    for format in FORMATS:
        labelmill.convert(source.path, home / format, to=format, val_split=0)
    return source, {format: labelmill.open_dataset(home / format) for format in FORMATS}


def assert_every_format_matches(items, source, opened):
    count = len(source.pictures)
    assert len(items) == count * len(opened)
    for number, (format, dataset) in enumerate(opened.items()):
        assert_same(
            pictures_of(items[number * count : (number + 1) * count], dataset.classes),
            source.pictures,
            masks=format != "kitti",
        )


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_data_loaders_workers_read_every_format(exports, start_method):
    source, opened = exports
    # A worker must not share a position in a file that the parent has read.
    assert all(dataset[0]["labels"].size for dataset in opened.values())
    loader = torch.utils.data.DataLoader(
        torch.utils.data.ConcatDataset(opened.values()),
        batch_size=None,
        num_workers=2,
        multiprocessing_context=start_method,
    )
    assert_every_format_matches(list(loader), source, opened)


def test_grains_threads_read_every_format(exports):
    source, opened = exports
    joined = grain.MapDataset.concatenate([*map(grain.MapDataset.source, opened.values())])
    items = list(joined.to_iter_dataset(grain.ReadOptions(num_threads=4)))
    assert_every_format_matches(items, source, opened)


def test_grains_workers_shuffle_and_resume_from_a_checkpoint(exports):
    source, opened = exports

    def start(dataset):
        sampler = grain.samplers.IndexSampler(len(dataset), shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=dataset, sampler=sampler, worker_count=1))

    first = start(opened["tfrecord"])
    items = [next(first), next(first)]
    resumed = start(pickle.loads(pickle.dumps(opened["tfrecord"])))
    resumed.set_state(first.get_state())
    items += resumed
    assert_same(pictures_of(items, opened["tfrecord"].classes), source.pictures, masks=True)
