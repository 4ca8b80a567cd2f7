"""Which writer the settings ask for."""

from labelmill.export.job import Job
from labelmill.formats.coco.writer import CocoWriter
from labelmill.formats.kitti.writer import KittiWriter
from labelmill.formats.voc.writer import VocWriter
from labelmill.formats.writer import Choices, Writer
from labelmill.settings.options import Settings
from labelmill.trainers.dl4j import Dl4jFolder
from labelmill.trainers.frame_records import LayoutA, LayoutB
from labelmill.trainers.image_records import LayoutC
from labelmill.trainers.table import TRAINERS
from labelmill.trainers.tao_names import InFolds, LayoutAInFolds, LayoutBInFolds, LayoutCTagged

_LAYOUTS: dict[str, type[Writer]] = {"A": LayoutA, "B": LayoutB, "C": LayoutC, "VOC": Dl4jFolder}
_FOLDERS: dict[str, type[Writer]] = {"coco": CocoWriter, "voc": VocWriter, "kitti": KittiWriter}
_IN_FOLDS: dict[str, type[InFolds]] = {"A": LayoutAInFolds, "B": LayoutBInFolds, "C": LayoutCTagged}


def make_writer(job: Job, choices: Choices) -> Writer:
    if job.folds:
        return _IN_FOLDS[TRAINERS[job.settings.trainer].layout](job.settings, choices, job.folds)
    return writer_class(job.settings)(job.settings, choices)


def writer_class(settings: Settings) -> type[Writer]:
    layout = TRAINERS[settings.trainer].layout
    return (
        _LAYOUTS[layout] if settings.to == "tfrecord" or layout == "VOC" else _FOLDERS[settings.to]
    )
