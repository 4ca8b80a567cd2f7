"""What a sample may carry besides classes and boxes, so that a loss can be named and counted."""

from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import structs

from labelmill.model.schema import Object, Sample

Attribute = (
    Literal["mask", "crowd flag", "difficult flag", "score", "pose", "VOC part"]
    | Literal["truncation", "degree of truncation", "occlusion", "degree of occlusion"]
    | Literal["KITTI 3D box", "KITTI DontCare region", "keypoint", "class mask"]
)
DEGREES: tuple[Attribute, ...] = ("truncation", "degree of truncation")
DEGREES += ("occlusion", "degree of occlusion")

# Tools write these in KITTI's 3D columns when there is no 3D box.
_PLACEHOLDERS = {0, -1, -10, -1000}


def count_lost(sample: Sample, held: Collection[Attribute]) -> dict[str, int]:
    lost: dict[str, int] = {}
    for item in sample.objects:
        for attribute in _attributes(item):
            if attribute not in held:
                lost[attribute] = lost.get(attribute, 0) + 1
    if sample.dont_care and "KITTI DontCare region" not in held:
        lost["KITTI DontCare region"] = len(sample.dont_care)
    if sample.regions is not None and "class mask" not in held:
        lost["class mask"] = 1
    return lost


def _attributes(item: Object) -> Iterator[Attribute]:
    if item.mask:
        yield "mask"
    if item.crowd:
        yield "crowd flag"
    if item.difficult:
        yield "difficult flag"
    if item.truncated > 0:
        yield "truncation" if item.truncated == 1 else "degree of truncation"
    if item.occluded > 0:
        yield "occlusion" if item.occluded == 1 else "degree of occlusion"
    if item.score is not None:
        yield "score"
    if item.pose:
        yield "pose"
    for _ in item.keypoints:
        yield "keypoint"
    for _ in item.parts:
        yield "VOC part"
    if item.kitti and not _PLACEHOLDERS.issuperset(structs.astuple(item.kitti)):
        yield "KITTI 3D box"
