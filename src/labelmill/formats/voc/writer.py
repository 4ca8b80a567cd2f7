"""Writing Pascal VOC folders."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from lxml import etree

from labelmill.formats.class_names import distinct_names, renamings
from labelmill.formats.file_names import safe_stems
from labelmill.formats.voc.instances import PALETTE, draw_instances, indexed_png
from labelmill.formats.writer import ExportContents, SideFile, Writer
from labelmill.model.class_masks import VOID, paint
from labelmill.model.findings import Finding
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.schema import Box, Object, Part

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NOT_IN_TABLE = re.compile(r"[:\n\r]|^#")
_BACKGROUND = "background"


class VocWriter(Writer):
    stored_name = "VocWriter"
    revision = 1
    supports = frozenset(("mask", "difficult flag", "truncation", "occlusion", "pose", "VOC part"))
    supports |= {"class mask"}

    @cached_property
    def _indices(self) -> dict[str, int]:
        """Each class's index in SegmentationClass, which is its line in labelmap.txt."""
        return {name: index for index, name in enumerate(self.ids, 1)}

    @cached_property
    def _names(self) -> dict[str, str]:
        return distinct_names(self.ids, self.spell)

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def class_token(self, name: str) -> object:
        return self._indices[name], self._names[name]

    def encode(self, item: Prepared) -> Encoded:
        objects, name = item.sample.objects, self.image_name(item)
        parts = sorted({self.spell(part.name) for o in objects for part in self._parts(o)})
        encoded = Encoded(fragment=json.dumps(parts) if parts else "")
        encoded.files[f"JPEGImages/{name}"] = item.data
        encoded.files[f"Annotations/{item.name}.xml"] = self._xml(item, name)
        if any(item.runs):
            classes = [self._indices[o.name] for o in objects]
            by_object, by_class, covered = draw_instances(item.runs, classes)
            encoded.files[f"SegmentationObject/{item.name}.png"] = by_object
            encoded.files[f"SegmentationClass/{item.name}.png"] = by_class
            encoded.lost = {"overlap of a mask with a smaller one": covered} if covered else {}
        if item.sample.regions is not None and "class mask" in self.supports:
            size, highest = (item.sample.image.width, item.sample.image.height), len(self._indices)
            void = VOID if highest < VOID else 65535
            indices = paint(item.sample.regions, size, self._indices, void)
            encoded.files[f"SegmentationClass/{item.name}.png"] = indexed_png(indices, highest)
        return encoded

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        parts, has_void = set[str](), False
        for split in contents.counts:
            rows = sorted(contents.rows(split), key=lambda row: row.name)
            parts.update(name for row in rows for name in json.loads(row.fragment or "[]"))
            has_void = has_void or any(row.regions for row in rows)
            yield f"ImageSets/Main/{split}.txt", [f"{row.name}\n".encode() for row in rows]
            if segmented := [f"{row.name}\n".encode() for row in rows if row.masks or row.regions]:
                yield f"ImageSets/Segmentation/{split}.txt", segmented
        yield _label_map([self._names[name] for name in self.ids], sorted(parts), has_void)

    def review(self, contents: ExportContents) -> Iterable[Finding]:
        return renamings(self._names, self.spell, contents)

    def spell(self, name: str) -> str:
        return _xml_text(name)

    def image_name(self, item: Prepared) -> str:
        # Readers append .jpg to the name in a split list, and tell the format from the content.
        return f"{item.name}.jpg"

    def corners(self, box: Box) -> tuple[float, ...]:
        origin = self.settings.voc_origin
        # Counted from 1, nothing is thinner than a pixel: the corners would change places.
        xmin = min(box.xmin + origin, max(box.xmin, box.xmax))
        return xmin, min(box.ymin + origin, max(box.ymin, box.ymax)), box.xmax, box.ymax

    def _parts(self, item: Object) -> tuple[Part, ...]:
        return item.parts if "VOC part" in self.supports else ()

    def _xml(self, item: Prepared, file_name: str) -> bytes:
        root, image = etree.Element("annotation"), item.sample.image
        _add(root, folder="JPEGImages", filename=file_name)
        _add(etree.SubElement(root, "size"), width=image.width, height=image.height, depth=3)
        _add(root, segmented=int(any(item.runs)))
        for entry in item.sample.objects:
            self._add_object(etree.SubElement(root, "object"), entry)
        # One tag a line and parts last, for readers that scan lines.
        return etree.tostring(root, encoding="utf-8", pretty_print=True)

    def _add_object(self, element: etree._Element, item: Object) -> None:
        _add(element, name=self._names[item.name], pose=self.spell(item.pose or "Unspecified"))
        _add(element, truncated=int(item.truncated > 0), occluded=int(item.occluded > 0))
        # VOC has no mark for a crowd. Its evaluation skips a difficult object in the same way.
        is_skipped = item.crowd and self.settings.crowds == "auto"
        _add(element, difficult=int(item.difficult or is_skipped))
        self._add_box(element, item.box)
        for part in self._parts(item):
            part_element = etree.SubElement(element, "part")
            _add(part_element, name=part.name)
            self._add_box(part_element, part.box)

    def _add_box(self, parent: etree._Element, box: Box) -> None:
        """Many readers parse the text as an integer, so a fraction goes into an attribute."""
        element, corners = etree.SubElement(parent, "bndbox"), self.corners(box)
        (left, right), (top, bottom) = _whole(*corners[::2]), _whole(*corners[1::2])
        wholes = {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
        for (tag, whole), exact in zip(wholes.items(), map(_number, corners), strict=True):
            corner = etree.SubElement(element, tag, {} if exact == str(whole) else {"exact": exact})
            corner.text = str(whole)


def _label_map(classes: list[str], parts: list[str], has_void: bool) -> SideFile:
    """CVAT's and Datumaro's table of name:colour:parts:actions, or their JSON for any text."""
    background = _BACKGROUND
    while background in classes:
        background = f"_{background}_"
    names = [background, *classes]
    if any(map(_NOT_IN_TABLE.search, names + parts)) or "," in "".join(parts):
        listed = {"labels": names, "parts": dict.fromkeys(range(1, len(names)), parts)}
        return "dataset_meta.json", [json.dumps(listed).encode()]
    lines = ["# label:color_rgb:parts:actions\n"]
    for index, name in enumerate(names):
        colour = ",".join(map(str, PALETTE[index % len(PALETTE)]))
        lines.append(f"{name}:{colour}:{','.join(parts if index else [])}:\n")
    if has_void:
        # Datumaro refuses a colour that the table lacks, and has this name for void.
        lines.append(f"ignored:{','.join(map(str, PALETTE[VOID]))}::\n")
    return "labelmap.txt", ["".join(lines).encode()]


def _add(parent: etree._Element, **children: object) -> None:
    for tag, value in children.items():
        etree.SubElement(parent, tag).text = _xml_text(str(value))


def _xml_text(text: str) -> str:
    return _NOT_XML.sub("_", text)


def _whole(low: float, high: float) -> tuple[int, int]:
    """Round two edges, outwards if they would otherwise meet."""
    first, last = int(low + 0.5), int(high + 0.5)
    return (first, last) if first < last else (math.floor(low), math.ceil(high))


def _number(value: float) -> str:
    # A long number is the source's own, or the rounding error of x + width.
    rounded = round(value, 6)
    value = rounded if abs(value - rounded) < 1e-11 else value
    return str(int(value)) if value == int(value) else repr(value)
