"""Reading CVAT's XML, for images and for video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lxml import etree
from msgspec import Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, sniff
from labelmill.formats.cvat.frames import Frame, load_frames, whole_number
from labelmill.formats.cvat.shapes import Element, add_shape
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


class CvatUnit(Struct):
    source: Source
    path: str
    frames: Sequence[tuple[Frame, Match, Split | None]]
    sought: str


def detect(listing: Listing) -> Evidence:
    def is_cvat(entry: Entry) -> bool:
        return bool(_START.search(peek_text(listing.head(entry))))

    files = sniff(listing, ".xml", is_cvat).filter(is_cvat)
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[CvatUnit]:
    log, images = context.log, NamedImages(listing, files, "cvat")
    for entry in files:
        try:
            data = listing.folder.read_entry(entry, MAX_TABLE_BYTES)
            root, subsets = load_frames(data, listing, paths.folder_of(entry.path))
        except (BadInputError, PermissionError) as error:
            where = listing.source.place(entry.path)
            log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            continue
        log.skeletons += _skeletons(root)
        for subset, frames in subsets.items():
            found = images.find(entry, (frame.name for frame in frames), subset)
            paired = ((frame, *pair) for frame, pair in zip(frames, found, strict=True))
            for batch in batches(paired):
                yield CvatUnit(listing.source, entry.path, batch, listing.images.sought)
    log.detected.append(images.detected(files.paths()))


def read(unit: CvatUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, unread, parser = unit.source, context.log, Counter[str](), new_parser()
    for frame, match, split in unit.frames:
        element = etree.fromstring(frame.xml, parser)
        element.extend(etree.fromstring(shape, parser) for shape in frame.tracked)
        name, drawn, faults = element.get("name", ""), Drawn(), []
        where = Place(source.place(unit.path).file, f"image {name}")
        width, height = (whole_number(element.get(key, "")) for key in ("width", "height"))
        for number, shape in enumerate(element, 1):
            place = shape.get("track") or f"shape {number}"
            try:
                add_shape(drawn, shape, (width, height), place)
            except BadInputError as error:
                faults.append((where.of_object(place), str(error)))
        try:
            objects = drawn.merged((width, height))
        except BadInputError as error:
            objects, faults = [], [(where, str(error))]
        unread += drawn.unread
        if faults and not objects:
            log.reject_image(codes.ANNOTATION_INVALID, faults)
        elif len(match.entries) != 1:
            log.reject(unmatched(where, name, match, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            image = image_ref(source.images_root, match, width, height)
            yield source.sample(image, objects, split, where)
    log.note_unread(source.place(unit.path), "shapes and attributes", unread)


def _skeletons(root: Element) -> list[tuple[str, Skeleton]]:
    points = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label"):
        if parent := clean_name(label.findtext("parent") or ""):
            points[parent].append(clean_name(label.findtext("name") or ""))
    return [(name, Skeleton(distinct(names))) for name, names in points.items()]


READER = Reader(detect, divide, CvatUnit, read)
