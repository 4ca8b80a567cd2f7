"""Reading a Label Studio JSON export."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw, Struct, structs

from labelmill.formats import paths
from labelmill.formats.base import Context, Evidence, Reader, batches, spread, why
from labelmill.formats.image_index import Match, homes, image_ref, unmatched
from labelmill.formats.json_text import TOO_DEEP, as_utf8, decode_json
from labelmill.formats.label_studio.tasks import (
    SHAPES,
    Annotation,
    Task,
    image_path,
    parse_region,
    regions,
    shape_of,
)
from labelmill.formats.source import Listing, Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_JSON_BYTES, MAX_SIDE
from labelmill.model.notes import Detected, Notes
from labelmill.model.schema import ImageRef, Sample, Split
from labelmill.model.text import parse_number, peek_text, some
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image

_TASK_LIST = re.compile(r'\ufeff?\s*\[\s*\{.*?"(annotations"\s*:\s*\[|data"\s*:\s*\{)', re.S)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class TaskUnit(Struct):
    source: Source
    split: Split | None
    tasks: Sequence[tuple[str, ImageRef, bytes]]
    """Each one's place, image and JSON."""


def is_task_list(head: bytes) -> bool:
    return _TASK_LIST.match(peek_text(head)) is not None


def load_tasks(data: bytes) -> Iterator[tuple[Task, Raw]]:
    """One at a time, since brush masks are large once parsed."""
    try:
        for raw in decode_json(as_utf8(data)[0], list[Raw]):
            yield msgspec.json.decode(raw, type=Task), raw
    except msgspec.DecodeError as error:
        raise BadInputError(f"not a Label Studio JSON export: {error}") from None
    except RecursionError:
        raise BadInputError(TOO_DEEP) from None


def detect(listing: Listing) -> Evidence:
    def is_export(entry: Entry) -> bool:
        return is_task_list(listing.head(entry, 1 << 16))

    folders = listing.with_suffix(".json").values()
    likely = (
        entries
        for entries in folders
        if len(entries) < 50 or any(map(is_export, spread(entries, 8)))
    )
    files = [entry for entries in likely for entry in entries if is_export(entry)]
    return Evidence(files, bool(files))


def divide(listing: Listing, files: list[Entry], context: Context) -> Iterator[TaskUnit]:
    source, notes = listing.source, context.notes
    folders: set[str] = set()
    for entry in files:
        where = source.where(entry.path)
        try:
            labelled = list(
                _labelled(listing.folder.read_entry(entry, MAX_JSON_BYTES), where, notes)
            )
        except (BadInputError, PermissionError) as error:
            notes.findings.append(codes.SOURCE_INVALID.at(where, why(error)))
            continue
        split = paths.settled(paths.split_named(paths.stem_of(entry.path))) or source.split
        matches = _match([name for _, name, _, _ in labelled], listing, entry, split)
        folders |= homes(matches)
        found = []
        for (place, name, objects, raw), match in zip(labelled, matches, strict=True):
            if len(match.entries) == 1:
                found.append((place, image_ref(source.images_root, match), bytes(raw)))
            else:
                notes.reject(unmatched(place, name, match, listing.images.sought, objects))
        yield from (TaskUnit(source, split, tasks) for tasks in batches(found))
    names = some(entry.path for entry in files)
    notes.detected.append(
        Detected(source.name, "label-studio", names, paths.describe_folders(folders), "none")
    )


def read(unit: TaskUnit, context: Context) -> Iterator[Sample]:
    notes = context.notes
    for where, image, raw in unit.tasks:
        task = msgspec.json.decode(raw, type=Task)
        annotation = task.chosen()
        assert annotation is not None
        if (count := sum(not a.was_cancelled for a in task.annotations or ())) > 1:
            why_chosen = "the ground truth" if annotation.ground_truth else "the last one edited"
            message = f"of its {count} annotations, {annotation.id} is used, as {why_chosen}"
            notes.findings.append(codes.SEVERAL_ANNOTATIONS.at(where, message))
        drawn = [region for region in regions(annotation) if shape_of(region[1]) in SHAPES]
        if others := [shape_of(r) for _, r, _ in regions(annotation) if shape_of(r) not in SHAPES]:
            message = f"results that are no box or mask are not read: {some(sorted(set(others)))}"
            notes.findings.append(codes.NOT_CARRIED.at(where, message, count=len(others)))
        try:
            width, height = _frame(annotation, image, context) if drawn else (0, 0)
        except BadInputError as error:
            notes.reject(codes.IMAGE_INVALID.at(where, str(error), images=1, objects=len(drawn)))
            continue
        objects = []
        for place, result, labels in drawn:
            try:
                objects.append(parse_region(result, labels, (width, height), place))
            except BadInputError as error:
                notes.reject(
                    codes.ANNOTATION_INVALID.at(f"{where}, {place}", str(error), objects=1)
                )
        if drawn and not objects:
            notes.reject(codes.FILE_INVALID.at(where, "none of its regions is usable", images=1))
            continue
        yield Sample(
            unit.source.key(image.path),
            structs.replace(image, width=width, height=height),
            tuple(objects),
            unit.split,
            source_id=task.id if type(task.id) is int and abs(task.id) < 1 << 62 else None,
            source=unit.source.name,
            origin=where,
        )


def _labelled(data: bytes, where: str, notes: Notes) -> Iterator[tuple[str, str, int, Raw]]:
    """The place, image path, object count and JSON of each task that has been annotated."""
    for number, (task, raw) in enumerate(load_tasks(data), 1):
        place = f"{where}, task {number if task.id is None else task.id}"
        annotation, reference = task.chosen(), task.reference()
        if annotation is None:
            # Kept, it would pass for an image with nothing in it.
            state = "was skipped" if task.annotations else "has no annotation yet"
            notes.reject(codes.TASK_UNLABELLED.at(place, f"it {state}", images=1))
            continue
        objects = sum(shape_of(result) in SHAPES for _, result, _ in regions(annotation))
        if reference is None:
            notes.reject(
                codes.FILE_INVALID.at(place, "its data names no image", images=1, objects=objects)
            )
        else:
            yield place, image_path(reference), objects, raw


def _match(names: list[str], listing: Listing, entry: Entry, split: Split | None) -> list[Match]:
    """An upload's name has a prefix that the user's own copy lacks."""
    folder = paths.folder_of(entry.path)
    matches = listing.images.match(names, folder, split)
    lost = [n for n, match in enumerate(matches) if not match.entries]
    plain = [_UPLOAD_PREFIX.sub("", paths.name_of(names[n])) for n in lost]
    for n, match in zip(lost, listing.images.match(plain, folder, split), strict=True):
        matches[n] = Match(match.entries, match.doubt + 2)
    return matches


def _frame(annotation: Annotation, image: ImageRef, context: Context) -> tuple[int, int]:
    """The size that the percentages are of."""
    exif = context.settings.exif
    for result in annotation.result or () if exif == "auto" else ():
        try:
            width, height = (
                int(parse_number(result.get(f"original_{s}"), s)) for s in ("width", "height")
            )
        except BadInputError:
            continue
        if 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE:
            return width, height
    header = inspect_image(context.scratch.storage.read_image(image))
    return header.frame_size(header.is_labelled_upright((0, 0), exif))


READER = Reader(detect, divide, TaskUnit, read)
