"""The trainers' own loaders return the source's pixels, classes, boxes, masks and keypoints."""

import numpy as np
import pytest

import labelmill
from tests.learning import loaders
from tests.learning.sources import (
    Labelled,
    Picture,
    assert_same,
    draw_awkward_images,
    draw_awkward_masks,
    read_corpus_set,
    write_coco,
)
from tests.support.datasets import image_bytes

DRAWN = {"awkward-images": draw_awkward_images, "awkward-masks": draw_awkward_masks}
CASES = [
    ("awkward-images", "detect"),
    ("awkward-masks", "segment"),
    ("coco-dali-polygons", "detect"),
    ("coco-dali-rle", "segment"),
    ("coco-keypoints-tiny2017", "pose"),
    ("coco-labelstudio", "detect"),
    ("coco-roboflow", "detect"),
    ("coco-tiny2017", "detect"),
    ("coco-tiny2017", "segment"),
    ("kitti-avod", "detect"),
    ("voc-bccd", "detect"),
    ("voc-bigdl", "detect"),
    ("voc-icevision", "detect"),
    ("voc-microcontrollers", "detect"),
    ("voc-raccoon", "detect"),
]
LOADERS = {
    "ultralytics": (loaders.ultralytics, {"trainer": "ultralytics"}),
    "rf-detr": (loaders.rf_detr, {"trainer": "rf-detr"}),
    "torchvision": (loaders.torchvision_coco, {"to": "coco"}),
    "detr": (loaders.detr, {"to": "parquet"}),
}


def source_named(name, task, request):
    if name in DRAWN:
        return DRAWN[name](request.getfixturevalue("tmp_path") / "source")
    corpus = request.getfixturevalue("corpus_more" if task == "pose" else "corpus")
    return read_corpus_set(corpus / name, masks=task == "segment")


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(("name", "task"), CASES)
def test_a_loader_returns_the_sources_values(request, tmp_path, name, task, loader):
    source, export = source_named(name, task, request), tmp_path / "export"
    load, options = LOADERS[loader]
    labelmill.convert(source.path, export, masks="off" if task == "detect" else "auto", **options)
    assert_same(
        load(export, task),
        source.pictures,
        masks=task == "segment",
        keypoints=task == "pose" and loader != "rf-detr",
        traced=task == "segment" and loader == "ultralytics",
    )


# torchvision's VOC loader takes only JPEGs and whole pixels.
@pytest.mark.parametrize("name", ["voc-bccd", "voc-bigdl", "voc-raccoon"])
def test_torchvision_returns_a_voc_sources_values(corpus, tmp_path, name):
    source, export = read_corpus_set(corpus / name, masks=False), tmp_path / "VOCdevkit/VOC2007"
    labelmill.convert(source.path, export, to="voc", val_split="20%")
    assert_same(loaders.torchvision_voc(export), source.pictures)


def test_ultralytics_leaves_an_export_of_awkward_images_unchanged(tmp_path):
    source, export = draw_awkward_images(tmp_path / "source"), tmp_path / "export"
    labelmill.convert(source.path, export, trainer="ultralytics")
    written = {path: path.read_bytes() for path in export.glob("images/*/*")}
    assert len(loaders.ultralytics(export, "detect")) == len(written)
    assert [path.name for path, data in written.items() if path.read_bytes() != data] == []


def edition(root, number):
    """Each edition has other pixels and other classes, in files of the same names and sizes."""
    files, pictures = {}, {}
    for n in range(5):
        seed = 10 * number + n
        files[f"{n}.png"] = image_bytes((64, 48), "PNG", seed)
        pixels = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), dtype=np.uint8)
        label = Labelled(("cat", "dog")[(number + n) % 2], [8, 8, 40, 32])
        pictures[str(n)] = Picture(pixels, [label])
    return write_coco(root, files, pictures)


def test_ultralytics_loads_a_corrected_export_and_not_its_caches(tmp_path):
    export = tmp_path / "export"
    for number in range(2):
        source = edition(tmp_path / "source", number)
        labelmill.convert(source.path, export, trainer="ultralytics")
        # Releases before 8.4.190 would trust these files.
        assert [*export.rglob("*.npy"), *export.rglob("*.cache")] == []
        for dataset in loaders.ultralytics_splits(export, "detect", cache="disk"):
            for index, cached in enumerate(dataset.npy_files):
                pixels = dataset.load_image(index)[0][..., ::-1]
                np.testing.assert_array_equal(pixels, source.pictures[cached.stem].pixels)
        assert len([*export.rglob("*.npy"), *export.rglob("*.cache")]) == 5 + 2
        assert_same(loaders.ultralytics(export, "detect"), source.pictures)


def test_datasets_loads_a_corrected_export_and_not_its_cache(tmp_path):
    for number in range(2):
        source = edition(tmp_path / "source", number)
        labelmill.convert(source.path, tmp_path / "export", to="parquet")
        assert_same(loaders.detr(tmp_path / "export", "detect"), source.pictures)
