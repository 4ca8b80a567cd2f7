"""Reading CVAT's XML, for images and for video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lxml import etree
from msgspec import Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.cvat.shapes import Element, add_shape, is_outside
from labelmill.formats.named_images import NamedImages
from labelmill.formats.shapes import Drawn
from labelmill.formats.voc.xml import new_parser, parse_xml
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.keypoints import distinct
from labelmill.model.limits import MAX_TABLE_BYTES
from labelmill.model.schema import Place, Sample, Skeleton, Split
from labelmill.model.text import clean_name, peek_text
from labelmill.sources import paths
from labelmill.sources.listing import Listing
from labelmill.sources.matching import Match, image_ref, unmatched
from labelmill.sources.source import Source
from labelmill.storage.folder import Entry

_START = re.compile(r"<annotations[\s>].*<(version|meta|image|track)[\s>]", re.S)
_FRAME = re.compile(r"frame_\d{6,}")


class Frame(Struct, array_like=True, gc=False):
    xml: bytes
    image: Match
    split: Split | None


class CvatUnit(Struct):
    source: Source
    path: str
    frames: Sequence[Frame]
    sought: str


def detect(listing: Listing) -> Evidence:
    def is_cvat(entry: Entry) -> bool:
        return bool(_START.search(peek_text(listing.head(entry))))

    folders = listing.with_suffix(".xml").values()
    likely = (held for held in folders if len(held) < 50 or any(map(is_cvat, spread(held, 8))))
    files = [entry for entries in likely for entry in entries if is_cvat(entry)]
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[CvatUnit]:
    log, images = context.log, NamedImages(listing, files, "cvat")
    for entry in files:
        try:
            root = parse_xml(listing.folder.read_entry(entry, MAX_TABLE_BYTES), new_parser())
            elements = _with_tracks(root, listing, paths.folder_of(entry.path))
        except (BadInputError, PermissionError) as error:
            where = listing.source.place(entry.path)
            log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            continue
        log.skeletons += _skeletons(root)
        own, subsets = root.findtext("meta/*/subset") or "", defaultdict(list)
        for element in elements:
            subsets[element.get("subset", own)].append(element)
        for subset, members in subsets.items():
            found = images.find(entry, [element.get("name", "") for element in members], subset)
            frames = [
                Frame(etree.tostring(e), *pair) for e, pair in zip(members, found, strict=True)
            ]
            for batch in batches(frames):
                yield CvatUnit(listing.source, entry.path, batch, listing.images.sought)
    log.detected.append(images.detected())


def read(unit: CvatUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, unread, parser = unit.source, context.log, Counter[str](), new_parser()
    for frame in unit.frames:
        element = etree.fromstring(frame.xml, parser)
        name, drawn, faults = element.get("name", ""), Drawn(), []
        where = Place(source.place(unit.path).file, f"image {name}")
        width, height = (_side(element.get(key, "")) for key in ("width", "height"))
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
        elif len(frame.image.entries) != 1:
            log.reject(unmatched(where, name, frame.image, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            image = image_ref(source.images_root, frame.image, width, height)
            yield source.sample(image, objects, frame.split, where)
    log.note_unread(source.place(unit.path), "shapes and attributes", unread)


def _side(text: str) -> int:
    whole = text.strip().partition(".")[0]
    return int(whole) if whole.isdecimal() and len(whole) < 10 else 0


def _with_tracks(root: Element, listing: Listing, home: str) -> list[Element]:
    """An <image> for each frame, with the shapes that tracks have there."""
    images = root.findall("image")
    frames = {(e.get("subset", ""), f"frame_{_side(e.get('id', '')):06d}"): e for e in images}
    tasks = {task.findtext("id"): task for task in root.iterfind("meta//task")}

    def frame_of(subset: str, name: str, task: Element) -> Element:
        if (subset, name) not in frames:
            size = {
                side: task.findtext(f".//original_size/{side}") or ""
                for side in ("width", "height")
            }
            named = {"name": name} | ({"subset": subset} if subset else {})
            images.append(frames.setdefault((subset, name), etree.Element("image", named | size)))
        return frames[subset, name]

    is_video, subsets = not images, set()
    for track in root.findall("track"):
        subsets.add(subset := track.get("subset", ""))
        for shape in list(track):
            shape.set("track", f"track {track.get('id')}")
            for key in ("label", "group_id"):
                shape.set(key, track.get(key, "0" if key == "group_id" else ""))
            if not (frame := shape.get("frame", "").strip()).isdecimal():
                raise BadInputError(f"line {shape.sourceline}: a track's shape has no frame")
            # The shape that closes a track may lie past the last frame.
            if not is_outside(shape):
                task = tasks.get(track.get("task_id"), root)
                frame_of(subset, f"frame_{_side(frame):06d}", task).append(shape)
    # A video's file has nothing for a frame without objects.
    for entry in listing.images.photographs if is_video else ():
        name, folder = paths.stem_of(entry.path), paths.folder_of(entry.path)
        is_ours = f"{folder}/".startswith(f"{home}/") or not (home and listing.images.shares_root)
        if _FRAME.fullmatch(name) and is_ours:
            subset = paths.name_of(folder) if any(subsets) else ""
            frame_of(subset, name, etree.Element("task"))
    return images


def _skeletons(root: Element) -> list[tuple[str, Skeleton]]:
    points = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label"):
        if parent := clean_name(label.findtext("parent") or ""):
            points[parent].append(clean_name(label.findtext("name") or ""))
    return [(name, Skeleton(distinct(names))) for name, names in points.items()]


READER = Reader(detect, divide, CvatUnit, read)
