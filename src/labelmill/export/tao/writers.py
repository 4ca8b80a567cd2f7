"""The three layouts under the names that TAO's dataset_convert gives its files."""

import glob
from itertools import groupby
from typing import Any

from labelmill.export.tao.spec import Folds, fold_name, fold_number
from labelmill.formats.sources import paths
from labelmill.formats.writer import ExportContents, ExportPlan, Locate
from labelmill.model.options import Settings
from labelmill.model.trainer import RecordLayout
from labelmill.trainers.frame_records import FrameImageRecords, FramePathRecords
from labelmill.trainers.image_records import ImageRecords
from labelmill.trainers.writer import TrainerWriter, as_pattern


class InFolds(TrainerWriter):
    divides = False

    def __init__(self, settings: Settings, plan: ExportPlan, folds: Folds) -> None:
        super().__init__(settings, plan)
        self.folds = folds

    def shard_name(self, split: str, index: int, count: int) -> str:
        name = f"{self.folds.prefix}-{split}-of-{len(self.folds.shards):03d}"
        is_sharded = self.folds.shards[fold_number(split)] > 0
        return f"{name}-shard-{index:05d}-of-{count:05d}" if is_sharded else name

    def pattern(self, split: str) -> str:
        return f"{glob.escape(self.folds.prefix)}-{split}-of-*"

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        # The export's own folder is hidden inside the one that holds the records.
        shared = as_pattern(paths.folder_of(locate()))
        val = None if self.folds.held_out is None else fold_name(self.folds.held_out)
        others = [split for split in contents.counts if split != val]
        if val not in contents.counts or not others:
            val, others = None, list(contents.counts)
        # A glob can choose among single characters only, so each ten folds need one.
        tens = [
            (ten, "".join(s[-1] for s in run)) for ten, run in groupby(others, lambda s: s[:-1])
        ]
        trained = [ten + (last if len(last) == 1 else f"[{last}]") for ten, last in tens]
        trained = trained if val or len(others) == 1 else ["fold-*"]
        return {
            **super().spec_values(contents, locate),
            "pattern": lambda split: f"{shared}/{self.pattern(split)}",
            "all_folds": f"{shared}/{self.pattern('fold-*')}",
            "train": trained[0],
            "train_patterns": [f"{shared}/{self.pattern(folds)}" for folds in trained],
            "evaluation": val,
            # A spec that named no validation data would make TAO's YOLO hold out all of fold 0.
            "trains_on_fold_0": val is None,
            "validation_fold": self.folds.held_out if val else None,
        }


class FramePathFolds(InFolds, FramePathRecords):
    stored_name = "LayoutAInFolds"


class FrameImageFolds(InFolds, FrameImageRecords):
    stored_name = "LayoutBInFolds"

    def validates_on(self, split: str) -> bool:
        return fold_number(split) == self.folds.held_out


class TaggedImageRecords(InFolds, ImageRecords):
    stored_name = "LayoutCTagged"

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"{self.folds.prefix}-{index:05d}-of-{count:05d}.tfrecord"

    def pattern(self, split: str) -> str:
        return f"{glob.escape(self.folds.prefix)}-?????-of-*.tfrecord"

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        # A conversion writes one split, and only its tag says which.
        is_held_out = paths.split_in_name(self.folds.prefix) in ("val", "test")
        roles = ("evaluation", "train") if is_held_out else ("train", "evaluation")
        return super().spec_values(contents, locate) | {roles[0]: fold_name(0), roles[1]: None}


FOLD_WRITERS: dict[RecordLayout | None, type[InFolds]] = {
    RecordLayout.FRAME_PATH: FramePathFolds,
    RecordLayout.FRAME_IMAGE: FrameImageFolds,
    RecordLayout.IMAGE: TaggedImageRecords,
}
