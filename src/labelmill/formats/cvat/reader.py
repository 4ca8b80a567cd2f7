"""Reading CVAT's XML, for images and for video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from lxml import etree
from msgspec import Struct

from labelmill.formats.background import has_background_class, note_backgrounds
from labelmill.formats.base import Evidence, ReadContext, Reader, batches, sniff
from labelmill.formats.cvat.frames import Frame, frame_files, frames_of, load_subsets
from labelmill.formats.cvat.shapes import Element, add_shape
from labelmill.formats.cvat.tasks import whole_number
from labelmill.formats.named_images import NamedImages
from labelmill.formats.shapes import Drawn
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.formats.xml_text import new_parser
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.keypoints import distinct
from labelmill.model.limits import MAX_TABLE_BYTES
from labelmill.model.schema import Place, Sample, Skeleton, Split
from labelmill.model.text import clean_name, peek_text
from labelmill.storage.folder import Entry

_START = re.compile(r"<annotations[\s>].*<(version|meta|image|track)[\s>]", re.S)
_OUTLINE = re.compile(rb"<(polygon|mask|ellipse)\s")
_LABEL_IT = "To train on it, label it in CVAT and export the task again."


class CvatUnit(Struct):
    source: Source
    path: str
    frames: Sequence[tuple[Frame, Match, Split | None]]
    sought: str
    skeletons: dict[str, Skeleton]
    has_background_class: bool


def detect(listing: Listing) -> Evidence:
    def is_cvat(entry: Entry) -> bool:
        return bool(_START.search(peek_text(listing.head(entry))))

    files = sniff(listing, ".xml", is_cvat).filter(is_cvat)
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[CvatUnit]:
    log, images = context.log, NamedImages(listing, files, "cvat")
    for entry in files:
        where = listing.source.place(entry.path)
        try:
            data = listing.folder.read_entry(entry, MAX_TABLE_BYTES)
            root, subsets = load_subsets(data)
        except (BadInputError, PermissionError) as error:
            log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            continue
        skeletons = dict(_skeletons(root))
        log.skeletons += skeletons.items()
        is_class = has_background_class(bool(_OUTLINE.search(data)), where, context)
        for name, subset in subsets.items():
            home, match = paths.folder_of(entry.path), partial(images.match, entry, subset=name)
            candidates = partial(
                frame_files, listing, home, name if subsets.keys() - {name} else None, match
            )
            frames = frames_of(subset, candidates, where, context)
            found = images.find(entry, (frame.name for frame in frames), name)
            paired = ((frame, *pair) for frame, pair in zip(frames, found, strict=True))
            for batch in batches(paired):
                sought = listing.images.sought
                yield CvatUnit(listing.source, entry.path, batch, sought, skeletons, is_class)
    log.detected.append(images.detected(files.paths()))


def read(unit: CvatUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, unread, parser = unit.source, context.log, Counter[str](), new_parser()
    backgrounds, posed = 0, set()
    for frame, match, split in unit.frames:
        where = Place(source.place(unit.path).file, f"image {frame.name}")
        if frame.unseen:
            log.reject(codes.IMAGE_UNSEEN.at(where, frame.unseen, _LABEL_IT, images=1))
            continue
        element = etree.fromstring(frame.xml, parser)
        element.extend(etree.fromstring(shape, parser) for shape in frame.tracked)
        drawn, faults = Drawn(unit.has_background_class), []
        size = whole_number(element.get("width")), whole_number(element.get("height"))
        for number, shape in enumerate(element, 1):
            place = shape.get("track") or f"shape {number}"
            try:
                add_shape(drawn, shape, size, place)
            except BadInputError as error:
                faults.append((where.of_object(place), str(error)))
        try:
            objects = drawn.merged(size)
            regions = drawn.regions(objects, size) if context.settings.facts.is_semantic else None
        except BadInputError as error:
            objects, regions, faults = [], None, [(where, str(error))]
        unread += drawn.unread
        backgrounds += len(drawn.backgrounds)
        posed |= drawn.posed
        if faults and not objects:
            log.reject_image(codes.ANNOTATION_INVALID, faults)
        elif len(match.entries) != 1:
            log.reject(unmatched(where, frame.name, match, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            image = image_ref(source.images_root, match, *size)
            yield source.sample(image, objects, split, where, regions=regions)
    log.skeletons += [
        (name, unit.skeletons[of]) for name, of in sorted(posed) if of in unit.skeletons
    ]
    log.note_unread(source.place(unit.path), "shapes and attributes", unread)
    note_backgrounds(backgrounds, source.place(unit.path), context)


def _skeletons(root: Element) -> list[tuple[str, Skeleton]]:
    points = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label"):
        if parent := clean_name(label.findtext("parent") or ""):
            points[parent].append(clean_name(label.findtext("name") or ""))
    return [(name, Skeleton(distinct(names))) for name, names in points.items()]


READER = Reader(detect, divide, CvatUnit, read)
