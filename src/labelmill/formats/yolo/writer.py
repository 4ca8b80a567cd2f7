"""Writing YOLO folders, as Ultralytics reads them. Every row of an export is of one kind."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import yaml

from labelmill.formats.file_names import image_name, safe_stems
from labelmill.formats.writer import ExportContents, SideFile, Writer
from labelmill.formats.yolo.outlines import Ring, extend, link, margins, trace
from labelmill.model import masks
from labelmill.model.keypoints import to_slots
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.schema import Object, Polygons, Runs, Size

_SIDE = re.compile(r"left|right", re.I)


class YoloWriter(Writer):
    stored_name = "YoloWriter"
    revision = 1
    supports = frozenset({"mask", "keypoint"})
    divides = True

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def class_token(self, name: str) -> object:
        return self.indices[name]

    def encode(self, item: Prepared) -> Encoded:
        sample, encoded, lost, rows = item.sample, Encoded(), Counter[str](), []
        width, height = size = sample.image.width, sample.image.height
        for entry, runs in zip(sample.objects, item.runs, strict=True):
            box = entry.box
            if runs and not self.skeleton.points:
                rings = _rings(entry, runs, size)
                lost["separation of a mask into parts or holes"] += len(rings) > 1
                ring = link(rings)
                gaps = margins(ring, box)
                lost["box that is smaller than its mask"] += min(gaps) < 0
                values = (extend(ring, gaps) / size).clip(0, 1).ravel().tolist()
            else:
                x, y = (box.xmin + box.xmax) / 2, (box.ymin + box.ymax) / 2
                values = [x / width, y / height, box.width / width, box.height / height]
                for x, y, flag in to_slots(entry.keypoints, self.skeleton.points):
                    values += x / width, y / height, flag
            rows.append(f"{self.indices[entry.name]} {_numbers(values)}\n")
        encoded.files[f"images/{item.split}/{image_name(item)}"] = item.data
        encoded.files[f"labels/{item.split}/{item.name}.txt"] = "".join(rows).encode()
        encoded.lost = dict(+lost)
        return encoded

    def folders(self, split: str) -> tuple[str, ...]:
        return (f"images/{split}",)

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        # Without "path", Ultralytics starts from the file's own folder. It needs both these keys,
        # and neither may stand for another split's images.
        fields: dict[str, object] = {"train": None, "val": None}
        fields |= {split: f"images/{split}" for split in contents.counts}
        fields |= {"nc": len(self.ids), "names": dict(enumerate(self.ids))}
        if points := self.skeleton.points:
            fields["kpt_shape"] = [len(points), 3]
            fields["kpt_names"] = {index: list(points) for index in self.indices.values()}
            if flips := self._flips():
                fields["flip_idx"] = flips
        text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True)
        yield "data.yaml", [text.encode()]

    def _flips(self) -> list[int] | None:
        """Pair the points by the source or by name. Without pairs, Ultralytics does not flip."""
        slots = {name.lower(): slot for slot, name in enumerate(self.skeleton.points)}
        stated = dict(self.skeleton.mirrored)
        others = [stated.get(name) or _SIDE.sub(_other_side, name) for name in self.skeleton.points]
        flips = [slots.get(other.lower(), -1) for other in others]
        is_told = stated or flips != sorted(flips)
        return flips if is_told and sorted(flips) == list(range(len(flips))) else None


def _other_side(match: re.Match[str]) -> str:
    return "right" if match[0].lower() == "left" else "left"


def _rings(item: Object, runs: Runs, size: Size) -> list[Ring]:
    mask = item.mask
    # Moving a far corner to the edge would change the shape.
    if not isinstance(mask, Polygons) or not masks.bounds(mask).fits(*size, 0.5):
        return trace(runs)
    return (
        trace(runs) if _rings_overlap(mask, runs) else [np.reshape(r, (-1, 2)) for r in mask.rings]
    )


def _rings_overlap(mask: Polygons, union: Runs) -> bool:
    """A trainer fills linked rings by the even-odd rule, which turns an overlap into a hole."""
    parts = (masks.to_runs(Polygons((ring,)), union.width, union.height) for ring in mask.rings)
    return len(mask.rings) > 1 and sum(map(masks.area, parts)) > masks.area(union)


def _numbers(values: list[float]) -> str:
    row = "%.7f " * len(values) % tuple(values)
    # Removing four, two and one zeros strips up to seven, in a few passes over the whole row.
    for ending in ("0000 ", "00 ", "0 ", ". "):
        row = row.replace(ending, " ")
    return row[:-1]
