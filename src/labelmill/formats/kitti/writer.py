"""Writing KITTI folders: exactly 15 fields a line, as TAO demands."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from msgspec import structs

from labelmill.formats.file_names import image_name, safe_stems
from labelmill.formats.kitti.reader import DONT_CARE
from labelmill.formats.writer import Contents, SideFile, Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.prepared import Encoded, Prepared
from labelmill.model.schema import Object

_NO_3D = (0.0,) * 8


class KittiWriter(Writer):
    holds = frozenset(
        (
            *("truncation", "degree of truncation", "occlusion", "degree of occlusion"),
            *("KITTI 3D box", "KITTI DontCare region"),
        )
    )

    @cached_property
    def _names(self) -> dict[str, str]:
        return kitti_names(self.ids)

    def names_for(self, key: str, source: str) -> Iterator[str]:
        return safe_stems(key)

    def class_token(self, name: str) -> object:
        return self._names[name]

    def encode(self, item: Prepared) -> Encoded:
        return Encoded(files=kitti_files(item, self._names))

    def side_files(self, contents: Contents) -> Iterable[SideFile]:
        return ()

    def review(self, contents: Contents) -> Iterator[Finding]:
        used = {name for counts in contents.counts.values() for name in counts.classes}
        for name, written in self._names.items():
            if written != name and name in used:
                message = f"{name!r} is written as {written}"
                if written != _one_word(name):
                    message += f", since {_one_word(name)} would clash with another class"
                yield codes.CLASS_RENAMED.at("labels", message)


def kitti_names(ids: Mapping[str, int]) -> dict[str, str]:
    """One ASCII word a class, still distinct once TAO has lower-cased it."""
    names: dict[str, str] = {}
    taken = set()
    for name in sorted(ids, key=lambda name: (_one_word(name) != name, ids[name])):
        word = _one_word(name)
        # Names that differ only in case are the user's own choice, and are kept.
        while word != name and word.lower() in taken:
            word = f"{word}_{ids[name]}"
        taken.add(word.lower())
        names[name] = word
    return names


def kitti_files(item: Prepared, names: Mapping[str, str]) -> dict[str, bytes]:
    lines = [_line(names[o.name], o) for o in item.sample.objects]
    lines += [_line(DONT_CARE, region) for region in item.sample.dont_care]
    return {
        f"{item.split}/image_2/{image_name(item)}": item.data,
        f"{item.split}/label_2/{item.name}.txt": "".join(lines).encode(),
    }


def _one_word(name: str) -> str:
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
