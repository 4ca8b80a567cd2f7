"""Whatever convert writes from the corpus passes check, and so do Model Garden's own records."""

import os
import subprocess

import pytest

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from labelmill.model.registry import TRAINERS
from labelmill.model.trainer import RecordLayout
from labelmill.trainers.base import find_trainer
from tests.support.checking import errors
from tests.support.corpus import CORPUS

pytestmark = pytest.mark.peers

SETS = sorted(path.name for path in CORPUS.glob("*/")) or ["absent"]
WITHOUT_PIXELS = ("coco-cvat", "tfrecord-cvat")
WITH_MASKS = ("coco-dali-polygons", "coco-dali-rle", "coco-tiny2017", "voc-icevision")


@pytest.mark.usefixtures("without_runner")
@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("name", SETS)
def test_every_export_passes_with_its_spec(corpus, tmp_path, name, trainer):
    if trainer == "model-garden-semantic" and name not in WITH_MASKS:
        pytest.skip("the set has no masks to make class masks from")
    if name in WITHOUT_PIXELS or (trainer == "tao-mask-rcnn" and name not in WITH_MASKS):
        with pytest.raises(labelmill.DataError):
            labelmill.convert(corpus / name, tmp_path, trainer=trainer)
        return
    summary = labelmill.convert(corpus / name, tmp_path, trainer=trainer)
    [spec] = (tmp_path / "spec").glob(f"{trainer}.*")
    result = labelmill.check(tmp_path, spec=spec)
    # This set is a test split alone, so these trainers cannot train on it.
    lacks_val = name == "tfrecord-raccoon" and trainer in ("tao-dino", "rf-detr", "ultralytics")
    wanted = [("split-missing", "val")] if lacks_val else []
    assert ([error[:2] for error in errors(result)], result.trainer) == (wanted, trainer)
    assert "path-unverified" not in {finding.code for finding in result.findings}
    written = {split: (c.images, c.objects) for split, c in summary.counts.splits.items()}
    if (
        find_trainer(trainer).facts.layout is RecordLayout.FRAME_PATH
        and "val" in written
        and "train" not in written
    ):
        # Fold 0 without a fold 1 is read as unsplit: TAO's val_split: 0 gives the same names.
        written["default"] = written.pop("val")
    assert {split: (c.images, c.objects) for split, c in result.splits.items()} == written


def test_two_workers_decode_to_the_result_of_one(corpus, tmp_path):
    labelmill.convert(corpus / "coco-tiny2017", tmp_path, trainer="model-garden")
    assert labelmill.check(tmp_path, workers=2) == labelmill.check(tmp_path, workers=1)


def test_records_of_model_gardens_converter_pass(corpus, tmp_path):
    coco = corpus / "coco-tiny2017/tiny_coco"
    # Its default of 32 shards leaves most of them empty here.
    for split, shards in (("train", 32), ("val", 2)):
        subprocess.run(
            [
                *(peer_python("model-garden"), "-m", "official.vision.data.create_coco_tf_record"),
                f"--image_dir={coco}/{split}2017",
                f"--object_annotations_file={coco}/annotations/instances_{split}2017.json",
                f"--output_file_prefix={tmp_path}/{split}",
                f"--num_shards={shards}",
                "--include_masks",
            ],
            env=os.environ | PEER_VARIABLES,
            check=True,
        )
    for trainer in (None, "model-garden", "tao-mask-rcnn"):
        result = labelmill.check(tmp_path, trainer=trainer)
        assert errors(result) == []
        assert [(c.images, c.masks) for c in result.splits.values()] == [(8, 41), (10, 44)]
        assert "mask values other than 0 and 1" in result.ruled_out
