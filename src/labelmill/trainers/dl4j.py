"""A VOC folder that DL4J's VocLabelProvider takes."""

from labelmill.formats.voc.writer import VocWriter
from labelmill.model.prepared import Prepared
from labelmill.model.schema import Box
from labelmill.trainers.base import TrainerWriter


class Dl4jFolder(TrainerWriter, VocWriter):
    holds = VocWriter.holds - {"mask", "VOC part"}
    # Rounding would leave a thinner box without area.
    least_side = 1.0

    def image_name(self, item: Prepared) -> str:
        # It finds the XML file by cutting four characters off the image's name.
        return f"{item.name}.{'jpg' if item.format == 'jpeg' else 'png'}"

    def corners(self, box: Box) -> tuple[float, ...]:
        # It parses them as integers.
        return tuple(int(value + 0.5) for value in super().corners(box))
