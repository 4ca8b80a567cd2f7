"""Reading COCO instances files."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO

import msgspec
import numpy as np
from msgspec import Raw

from labelmill.formats.base import IMAGES_PER_UNIT, Evidence, ReadContext, Reader, spread
from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.formats.coco.document import (
    Document,
    Id,
    Image,
    NotInstancesError,
    PanopticError,
    describe,
    load_document,
)
from labelmill.formats.coco.keypoint_files import keypoint_files, with_keypoints
from labelmill.formats.coco.panoptic import add_pngs, read_panoptic
from labelmill.formats.coco.unit import CocoUnit, Listed
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matching import (
    Match,
    homes,
    image_ref,
    match_images,
    splits_by_folder,
    unmatched,
)
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.text import list_briefly, peek_text, plural, quoted
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import hashes, is_repeated
from labelmill.storage.spill import SpillList, Taken, filtered, in_blocks

_TOP_KEY = re.compile(r'"\s*(images|annotations|categories)\s*"\s*:\s*\[')
_USUAL_NAME = re.compile(r"instances|coco|annotation|^result$", re.I)
_OTHER_TASK = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_", re.I)
_SNIFFED_PER_FOLDER = 50
_NAME_IT = "Name it in the file, or rename it with --map."
_NONE_FOUND = (
    "None of this file's images is there. Name their folder with --images, or give as sources "
    "only the JSON files whose images you have."
)


def detect(listing: Listing) -> Evidence:
    def looks_right(entry: Entry) -> bool:
        text = peek_text(listing.head(entry, 1 << 16))
        # Label Studio's list of tasks has "annotations" too.
        return _TOP_KEY.search(text) is not None and not text.lstrip().startswith("[")

    everything = listing.with_suffix(".json")
    files, sure = [], False
    for entries in everything.values():
        if len(entries) > _SNIFFED_PER_FOLDER and not any(map(looks_right, spread(entries, 8))):
            entries = [entry for entry in entries if _has_usual_name(entry)][:_SNIFFED_PER_FOLDER]
        for entry in entries:
            is_coco = looks_right(entry)
            sure = sure or is_coco
            # A broken file is known by its name alone, and must not be passed over.
            if is_coco or _has_usual_name(entry):
                files.append(entry)
    return Evidence(files or [e for entries in everything.values() for e in entries][:3], sure)


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[CocoUnit]:
    source, log = listing.source, context.log
    has_instances = any(paths.name_of(e.path).lower().startswith("instances") for e in files)
    others: list[tuple[Place, str]] = []
    used: list[str] = []
    image_folders: set[str] = set()
    has_splits = False
    folder_splits = paths.splits_of_folders([paths.folder_of(entry.path) for entry in files])
    partners = keypoint_files(files) if has_instances else {}
    joined = set(partners.values())
    # A panoptic file comes round again, to be read if there are no instances.
    queue = [(entry, split, False) for entry, split in zip(files, folder_splits, strict=True)]
    has_read_instances = False
    for entry, by_folder, is_panoptic in queue:
        where = source.place(entry.path)
        if entry in joined:
            continue
        with ExitStack() as stack:
            spill, other = (stack.enter_context(_spill_file()) for _ in range(2))
            try:
                if is_panoptic and has_read_instances:
                    raise NotInstancesError("not a COCO instances file: it holds panoptic segments")
                if has_instances and _OTHER_TASK.match(paths.name_of(entry.path)):
                    raise NotInstancesError("not a COCO instances file, by its name")
                document = load_document(listing, entry, spill, log, is_panoptic)
                if partner := partners.get(entry.path):
                    where = source.place(partner.path)
                points = load_document(listing, partner, other, log) if partner else None
            except PanopticError:
                queue.append((entry, by_folder, True))
                continue
            except NotInstancesError as error:
                others.append((where, str(error)))
                continue
            except (BadInputError, PermissionError, FileNotFoundError) as error:
                log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
                continue
            used += [entry.path, *([partner.path] if partner else [])]
            has_read_instances |= not is_panoptic
            document.skeletons |= points.skeletons if points else {}
            log.skeletons += document.skeletons.items()
            spare = _hierarchy(document).union(source.spare_classes)
            unread = set() if context.settings.reads_class_masks else document.stuff
            for pair in (pair for pair in document.classes if pair[0] not in unread):
                (log.spare_classes if pair[0] in spare else log.classes).append(pair)
            log.supercategories += document.supercategories
            log.findings += [
                codes.CLASS_UNNAMED.at(where, f"category {id} has no name", _NAME_IT)
                for id in document.unnamed
            ]
            stem = paths.stem_of(entry.path)
            is_trial = len(files) == 1 and not source.prefix and paths.is_trial_name(stem)
            named = (None if is_trial else paths.split_in_name(stem)) or by_folder
            for unit in _units(listing, entry, named, document, image_folders, log):
                has_splits = has_splits or any(image.split for image in unit.images)
                unit.points = {name: each.points for name, each in document.skeletons.items()}
                for listed in unit.images if points else ():
                    assert points is not None and listed.id is not None
                    listed.keypoints = b"[%s]" % b",".join(points.annotations.pop(listed.id))
                if is_panoptic:
                    add_pngs(unit, listing, entry, document)
                yield unit
            del document, points
    kind = codes.OTHER_FILE if used else codes.SOURCE_INVALID
    hint = None if used else "Give the file that holds images, annotations and categories."
    log.findings += [kind.at(where, message, hint) for where, message in others]
    if used:
        folders = paths.describe_folders(image_folders)
        splits = "file and folder names" if has_splits else "none"
        log.detected.append(Detected(source.name, "coco", list_briefly(used), folders, splits))


def read(unit: CocoUnit, context: ReadContext) -> Iterator[Sample]:
    categories, log = dict(unit.categories), context.log
    decode = msgspec.json.Decoder(list[Raw]).decode
    how = Reading(
        context.settings.boxes, context.settings.crowds == "auto", unit.source.crowd_classes
    )
    how.points = unit.points
    if unit.stuff is not None:
        yield from read_panoptic(unit, context)
        return
    for listed in unit.images:
        place = Place(unit.where.file, listed.place)
        before = len(log.findings)
        parsed = [parse_object(a, categories, place, log, how) for a in decode(listed.annotations)]
        objects = tuple(item for item in parsed if item is not None)
        if listed.keypoints != b"[]":
            objects = with_keypoints(objects, listed.keypoints, place, log, how)
        if not objects and any(finding.effect == "rejected" for finding in log.findings[before:]):
            # Kept, it would teach the trainer that the image is all background.
            message = "the image is left out, since none of its annotations is usable"
            log.reject(codes.ANNOTATION_INVALID.at(place, message, images=1))
            continue
        id = listed.id if isinstance(listed.id, int) else None
        yield unit.source.sample(listed.image, objects, listed.split, place, source_id=id)
    if how.uncertain:
        message = f"{plural(how.uncertain, 'RLE')} with iscrowd 1 taken for single objects"
        log.findings.append(codes.CROWDS_UNKNOWN.at(unit.where, message, count=how.uncertain))
    log.note_unread(unit.where, "keys of annotations", how.unread)


def _spill_file() -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="labelmill-")


def _hierarchy(document: Document) -> set[str]:
    """CVAT lists a skeleton as a category, and each of its points as another under it."""
    names = {name for name, _ in document.classes}
    pairs = (pair for pair in document.supercategories if pair[0] != pair[1] and pair[1] in names)
    return {name for pair in pairs for name in pair}


def _units(
    listing: Listing,
    entry: Entry,
    named: paths.NamedSplit | None,
    document: Document,
    image_folders: set[str],
    log: ReadLog,
) -> Iterator[CocoUnit]:
    source, where = listing.source, listing.source.place(entry.path)
    folder = paths.folder_of(entry.path)
    split = paths.settled(named) or source.split
    images = _usable_images(document, where, log)
    matches = _find_images(
        images,
        partial(
            match_images,
            listing.images,
            folder=folder,
            split=split,
            title=paths.stem_of(entry.path),
        ),
    )
    image_folders |= (folders := homes(matches))
    splits = (None if split else splits_by_folder(matches, folders)) or [split] * len(images)
    hint = None if folders else _NONE_FOUND
    for batch in in_blocks(zip(images, matches, splits, strict=True), IMAGES_PER_UNIT):
        listed = []
        for image, match, own_split in batch:
            annotations = document.annotations.pop(image.id)
            if len(match.entries) == 1:
                found = image_ref(source.images_root, match, image.width, image.height)
                text = b"[%s]" % b",".join(annotations)
                listed.append(Listed(image.id, image.place, found, own_split, text))
            else:
                place, sought = Place(where.file, image.place), listing.images.sought
                objects = len(annotations)
                log.reject(unmatched(place, image.file_name, match, sought, objects, hint))
        yield CocoUnit(source, where, list(document.categories.items()), listed)
    for id in document.annotations.image_ids():
        message = "it has no image_id" if id is None else f"image_id {quoted(id)} is not an image"
        for item in document.annotations.pop(id):
            place = where.of_object(describe(item))
            log.reject(codes.DANGLING_REFERENCE.at(place, message, objects=1))


def _find_images(
    images: Sequence[Image], match: Callable[[Iterable[str]], Sequence[Match]]
) -> Sequence[Match]:
    """By file_name, and by the other keys where that finds no file, several, or another image's."""
    matches = match(image.file_name for image in images)
    files = hashes(m.entries[0].path if len(m.entries) == 1 else 0 for m in matches)
    unsure = np.flatnonzero((files == 0) | is_repeated(files))
    for turn in range(max((len(image.other_names) for image in Taken(images, unsure)), default=0)):
        unsure = unsure[[len(image.other_names) > turn for image in Taken(images, unsure)]]
        others = match(image.other_names[turn].partition("?")[0] for image in Taken(images, unsure))
        is_found = np.array([len(other.entries) == 1 for other in others], bool)
        is_replaced = np.isin(np.arange(len(images)), unsure[is_found]).tobytes()
        found = iter(Taken(others, np.flatnonzero(is_found)))
        pairs = zip(matches, is_replaced, strict=True)
        matches = SpillList(Match, (next(found) if flag else old for old, flag in pairs))
        unsure = unsure[~is_found]
    return matches


def _usable_images(document: Document, where: Place, log: ReadLog) -> Sequence[Image]:
    names, met = defaultdict(set), set[Id]()
    is_shared = is_repeated(hashes(image.id for image in document.images))
    for image in Taken(document.images, np.flatnonzero(is_shared)):
        names[image.id].add(image.file_name)

    def is_usable(image: Image) -> bool:
        if image.id is None or not image.file_name:
            lacking = "id" if image.id is None else "file_name"
            kind, message = codes.ANNOTATION_INVALID, f"the image has no {lacking}"
        elif image.id not in names:
            return True
        elif len(names[image.id]) > 1:
            kind = codes.IMAGE_ID_CLASH
            message = f"id {quoted(image.id)} is given to {list_briefly(sorted(names[image.id]))}"
        elif image.id in met:
            kind, message = codes.IMAGE_REPEATED, f'{image.file_name} is twice in "images"'
            log.reject(kind.at(Place(where.file, image.place), message, images=1))
            return False
        else:
            met.add(image.id)
            return True
        objects = 0 if image.id is None else len(document.annotations.pop(image.id))
        log.reject(kind.at(Place(where.file, image.place), message, images=1, objects=objects))
        return False

    return filtered(document.images, is_usable)


def _has_usual_name(entry: Entry) -> bool:
    stem = paths.stem_of(entry.path)
    return bool(_USUAL_NAME.search(stem) or paths.split_named(stem))


READER = Reader(detect, divide, CocoUnit, read)
