"""Which writer the settings ask for."""

from labelmill.formats.writer import Writer
from labelmill.settings.options import Settings
from labelmill.trainers.layout_c import LayoutC
from labelmill.trainers.table import TRAINERS

_LAYOUTS: dict[str, type[Writer]] = {"C": LayoutC}


def writer_class(settings: Settings) -> type[Writer]:
    return _LAYOUTS[TRAINERS[settings.trainer].layout]
