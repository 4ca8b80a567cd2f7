"""image/* records, with pixels and masks in the record and boxes from 0 to 1."""

from collections.abc import Iterator, Sequence
from typing import Any

from labelmill.formats.coco import writer as coco
from labelmill.formats.tfrecord.example import blobs, encode_example, floats, integers, texts
from labelmill.formats.tfrecord.framing import TFRecordContainer
from labelmill.formats.tfrecord.label_map import format_label_map
from labelmill.formats.writer import ExportContents, SideFile
from labelmill.model.attributes import DEGREES
from labelmill.model.keypoints import to_slots
from labelmill.model.mask_png import encode_masks_of
from labelmill.model.prepared import Encoded, Prepared
from labelmill.trainers.writer import TrainerWriter


class ImageRecords(TrainerWriter):
    stored_name = "LayoutC"
    container = TFRecordContainer
    supports = frozenset({"mask", "crowd flag", "difficult flag", "pose", "keypoint", *DEGREES})
    supports -= {"degree of truncation"}

    def encode(self, item: Prepared) -> Encoded:
        return self.encode_all([item])[0]

    def encode_all(self, items: Sequence[Prepared]) -> list[Encoded]:
        masks = encode_masks_of([[runs for runs in item.runs if runs] for item in items])
        records = map(encode_example, map(self.features, items, masks))
        return [
            Encoded(
                record,
                fragment="" if item.split == "train" else coco.fragment(item, item.name, self.plan),
            )
            for item, record in zip(items, records, strict=True)
        ]

    def features(self, item: Prepared, masks: list[bytes]) -> dict[str, Any]:
        objects, image = item.sample.objects, item.sample.image
        width, height = image.width, image.height
        boxes = [o.box for o in objects]
        features = {
            "image/encoded": blobs([item.data]),
            "image/format": texts([item.format]),
            "image/filename": texts([item.name]),
            "image/source_id": texts([str(item.source_id)]),
            "image/key/sha256": texts([item.sha256.hex()]),
            "image/width": integers([width]),
            "image/height": integers([height]),
            "image/object/bbox/xmin": floats([box.xmin / width for box in boxes]),
            "image/object/bbox/ymin": floats([box.ymin / height for box in boxes]),
            "image/object/bbox/xmax": floats([box.xmax / width for box in boxes]),
            "image/object/bbox/ymax": floats([box.ymax / height for box in boxes]),
            "image/object/class/label": integers([self.ids[o.name] for o in objects]),
            "image/object/class/text": texts([o.name for o in objects]),
            "image/object/is_crowd": integers([o.crowd for o in objects]),
            "image/object/area": floats([o.area or 0.0 for o in objects]),
            "image/object/difficult": integers([o.difficult for o in objects]),
            "image/object/truncated": integers([o.truncated > 0 for o in objects]),
            "image/object/occluded": integers([max(o.occluded, 0) for o in objects]),
            "image/object/view": texts([o.pose or "" for o in objects]),
        }
        if self.masks:
            features["image/object/mask"] = blobs(masks)
        if names := self.skeleton.points:
            slots = [slot for o in objects for slot in to_slots(o.keypoints, names)]
            features |= {
                "image/object/keypoint/x": floats([slot[0] / width for slot in slots]),
                "image/object/keypoint/y": floats([slot[1] / height for slot in slots]),
                "image/object/keypoint/visibility": integers([slot[2] for slot in slots]),
                "image/object/keypoint/num": integers([len(o.keypoints) for o in objects]),
                "image/object/keypoint/text": texts(list(names) * len(objects)),
            }
        return features

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"{split}-{index:05d}-of-{count:05d}.tfrecord"

    def pattern(self, split: str) -> str:
        return f"{split}-*.tfrecord"

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        slots = {point: number for number, point in enumerate(self.skeleton.points)}
        points = {n: {p: slots[p] for p in s.points} for n, s in self.plan.skeletons.items()}
        yield "label_map.pbtxt", [format_label_map(self.ids, points).encode()]
        for split in contents.counts:
            if split != "train":
                yield coco.instances_file(contents, split, self.plan, {})
