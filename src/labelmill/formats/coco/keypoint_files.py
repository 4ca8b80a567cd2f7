"""Joining a person_keypoints file to the instances file whose people it repeats."""

from collections.abc import Sequence

import msgspec

from labelmill.formats.coco.annotation import Reading, parse_keypoints
from labelmill.formats.coco.document import as_id
from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Object, Place
from labelmill.storage.folder import Entry

_PEOPLE = "person_keypoints_"


def keypoint_files(files: Sequence[Entry]) -> dict[str, Entry]:
    """By the path of the instances file whose people each repeats."""
    named = {
        paths.join(paths.folder_of(e.path), "instances_" + name.removeprefix(_PEOPLE)): e
        for e in files
        if (name := paths.name_of(e.path)).startswith(_PEOPLE)
    }
    return {entry.path: named[entry.path] for entry in files if entry.path in named}


def with_keypoints(
    objects: tuple[Object, ...], text: bytes, place: Place, log: ReadLog, how: Reading
) -> tuple[Object, ...]:
    listed = (each for each in msgspec.json.decode(text) if isinstance(each, dict))
    by_id = {as_id(each.get("id")): each.get("keypoints") for each in listed}

    def join(item: Object) -> Object:
        values, where = by_id.pop(item.id, None), place.of_object(item.place)
        points = parse_keypoints(values, item.name, where, log, how)
        return msgspec.structs.replace(item, keypoints=points) if points else item

    joined = tuple(map(join, objects))
    for id in (id for id, values in by_id.items() if isinstance(values, list) and any(values)):
        message = f"the keypoints of annotation {id} belong to none of the image's instances"
        log.findings.append(codes.KEYPOINTS_INVALID.at(place, message))
    return joined
