"""The exports in which each image is a file: COCO, YOLO, VOC and KITTI."""

from abc import abstractmethod
from typing import Any

import msgspec
import numpy as np
from pyarrow import compute as pc

from labelmill.export.stored.base import (
    Export,
    ExportedImages,
    IndexEntry,
    LabelledImage,
    read_verified,
    size_of,
)
from labelmill.formats.class_names import distinct_names
from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.formats.coco.document import Id
from labelmill.formats.kitti.reader import parse_rows
from labelmill.formats.kitti.writer import kitti_names
from labelmill.formats.sources import paths
from labelmill.formats.voc.instances import mask_pixels, read_instances
from labelmill.formats.voc.writer import VocWriter
from labelmill.formats.voc.xml import parse_annotation
from labelmill.formats.writer import ExportPlan
from labelmill.formats.xml_text import new_parser
from labelmill.formats.yolo.config import Config
from labelmill.formats.yolo.rows import LAYOUTS, RowReading, parse_fields, sort_values, to_object
from labelmill.model.class_masks import VOID
from labelmill.model.keypoints import moved
from labelmill.model.options import Settings
from labelmill.model.prepared import FileInfo, LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import NOWHERE, Box, Object, Polygons, Size, Skeleton
from labelmill.samples.rgb import decode_rgb
from labelmill.storage.tables import rows_of
from labelmill.trainers.base import writer_class

_OBJECT_MASKS, _CLASS_MASKS = "SegmentationObject/", "SegmentationClass/"


class ImageFiles(ExportedImages):
    """Each writer lists an image's own file first, and its label file second."""

    keeps_fragments = False

    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export)
        _, self.index = export.load_index(split, self.keeps_fragments)

    def __len__(self) -> int:
        return len(self.index)

    def place(self, position: int) -> str:
        return f"{self.export.url}, image {self.index[position].name}"

    def read(self, position: int, masks: bool) -> LabelledImage:
        entry = self.index[position]
        pixels = decode_rgb(self.contents(entry.files[0]))
        objects = self.objects(entry, size_of(pixels), masks)
        name = paths.name_of(entry.files[0].path)
        return self.labelled(pixels, name, entry.image_id or 0, objects)

    def contents(self, file: FileInfo) -> bytes:
        return read_verified(self.export.folder, file)

    @abstractmethod
    def objects(self, entry: IndexEntry, size: Size, masks: bool) -> list[Object]: ...


class _Category(msgspec.Struct):
    name: str
    keypoints: tuple[str, ...] = ()


class _Categories(msgspec.Struct):
    categories: list[_Category]


class CocoFiles(ImageFiles):
    """The index holds each image's lines of the annotation file."""

    keeps_fragments = True

    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export, split)
        self._names: dict[Id, str | None] = dict(self.classes.items())
        documents = export.manifest.files.filter(pc.ends_with(pc.field("path"), ".json"))
        # It is annotations/instances_val.json, or valid/_annotations.coco.json for RF-DETR.
        (file,) = (file for file in rows_of(FileInfo, documents) if split in file.path)
        document = msgspec.json.decode(self.contents(file), type=_Categories)
        self._points = {category.name: category.keypoints for category in document.categories}

    def objects(self, entry: IndexEntry, size: Size, masks: bool) -> list[Object]:
        _, *lines = entry.fragment.encode().split(b"\n")
        log, how = ReadLog(), Reading(doubts_crowds=False, points=self._points)
        parsed = (parse_object(line, self._names, NOWHERE, log, how) for line in lines)
        return [item for item in parsed if item]


class YoloFiles(ImageFiles):
    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export, split)
        skeletons = {-1: Skeleton(self.keypoints)} if self.keypoints else {}
        self._config = Config(names=dict(enumerate(self.ids)), skeletons=skeletons)

    def read(self, position: int, masks: bool) -> LabelledImage:
        image = super().read(position, masks)
        # A row holds either keypoints or an outline.
        image.has_masks &= not self.keypoints
        return image

    def objects(self, entry: IndexEntry, size: Size, masks: bool) -> list[Object]:
        objects, config = [], self._config
        for line in self.contents(entry.files[1]).decode().splitlines():
            index, values = parse_fields(line.split())
            row = sort_values(index, values, LAYOUTS["yolo"], config)
            item = to_object(index, row, RowReading(), config, in_pixels=False, place="")
            objects.append(_in_pixels(item, size))
        return objects


def _in_pixels(item: Object, size: Size) -> Object:
    """Rounding undoes the error of YOLO's seven decimals."""

    def scaled(values: Any) -> list[float]:
        return list((np.array(values).reshape(-1, 2) * size).round(3).ravel().tolist())

    rings = item.mask.rings if isinstance(item.mask, Polygons) else ()
    return item.replace(
        box=Box(*scaled(msgspec.structs.astuple(item.box))),
        mask=Polygons(tuple(tuple(scaled(ring)) for ring in rings)) if rings else None,
        keypoints=moved(
            item.keypoints, lambda x: round(x * size[0], 3), lambda y: round(y * size[1], 3)
        ),
    )


class VocFiles(ImageFiles):
    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export, split)
        recorded = export.manifest.settings
        settings = Settings(**{name: recorded[name] for name in ("to", "trainer", "voc_origin")})
        writer = writer_class(settings)(
            settings, ExportPlan(self.ids, LabelPolicy(), None, None, 0)
        )
        assert isinstance(writer, VocWriter)
        # A trainer's writer may spell names and count pixels in its own way.
        self._names = {word: name for name, word in distinct_names(self.ids, writer.spell).items()}
        self._origin = int(writer.corners(Box(0, 0, 2, 2))[0])

    def read(self, position: int, masks: bool) -> LabelledImage:
        image, entry = super().read(position, masks), self.index[position]
        # Without regions of its own, a class PNG only repeats the instance masks.
        is_own = entry.has_regions or not _file_under(_OBJECT_MASKS, entry)
        if masks and is_own and (png := _file_under(_CLASS_MASKS, entry)):
            image.class_mask = self._class_ids(mask_pixels(self.contents(png)))
        return image

    def objects(self, entry: IndexEntry, size: Size, masks: bool) -> list[Object]:
        annotation = parse_annotation(self.contents(entry.files[1]), new_parser(), self._origin)
        assert annotation is not None
        objects = [item for item in annotation.objects if isinstance(item, Object)]
        png = _file_under(_OBJECT_MASKS, entry) if masks else None
        drawn = read_instances(self.contents(png), len(objects)) if png else {}
        return [
            item.replace(name=self._names[item.name], mask=drawn.get(number))
            for number, item in enumerate(objects, 1)
        ]

    def _class_ids(self, indices: Any) -> Any:
        """VOC numbers the classes by their position, from 1."""
        ids = [0, *self.ids.values()]
        kind = np.uint8 if max(ids) < VOID else np.int32
        table = np.full(np.iinfo(indices.dtype).max + 1, VOID if kind is np.uint8 else -1, kind)
        table[: len(ids)] = ids
        return table[indices]


def _file_under(folder: str, entry: IndexEntry) -> FileInfo | None:
    return next((file for file in entry.files if file.path.startswith(folder)), None)


class KittiFiles(ImageFiles):
    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export, split)
        self._names = {word: name for name, word in kitti_names(self.ids).items()}

    def objects(self, entry: IndexEntry, size: Size, masks: bool) -> list[Object]:
        rows, _ = parse_rows(self.contents(entry.files[1]).decode())
        # DontCare regions have no class, and are not objects.
        return [row.replace(name=self._names[row.name]) for row in rows if row.name in self._names]
