"""Writing KITTI folders: exactly 15 fields a line, as TAO demands."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import structs

from labelmill.formats.class_names import distinct_names, renamings, used_classes
from labelmill.formats.file_names import image_name, safe_stems
from labelmill.formats.kitti.reader import DONT_CARE
from labelmill.formats.writer import ExportContents, SideFile, Writer
from labelmill.model import codes
from labelmill.model.attributes import DEGREES
from labelmill.model.findings import Finding
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.schema import Object

_NO_3D = (0.0,) * 8


class KittiWriter(Writer):
    stored_name = "KittiWriter"
    supports = frozenset({"KITTI 3D box", "KITTI DontCare region", *DEGREES})

    @cached_property
    def _names(self) -> dict[str, str]:
        return kitti_names(self.ids)

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def class_token(self, name: str) -> object:
        return self._names[name]

    def encode(self, item: Prepared) -> Encoded:
        regions = DONT_CARE if item.sample.dont_care else ""
        return Encoded(files=kitti_files(item, self._names), fragment=regions)

    def folders(self, split: str) -> tuple[str, ...]:
        return kitti_folders(split)

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        # Without one list of classes, Datumaro refuses splits that meet them in another order.
        labels = [self._names[name] for name in self.ids]
        if DONT_CARE not in labels and any(any(contents.fragments(s)) for s in contents.counts):
            labels.append(DONT_CARE)
        yield "dataset_meta.json", [json.dumps({"labels": labels}).encode()]

    def review(self, contents: ExportContents) -> Iterator[Finding]:
        yield from renamings(self._names, one_word, contents)
        first: dict[str, str] = {}
        for name in used_classes(contents):
            if (other := first.setdefault(self._names[name].lower(), name)) != name:
                message = f"{other!r} and {name!r} are kept apart, but TAO reads them as one class"
                yield codes.SIMILAR_NAMES.at("labels", message)


def kitti_names(ids: Mapping[str, int]) -> dict[str, str]:
    """One ASCII word a class, still distinct once TAO has lower-cased it."""
    return distinct_names(ids, one_word)


def kitti_folders(split: str) -> tuple[str, ...]:
    return f"{split}/image_2", f"{split}/label_2"


def kitti_files(item: Prepared, names: Mapping[str, str]) -> dict[str, bytes]:
    lines = [_line(names[o.name], o) for o in item.sample.objects]
    lines += [_line(DONT_CARE, region) for region in item.sample.dont_care]
    return {
        f"{item.split}/image_2/{image_name(item)}": item.data,
        f"{item.split}/label_2/{item.name}.txt": "".join(lines).encode(),
    }


def one_word(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    plain = "".join(c if c.isascii() or c.isspace() else f"u{ord(c):04x}" for c in letters)
    return re.sub(r"[^!-~]+", "_", plain) or "_"


def _line(name: str, item: Object) -> str:
    alpha, *box_3d = structs.astuple(item.kitti) if item.kitti else _NO_3D
    numbers = " ".join(map(_number, (alpha, *structs.astuple(item.box), *box_3d)))
    return f"{name} {_number(item.truncated)} {item.occluded} {numbers}\n"


def _number(value: float) -> str:
    """KITTI's two decimals, or as many more as it takes to lose nothing."""
    text = f"{value:.6f}"
    return text[:-4] + text[-4:].rstrip("0")
