"""Reading COCO instances files."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress

import msgspec
import numpy as np
from msgspec import Raw
from pyarrow import compute as pc

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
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
from labelmill.formats.named_images import NamedImages
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Matches, entry_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.text import list_briefly, peek_text, plural, quoted
from labelmill.storage.folder import Entry
from labelmill.storage.tables import Table, group_numbers, release_memory, rows_of, values_of

_TOP_KEY = re.compile(r'"\s*(images|annotations|categories)\s*"\s*:\s*\[')
_USUAL_NAME = re.compile(r"instances|coco|annotation|^result$", re.I)
_OTHER_TASK = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_", re.I)
_SNIFFED_PER_FOLDER = 50
_HEAD_BYTES = 1 << 16
_split = msgspec.json.Decoder(list[Raw]).decode
_decode_id = msgspec.json.Decoder(Id).decode
_NAME_IT = "Name it in the file, or rename it with --map."
_NONE_FOUND = (
    "None of this file's images is there. Give their folder or archive as one more source or "
    "with --images, or choose the files whose images you have with --annotations."
)


def detect(listing: Listing) -> Evidence:
    def looks_right(entry: Entry) -> bool:
        text = peek_text(listing.head(entry, _HEAD_BYTES))
        keys = set(_TOP_KEY.findall(text))
        # Label Studio's notes.json has only "categories", and its list of tasks has "annotations".
        is_class_list = keys == {"categories"} and entry.size <= _HEAD_BYTES
        return bool(keys) and not is_class_list and not text.lstrip().startswith("[")

    def is_chosen(entry: Entry) -> bool:
        # A broken file is known by its name alone, and must not be passed over.
        return looks_right(entry) or _has_usual_name(entry.path)

    def worth_reading(files: Files) -> Files:
        if len(files) <= _SNIFFED_PER_FOLDER or any(map(looks_right, spread(files, 8))):
            return files
        return files.where(_has_usual_name)[:_SNIFFED_PER_FOLDER]

    folders = listing.with_suffix(".json").values()
    files = listing.concat(map(worth_reading, folders)).filter(is_chosen)
    return Evidence(files or listing.concat(folders)[:3], any(map(looks_right, files)))


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[CocoUnit]:
    source, log = listing.source, context.log
    has_instances = any(paths.name_of(e.path).lower().startswith("instances") for e in files)
    others: list[tuple[Place, str]] = []
    used: list[str] = []
    images = NamedImages(listing, files, "coco")
    partners = keypoint_files(files) if has_instances else {}
    joined = set(partners.values())
    # A panoptic file is queued again, and is read then if no file had instances.
    queue = [(entry, False) for entry in files]
    has_read_instances = False
    for entry, is_panoptic in queue:
        where = source.place(entry.path)
        if entry in joined:
            continue
        with tempfile.TemporaryFile(prefix="labelmill-") as buffer:
            try:
                if is_panoptic and has_read_instances:
                    raise NotInstancesError("not a COCO instances file: it holds panoptic segments")
                if has_instances and _OTHER_TASK.match(paths.name_of(entry.path)):
                    raise NotInstancesError("not a COCO instances file, by its name")
                document = load_document(listing, entry, buffer, log, is_panoptic)
                if partner := partners.get(entry.path):
                    where = source.place(partner.path)
                points = load_document(listing, partner, buffer, log) if partner else None
            except PanopticError:
                queue.append((entry, True))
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
            _declare_classes(document, source, where, context)
            for unit in _units(listing, entry, document, images, log):
                if points:
                    lists = points.annotations.pop_all(listed.id for listed in unit.images)
                    for listed, keypoints in zip(unit.images, lists, strict=True):
                        listed.keypoints = keypoints
                if is_panoptic:
                    add_pngs(unit, listing, entry, document)
                yield unit
            del document, points
    kind = codes.OTHER_FILE if used else codes.SOURCE_INVALID
    hint = None if used else "Give the file that holds images, annotations and categories."
    log.findings += [kind.at(where, message, hint) for where, message in others]
    if used:
        log.detected.append(images.detected(used, "file and folder names"))
    if used and all("keypoints" in paths.name_of(path).lower() for path in used):
        log.pose_sources.append(source.name)


def read(unit: CocoUnit, context: ReadContext) -> Iterator[Sample]:
    categories, log = dict(unit.categories), context.log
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
        parsed = [parse_object(a, categories, place, log, how) for a in _split(listed.annotations)]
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


def _declare_classes(
    document: Document, source: Source, where: Place, context: ReadContext
) -> None:
    log, spare = context.log, _hierarchy(document).union(source.spare_classes)
    unread = set() if context.settings.reads_class_masks else document.stuff
    for pair in (pair for pair in document.classes if pair[0] not in unread):
        (log.spare_classes if pair[0] in spare else log.classes).append(pair)
    log.skeletons += document.skeletons.items()
    log.supercategories += document.supercategories
    for id in document.unnamed:
        log.findings.append(codes.CLASS_UNNAMED.at(where, f"category {id} has no name", _NAME_IT))


def _hierarchy(document: Document) -> set[str]:
    """CVAT lists a skeleton as a category, and each of its points as another under it."""
    names = {name for name, _ in document.classes}
    pairs = (pair for pair in document.supercategories if pair[0] != pair[1] and pair[1] in names)
    return {name for pair in pairs for name in pair}


def _units(
    listing: Listing, entry: Entry, document: Document, named: NamedImages, log: ReadLog
) -> Iterator[CocoUnit]:
    source, where = listing.source, listing.source.place(entry.path)
    release_memory()
    images = _usable_images(document, where, log)
    release_memory()
    matches = _find_images(images, partial(named.match, entry), listing.images.files)
    hint = None if matches.files else _NONE_FOUND
    points = {name: skeleton.points for name, skeleton in document.skeletons.items()}
    splits, is_found = named.splits(entry, matches), matches.sole_rows() >= 0
    missed = rows_of(Image, images.filter(~is_found)), matches.take(np.flatnonzero(~is_found))
    for batch in batches(zip(*missed, strict=True)):
        lists = document.annotations.pop_all(image.id for image, _ in batch)
        for (image, match), objects in zip(batch, map(len, map(_split, lists)), strict=True):
            place, sought = Place(where.file, f"image {image.id}"), listing.images.sought
            log.reject(unmatched(place, image.file_name, match, sought, objects, hint))
    found = matches.keep(is_found[matches.names])
    ids, *sizes = (values_of(images[name].filter(is_found)) for name in ("id", "width", "height"))
    refs = map(partial(entry_ref, source.images_root), found.files, found.distances.data, *sizes)
    for listed in batches(map(Listed, map(_decode_id, ids), refs, compress(splits, is_found.data))):
        lists = document.annotations.pop_all([each.id for each in listed])
        for each, annotations in zip(listed, lists, strict=True):
            each.annotations = annotations
        yield CocoUnit(source, where, list(document.categories.items()), listed, points)
    for id in document.annotations.image_ids():
        message = "it has no image_id" if id is None else f"image_id {quoted(id)} is not an image"
        for item in _split(document.annotations.pop(id)):
            place = where.of_object(describe(item))
            log.reject(codes.DANGLING_REFERENCE.at(place, message, objects=1))


def _find_images(images: Table, match: Callable[[Iterable[str]], Matches], files: Files) -> Matches:
    """By file_name, and by the other keys where that finds no file, several, or another image's."""
    matches = match(values_of(images["file_name"]))
    rows = matches.sole_rows()
    unsure = np.flatnonzero((rows < 0) | (np.bincount(rows + 1)[rows + 1] > 1))
    counts = pc.list_value_length(images["other_names"]).to_numpy()
    for turn in range(counts[unsure].max(initial=0)):
        unsure = unsure[counts[unsure] > turn]
        other_names = values_of(images["other_names"].take(unsure))
        others = match(names[turn].partition("?")[0] for names in other_names)
        is_found = others.sole_rows() >= 0
        matches = matches.replace(unsure[is_found], others.take(np.flatnonzero(is_found)), files)
        unsure = unsure[~is_found]
    return matches


def _usable_images(document: Document, where: Place, log: ReadLog) -> Table:
    """Reject the images that lack an id or a name, or that share an id."""
    images = document.images
    ids = group_numbers(images["id"]) + 1
    is_nameless = pc.equal(images["file_name"], "").to_numpy()
    suspects = np.flatnonzero((ids == 0) | (np.bincount(ids)[ids] > 1) | is_nameless)
    names, met, is_usable = defaultdict(set), set[Id](), np.ones(len(images), bool)
    for image in rows_of(Image, images.take(suspects)):
        names[image.id].add(image.file_name)
    for position, image in zip(suspects, rows_of(Image, images.take(suspects)), strict=True):
        if image.id is None or not image.file_name:
            lacking = "id" if image.id is None else "file_name"
            kind, message = codes.ANNOTATION_INVALID, f"the image has no {lacking}"
        elif len(names[image.id]) > 1:
            kind = codes.IMAGE_ID_CLASH
            message = f"id {quoted(image.id)} is given to {list_briefly(sorted(names[image.id]))}"
        elif image.id in met:
            kind, message = codes.IMAGE_REPEATED, f'{image.file_name} is twice in "images"'
        else:
            met.add(image.id)
            continue
        # A repeated image leaves its annotations to the first.
        has_own = image.id is not None and image.id not in met
        objects = len(_split(document.annotations.pop(image.id))) if has_own else 0
        name = f'entry {position + 1} of "images"' if image.id is None else f"image {image.id}"
        log.reject(kind.at(Place(where.file, name), message, images=1, objects=objects))
        is_usable[position] = False
    return images if is_usable.all() else images.filter(is_usable)


def _has_usual_name(path: str) -> bool:
    stem = paths.stem_of(path)
    return bool(_USUAL_NAME.search(stem) or paths.split_named(stem))


READER = Reader(detect, divide, CocoUnit, read)
