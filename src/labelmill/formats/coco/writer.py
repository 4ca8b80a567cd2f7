"""Writing COCO files, put together from one fragment an image."""

import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from labelmill.formats.file_names import image_name, safe_stems
from labelmill.formats.writer import ExportContents, ExportPlan, SideFile, Writer
from labelmill.model import masks
from labelmill.model.attributes import DEGREES
from labelmill.model.keypoints import to_slots
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.schema import Mask, Object, Polygons, Skeleton
from labelmill.storage.tables import are_distinct, in_blocks

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_LINES_AT_ONCE = 256


class CocoWriter(Writer):
    stored_name = "CocoWriter"
    revision = 1
    supports = frozenset({"mask", "crowd flag", "difficult flag", "score", "pose", *DEGREES})
    supports |= {"keypoint"}

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def encode(self, item: Prepared) -> Encoded:
        name = image_name(item)
        files = {f"{self.image_folder(item.split)}/{name}": item.data}
        return Encoded(files=files, fragment=fragment(item, name, self.plan))

    def image_folder(self, split: str) -> str:
        return f"images/{split}"

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        parents = {} if self.feeds_trainer else self.plan.supercategories
        return (instances_file(contents, split, self.plan, parents) for split in contents.counts)


def instances_file(
    contents: ExportContents, split: str, plan: ExportPlan, parents: Mapping[str, str]
) -> SideFile:
    categories = [
        {"id": id, "name": name, "supercategory": parents.get(name, "")}
        | _skeleton(plan.skeletons.get(name))
        for name, id in plan.ids.items()
    ]
    text = _document(lambda: contents.fragments(split), categories)
    return f"annotations/instances_{split}.json", text


def _skeleton(skeleton: Skeleton | None) -> dict[str, object]:
    if skeleton is None:
        return {}
    numbers = {name: number for number, name in enumerate(skeleton.points, 1)}
    edges = [[numbers[start], numbers[end]] for start, end in skeleton.edges]
    return {"keypoints": skeleton.points, "skeleton": edges}


def fragment(item: Prepared, file_name: str, plan: ExportPlan) -> str:
    """Encode lines of JSON: the image, then its annotations, each with the source's id or 0."""
    image = item.sample.image
    size = {"width": image.width, "height": image.height}
    entry = {"id": item.source_id, "file_name": file_name, **size}
    objects = item.sample.objects
    if plan.labels.write and any(o.mask is None for o in objects):
        # pycocotools cannot decode an empty list, so an object without a mask gets no pixels.
        blank = masks.from_counts([image.width * image.height], image.width, image.height)
        objects = tuple(o.replace(mask=o.mask or blank) for o in objects)
    entries = [entry, *(_annotation(o, item.source_id, plan) for o in objects)]
    return b"\n".join(map(msgspec.json.encode, entries)).decode()


def _document(fragments: Callable[[], Iterable[str]], categories: object) -> Iterator[bytes]:
    listed = _ascii(msgspec.json.encode(categories).decode())
    yield b'{"info":{},"licenses":[],\n"categories":%s,\n"images":[' % listed
    own_ids = array("q")
    for number, text in enumerate(fragments()):
        image, *annotations = text.split("\n")
        own_ids.extend(int(line[len('{"id":') : line.index(",")]) for line in annotations)
        yield (b",\n" if number else b"\n") + _ascii(image)
    yield b'],\n"annotations":['
    keeps_ids = all(own_ids) and are_distinct(np.asarray(own_ids))
    lines = (line for text in fragments() for line in text.split("\n")[1:])
    if not keeps_ids:
        lines = (f'{{"id":{n},{line.partition(",")[2]}' for n, line in enumerate(lines, 1))
    for number, block in enumerate(in_blocks(lines, _LINES_AT_ONCE)):
        yield (b",\n" if number else b"\n") + _ascii(",\n".join(block))
    yield b"]}\n"


def _annotation(item: Object, image_id: int, plan: ExportPlan) -> dict[str, Any]:
    box = item.box
    entry: dict[str, Any] = {
        "id": item.id or 0,
        "image_id": image_id,
        "category_id": plan.ids[item.name],
        # Rounding undoes the error of adding a width to x and taking it away again.
        "bbox": [box.xmin, box.ymin, round(box.width, 9), round(box.height, 9)],
        "area": item.area,
        "iscrowd": int(item.crowd),
        "segmentation": _segmentation(item.mask, item.crowd),
    }
    if skeleton := plan.skeletons.get(item.name):
        entry["keypoints"] = [v for slot in to_slots(item.keypoints, skeleton.points) for v in slot]
        entry["num_keypoints"] = len(item.keypoints)
    if item.score is not None:
        entry["score"] = item.score
    # CVAT and Datumaro read these from "attributes".
    extras = {
        "difficult": item.difficult,
        "truncated": max(item.truncated, 0),
        "occluded": item.occluded == 1 or max(item.occluded, 0),
        "pose": item.pose,
    }
    if attributes := {name: value for name, value in extras.items() if value}:
        # Beside "occluded", iscrowd alone would be taken for CVAT's brush.
        entry["attributes"] = attributes | ({"is_crowd": True} if item.crowd else {})
    return entry


def _segmentation(mask: Mask | None, crowd: bool) -> object:
    if mask is None:
        return []
    if isinstance(mask, Polygons):
        return mask.rings
    counts = masks.run_lengths(mask.counts).tolist() if crowd else mask.counts.decode()
    return {"size": [mask.height, mask.width], "counts": counts}


def _ascii(text: str) -> bytes:
    """pycocotools opens files in the locale's encoding, so only escapes are safe."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)
    return text.encode()
