"""DL4J's YOLO, which reads a VOC folder through VocLabelProvider."""

import dataclasses
import re
from collections.abc import Iterator

from labelmill.formats.class_names import used_classes
from labelmill.formats.voc.writer import VocWriter
from labelmill.formats.writer import ExportContents, Locate, SpecFile
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.prepared import Prepared
from labelmill.model.schema import Box
from labelmill.model.text import list_briefly
from labelmill.model.trainer import TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.writer import TrainerWriter


class Dl4jFolder(TrainerWriter, VocWriter):
    supports = VocWriter.supports - {"mask", "VOC part"}
    stored_name = "Dl4jFolder"
    revision = 0

    def names_for(self, key: str, source: str) -> Iterator[str]:
        # It takes the name from the image's URI, and does not undo the escapes.
        stems = super().names_for(key, source)
        return (re.sub(r"[^A-Za-z0-9._-]", "_", stem) for stem in stems)

    def image_name(self, item: Prepared) -> str:
        # It finds the XML file by cutting four characters off the image's name.
        return f"{item.name}.{'jpg' if item.format == 'jpeg' else 'png'}"

    def spell(self, name: str) -> str:
        # It scans lines, and does not undo XML's escapes.
        return re.sub(r"[&<>\n\r]", "_", super().spell(name))

    def corners(self, box: Box) -> tuple[float, ...]:
        # It parses them as integers and takes them as edges, whatever --voc-origin says.
        return tuple(int(value + 0.5) for value in (box.xmin, box.ymin, box.xmax, box.ymax))

    def spec(self, contents: ExportContents, locate: Locate) -> SpecFile:
        # It numbers the classes that it meets, and knows nothing of our ids.
        met = next(iter(contents.counts.values())).classes
        return dataclasses.replace(super().spec(contents, locate), num_classes=len(met))

    def review(self, contents: ExportContents) -> Iterator[Finding]:
        yield from super().review(contents)
        for split, counts in contents.counts.items():
            if absent := [name for name in used_classes(contents) if name not in counts.classes]:
                yield codes.CLASS_ABSENT.at(
                    split,
                    f"it has no {list_briefly(absent)}, "
                    "so DL4J's reader numbers its classes differently",
                    "Add images of these classes, or leave the classes out with --classes.",
                )


TRAINER = Trainer(
    # Rounding would leave a box under a pixel wide without area.
    facts=TrainerFacts(
        name="dl4j-yolo",
        format="voc",
        sizes="one",
        least_side=1.0,
        learns_crowds=True,
        counts_background=False,
    ),
    writer=Dl4jFolder,
    template="dl4j-yolo.java",
    spec_is_code=True,
)
