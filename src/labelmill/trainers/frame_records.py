"""TAO's frame/* records, which either name an image file or hold the image."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec import structs

from labelmill.formats.class_names import distinct_names, renamings
from labelmill.formats.file_names import safe_stems
from labelmill.formats.kitti.writer import kitti_files, kitti_folders, kitti_names
from labelmill.formats.sources import paths
from labelmill.formats.tfrecord.example import blobs, encode_example, floats, integers, texts
from labelmill.formats.tfrecord.features import FRAME_3D, FRAME_CORNERS
from labelmill.formats.tfrecord.framing import TFRecordContainer
from labelmill.formats.tfrecord.label_map import format_label_map
from labelmill.formats.writer import ExportContents, Locate, SideFile
from labelmill.model.attributes import DEGREES
from labelmill.model.findings import Finding
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.trainer import RecordLayout, TrainerFacts
from labelmill.samples.pixels import in_8_bits
from labelmill.trainers.writer import TrainerWriter

IMAGES = "images"
_NO_3D = (0.0,) * len(FRAME_3D)


def frame_facts(name: str, layout: RecordLayout, **more: Any) -> TrainerFacts:
    # TAO's loaders drop a box under a pixel wide without a word.
    return TrainerFacts(
        name=name, layout=layout, sorts_classes=True, least_side=1.0, learns_crowds=True, **more
    )


class _FrameRecords(TrainerWriter):
    container = TFRecordContainer
    supports = frozenset({"difficult flag", "KITTI 3D box", *DEGREES})

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        yield "label_map.pbtxt", [format_label_map(self.ids).encode()]

    def features(self, item: Prepared, frame_id: str, scale: tuple[int, int]) -> dict[str, Any]:
        objects, image = item.sample.objects, item.sample.image
        corners = [structs.astuple(o.box) for o in objects]
        solids = [structs.astuple(o.kitti) if o.kitti else _NO_3D for o in objects]
        return {
            "frame/id": texts([frame_id]),
            "frame/width": integers([image.width]),
            "frame/height": integers([image.height]),
            **{
                key: floats([box[n] / scale[n % 2] for box in corners])
                for n, key in enumerate(FRAME_CORNERS)
            },
            # The trainers read this as the "difficult" flag.
            "target/occlusion": integers([max(o.occluded, o.difficult, 0) for o in objects]),
            "target/truncation": floats([o.truncated for o in objects]),
            **{key: floats([solid[n] for solid in solids]) for n, key in enumerate(FRAME_3D)},
        }


class FramePathRecords(_FrameRecords):
    stored_name = "LayoutA"

    def encode(self, item: Prepared) -> Encoded:
        home = self.plan.images
        assert home is not None
        if home.root:
            frame_id, files = paths.without_suffix(item.sample.image.path), {}
        else:
            frame_id = f"{IMAGES}/{item.name}"
            files = {f"{frame_id}.{home.extension}": item.data}
        features = self.features(item, frame_id, (1, 1))
        features["target/object_class"] = texts([o.name for o in item.sample.objects])
        return Encoded(encode_example(features), files)

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"{self._fold(split)}-shard-{index:05d}-of-{count:05d}"

    def pattern(self, split: str) -> str:
        return f"{self._fold(split)}-shard-*"

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        values, home = super().spec_values(contents, locate), self.plan.images
        assert home is not None
        # TAO looks for the fold's name in the whole path, so a folder's name can mislead it.
        by_fold = {"train", "val"} <= contents.counts.keys() and "fold-000-of-" not in locate()
        return {
            **values,
            "image_root": locate(home.root) if home.root else locate(),
            "extension": home.extension,
            "validation_fold": 0 if by_fold else None,
            "all_folds": values["glob"]("data-fold-*"),
            "mapping": distinct_names(self.ids, self.trainer.spell_class),
        }

    def review(self, contents: ExportContents) -> Iterator[Finding]:
        spell = self.trainer.spell_class
        return renamings(distinct_names(self.ids, spell), spell, contents)

    def _fold(self, split: str) -> str:
        # Whatever matches data-fold-* and is not fold 0 trains, so the test split is named apart.
        folds = {"val": "data-fold-000-of-002", "train": "data-fold-001-of-002"}
        return folds.get(split, f"{split}-fold-000-of-001")


class FrameImageRecords(_FrameRecords):
    """Only training reads records. Validation reads KITTI folders."""

    stored_name = "LayoutB"

    @cached_property
    def _names(self) -> dict[str, str]:
        return kitti_names(self.ids)

    def class_token(self, name: str) -> object:
        return self.ids[name], self._names[name]

    def encode(self, item: Prepared) -> Encoded:
        sample = item.sample
        files = {}
        if self.validates_on(item.split):
            bare = structs.replace(item, sample=structs.replace(sample, dont_care=()))
            # The validation loader, unlike the training one, does not scale 16 bits down.
            files = kitti_files(structs.replace(bare, data=in_8_bits(item.data)), self._names)
        if not self.pattern(item.split):
            return Encoded(files=files)
        features = self.features(item, item.name, (sample.image.width, sample.image.height))
        features["frame/encoded"] = blobs([item.data])
        # As int64 this crashes DALI's reader.
        features["target/object_class_id"] = floats([self.ids[o.name] for o in sample.objects])
        return Encoded(encode_example(features), files)

    def folders(self, split: str) -> tuple[str, ...]:
        return kitti_folders(split) if self.validates_on(split) else ()

    def validates_on(self, split: str) -> bool:
        return split != "train"

    def shard_name(self, split: str, index: int, count: int) -> str | None:
        name = f"train-fold-000-of-001-shard-{index:05d}-of-{count:05d}"
        return name if split == "train" else None

    def pattern(self, split: str) -> str | None:
        return "train-fold-*" if split == "train" else None

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        yield from super().side_files(contents)
        for shard in (shard for shards in contents.shards.values() for shard in shards):
            if shard.name:
                lines = (b"%d %d\n" % (row.start, row.end - row.start) for row in shard.rows())
                yield f"idx-{shard.name}", lines

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        mapping = {self._names[name].lower(): name for name in self.ids}
        return {**super().spec_values(contents, locate), "mapping": mapping}
