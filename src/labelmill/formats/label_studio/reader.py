"""Reading a Label Studio JSON export."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
from msgspec import Raw, Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, describe_scaling, sniff
from labelmill.formats.json_text import TOO_DEEP, decode_json
from labelmill.formats.label_studio.references import image_path, match_uploads
from labelmill.formats.label_studio.tasks import (
    UNIT_SIZE,
    Annotation,
    Region,
    Task,
    declared_size,
    parse_region,
)
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import ImageRef, Object, Place, Sample, Size, Split
from labelmill.model.text import decode_text, list_briefly, parse_flag, peek_text
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image

_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_TELLING_KEY = re.compile(r'"(annotations|result|data|annotation_id|original_width)"\s*:')
_NONE_FOUND = "A JSON export holds no images: give their folder to --images, or use labelmill sync."
_Labelled = tuple[Place, str, int, bytes]
"""A task's place, image path, object count and JSON."""
_Found = tuple[Place, ImageRef, Split | None, bytes]
"""A task's place, image, split and JSON."""


class TaskUnit(Struct):
    source: Source
    tasks: Sequence[_Found]


def load_tasks(text: str) -> Iterator[tuple[Task, Raw]]:
    """One at a time, since brush masks are large once parsed."""
    try:
        listed = decode_json(text, list[Raw])
    except msgspec.ValidationError:
        raise BadInputError("not a Label Studio JSON export, which is a list of tasks") from None
    for number, raw in enumerate(listed, 1):
        try:
            task = msgspec.json.decode(raw, type=Task)
        except msgspec.DecodeError as error:
            raise BadInputError(f"entry {number} is not a Label Studio task: {error}") from None
        except RecursionError:
            raise BadInputError(TOO_DEEP) from None
        if task.annotations is None and task.annotation_id is not None:
            raise BadInputError("this is Label Studio's JSON-MIN; export the project as JSON")
        yield task, raw


def detect(listing: Listing) -> Evidence:
    @cache
    def keys(entry: Entry) -> set[str]:
        text = peek_text(listing.head(entry, 1 << 16))
        return set(_TELLING_KEY.findall(text)) if _LIST_OF_OBJECTS.match(text) else set()

    def is_export(entry: Entry) -> bool:
        """CreateML has "annotations" too, and a list of tasks to import has only "data"."""
        return "annotations" in keys(entry) and len(keys(entry)) > 1

    likely = sniff(listing, ".json", keys)
    # Reading JSON-MIN says what is wrong with it.
    minimal = likely.filter(lambda entry: keys(entry) >= {"annotation_id", "original_width"})
    files = likely.filter(is_export) or minimal
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[TaskUnit]:
    source, log = listing.source, context.log
    folders: set[str] = set()
    for entry in files:
        where = source.place(entry.path)
        try:
            data = listing.folder.read_entry(entry, MAX_JSON_BYTES)
            text = decode_text(data, where, log.findings)
            labelled = list(_labelled(text, where, log))
        except (BadInputError, PermissionError) as error:
            log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            continue
        split = paths.settled(paths.split_named(paths.stem_of(entry.path))) or source.split
        sought = [name for _, name, _, _ in labelled]
        matches = match_uploads(sought, listing.images, paths.folder_of(entry.path), split)
        folders |= matches.folders
        listing.named_images.append(matches.files)
        hint = None if matches.files else _NONE_FOUND
        found, splits = [], matches.splits(split)
        for (place, name, objects, raw), match, own in zip(labelled, matches, splits, strict=True):
            if len(match.entries) == 1:
                found.append((place, image_ref(source.images_root, match), own, raw))
            else:
                log.reject(unmatched(place, name, match, listing.images.sought, objects, hint))
        yield from (TaskUnit(source, tasks) for tasks in batches(found))
    names = list_briefly(entry.path for entry in files)
    images = paths.describe_folders(folders)
    log.detected.append(Detected(source.name, "label-studio", names, images, "none"))


def read(unit: TaskUnit, context: ReadContext) -> Iterator[Sample]:
    log = context.log
    for where, image, split, raw in unit.tasks:
        task = msgspec.json.decode(raw, type=Task)
        annotation = task.chosen()
        assert annotation is not None
        _note_unused(task, annotation, where, log)
        drawn = annotation.objects()
        size = declared_size(drawn)
        if any(region.needs_true_size(size) for region in drawn):
            size = _true_size(unit.source.sample(image, (), split, where), size, context)
        objects = list(_objects(drawn, size or UNIT_SIZE, where, log))
        if drawn and not objects:
            log.reject(codes.FILE_INVALID.at(where, "none of its regions is usable", images=1))
            continue
        sample = unit.source.sample(
            image,
            objects,
            split,
            where,
            source_id=task.source_id(),
            # The declared size is often that of a preview, or a script's guess.
            scales_to_image=bool(drawn),
            is_relative=bool(drawn) and size is None,
        )
        yield sample.at_size(*size) if size else sample


def _labelled(text: str, where: Place, log: ReadLog) -> Iterator[_Labelled]:
    """The tasks that have been annotated."""
    for number, (task, raw) in enumerate(load_tasks(text), 1):
        place = Place(where.file, f"task {number if task.id is None else task.id}")
        objects = []
        try:
            if annotation := task.chosen():
                objects = annotation.objects()
                yield place, image_path(task.reference(objects)), len(objects), bytes(raw)
            else:
                # Kept, it would pass for an image with nothing in it.
                state = "was skipped" if task.annotations else "has no annotation yet"
                log.reject(codes.TASK_UNLABELLED.at(place, f"it {state}", images=1))
        except BadInputError as error:
            log.reject(codes.FILE_INVALID.at(place, str(error), images=1, objects=len(objects)))


def _note_unused(task: Task, chosen: Annotation, where: Place, log: ReadLog) -> None:
    if (count := len(task.submitted())) > 1:
        is_truth = parse_flag(chosen.ground_truth, "ground_truth")
        reason = "the ground truth" if is_truth else "the last one edited"
        message = f"of its {count} annotations, {chosen.id} is used, as {reason}"
        log.findings.append(codes.SEVERAL_ANNOTATIONS.at(where, message))
    if others := [region.shape for region in chosen.regions() if not region.is_object]:
        shapes = list_briefly(sorted(set(others)))
        message = f"results that are no box or mask are not read: {shapes}"
        log.findings.append(codes.NOT_CARRIED.at(where, message, count=len(others)))


def _true_size(sample: Sample, declared: Size | None, context: ReadContext) -> Size | None:
    try:
        header = inspect_image(context.scratch.storage.read_image(sample.image))
    except (BadInputError, PermissionError, FileNotFoundError):
        # Inspect reports the image.
        return declared
    size = header.labelled_size(declared or (0, 0), context.settings.exif)
    if declared and declared != size:
        context.log.findings.append(describe_scaling(sample.at_size(*declared), size))
    return size


def _objects(drawn: list[Region], size: Size, where: Place, log: ReadLog) -> Iterator[Object]:
    for region in drawn:
        place = where.of_object(region.place)
        try:
            item = parse_region(region, size)
        except BadInputError as error:
            log.reject(codes.ANNOTATION_INVALID.at(place, str(error), objects=1))
            continue
        if region.labels[1:]:
            message = f"of its labels ({list_briefly(region.labels)}), only the first is read"
            log.findings.append(codes.NOT_CARRIED.at(place, message))
        yield item.replace(score=region.score)


READER = Reader(detect, divide, TaskUnit, read)
