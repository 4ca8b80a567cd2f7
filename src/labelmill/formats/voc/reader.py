"""Reading Pascal VOC folders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.label_files import LabelFile, pair_labels, read_labels
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.formats.sources.image_index import stored_index
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.matching import match_image, match_images
from labelmill.formats.sources.source import Source
from labelmill.formats.voc.class_masks import FOLDER, ClassTable, class_table, read_class_mask
from labelmill.formats.voc.instances import pair_with_boxes, read_instances
from labelmill.formats.voc.xml import Annotation, parse_annotation, root_tag
from labelmill.formats.xml_text import new_parser
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_IMAGE_BYTES, MAX_LABEL_BYTES
from labelmill.model.schema import Object, Place, Runs, Sample
from labelmill.model.text import peek_text, plural
from labelmill.storage.folder import Entry


class VocUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    instance_pngs: dict[str, Entry]
    """By the path of the XML file."""
    photographs: str
    """The scratch file that lists them, read only if a <filename> has to be looked up."""
    classes: ClassTable | None = None
    class_pngs: dict[str, Entry] = {}


def detect(listing: Listing) -> Evidence:
    folders = listing.with_suffix(".xml")
    sure = {
        folder
        for folder, entries in folders.items()
        if any(_is_voc(listing.head(entry)) for entry in spread(entries, 8))
    }

    def is_broken_voc(folder: str) -> bool:
        stems = map(paths.stem_of, folders[folder].paths())
        return paths.is_in_label_folder(folder) or bool(
            match_images(listing.images, stems, folder, None, stems=True).files
        )

    files = listing.concat(folders[f] for f in folders if f in sure or is_broken_voc(f))
    return Evidence(files or _class_masks(listing.candidates), bool(sure))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[VocUnit]:
    photographs = listing.images.stored(context.scratch)
    instance_masks = _pngs(listing.entries.containing("segmentationobject/"))
    class_masks = _class_masks(listing.entries)
    instance_png, class_png = (
        _finder(instance_masks, "segmentationobject"),
        _finder(class_masks, FOLDER),
    )
    has_xml, log = not paths.is_image(files[0].path), context.log
    table = None
    if class_masks and (context.settings.reads_class_masks or not has_xml):
        names = _some_names(listing, files) if has_xml else set()
        if not (table := class_table(listing, class_masks, names, context)):
            return
        log.classes += [(name, index or table.background) for index, name in table.names.items()]
    stems = PathIndex(instance_masks, paths.folded_stem)
    # Where there is an instance mask too, it says as much of the objects.
    if not table and (alone := class_masks.where(lambda p: not stems.get(paths.folded_stem(p)))):
        where = listing.source.place(paths.folder_of(alone[0].path) + "/")
        message = f"{plural(len(alone), 'class mask')} without instance masks are not read"
        hint = "Give --trainer model-garden-semantic, or --to voc, to keep them."
        log.findings.append(codes.NOT_CARRIED.at(where, message, hint, count=len(alone)))
    if table and has_xml:
        paired = np.fromiter((n for n in map(class_png, files.paths()) if n is not None), np.int64)
        files = listing.concat([files, class_masks.without(class_masks[paired])])
    is_semantic = context.settings.facts.is_semantic or not has_xml
    for labels in batches(pair_labels(listing, files, "voc", context, is_semantic)):
        unit = VocUnit(listing.source, labels, {}, photographs, table)
        for path in (label.entry.path for label in labels):
            if (position := instance_png(path)) is not None:
                unit.instance_pngs[path] = instance_masks[position]
            if table and (position := class_png(path)) is not None:
                unit.class_pngs[path] = class_masks[position]
        yield unit


def _class_masks(files: Files) -> Files:
    masks = files.containing(FOLDER).where(lambda path: f"/{FOLDER}/" in f"/{path.lower()}")
    return _pngs(masks) or masks[masks.are_images()]


def _pngs(files: Files) -> Files:
    return files.where(lambda path: paths.suffix_of(path) == "png")


def _some_names(listing: Listing, files: Files) -> set[str]:
    names: set[str] = set()
    for entry in spread(files, 20):
        with suppress(BadInputError, PermissionError):
            data = listing.folder.read_entry(entry, MAX_LABEL_BYTES)
            if annotation := parse_annotation(data, new_parser(), 0):
                names.update(o.name for o in annotation.objects if isinstance(o, Object))
    return names


def _with_class_mask(
    sample: Sample, unit: VocUnit, path: str, context: ReadContext
) -> list[Sample]:
    """The sample, or nothing if its mask is rejected."""
    if not (unit.classes and (png := unit.class_pngs.get(path))):
        return [sample]
    try:
        data = context.scratch.storage.root(unit.source.root).read_entry(png, MAX_IMAGE_BYTES)
        regions = read_class_mask(data, unit.classes)
    except (BadInputError, PermissionError, FileNotFoundError) as error:
        where, objects = unit.source.place(png.path), len(sample.objects)
        context.log.reject(
            codes.MASK_INVALID.at(where, describe_error(error), images=1, objects=objects)
        )
        return []
    unnamed = {r.name for r in regions if r.name and r.name not in unit.classes.names.values()}
    context.log.classes += [(name, int(name)) for name in unnamed]
    return [structs.replace(sample, regions=regions)]


def read(unit: VocUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, parser, unread = unit.source, context.log, new_parser(), Counter[str]()

    index = partial(stored_index, context.scratch, unit.photographs)
    is_xml = {label.entry.path: not paths.is_image(label.entry.path) for label in unit.labels}
    for label in (label for label in unit.labels if not is_xml[label.entry.path]):
        where = source.place(path := label.entry.path)
        if len(label.image.entries) != 1:
            log.reject(unmatched(where, f"{paths.stem_of(path)}.*", label.image, index().sought, 0))
            continue
        sample = source.sample(image_ref(source.images_root, label.image), (), label.split, where)
        yield from _with_class_mask(sample, unit, path, context)
    xml_files = [label for label in unit.labels if is_xml[label.entry.path]]
    for label, data in read_labels(source, xml_files, context):
        where = source.place(label.entry.path)
        try:
            annotation = parse_annotation(data, parser, context.settings.voc_origin)
        except BadInputError as error:
            log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
            continue
        if annotation is None:
            message = "not a Pascal VOC file: its root element is not <annotation>"
            message += f" but <{root_tag(data, parser)}>"
            if label.image.entries:
                log.reject(codes.FILE_INVALID.at(where, message, images=1))
            else:
                log.findings.append(codes.OTHER_FILE.at(where, message))
            continue
        objects = _objects(annotation, unit, label, context)
        unread.update(annotation.unread)
        if any(annotation.objects) and not objects:
            # Kept, it would teach the trainer that the image is all background.
            log.reject(codes.FILE_INVALID.at(where, "none of its objects is usable", images=1))
            continue
        match, folder = label.image, paths.folder_of(label.entry.path)
        if not _agrees(annotation.filename, match):
            named = match_image(index(), annotation.filename, folder, label.split)
            match = _reconcile(label, named, where, context)
        if len(match.entries) != 1 and annotation.path:
            placed = match_image(index(), annotation.path, folder, label.split)
            # As with <filename>, a namesake that was turned down belongs to another label file.
            if len(placed.entries) == 1 and (
                match.entries
                or paths.stem_of(placed.entries[0].path) != paths.stem_of(label.entry.path)
            ):
                match = Match(placed.entries, placed.match_distance + 1)
        if len(match.entries) != 1:
            stem = paths.stem_of(label.entry.path)
            name = " or ".join(filter(None, (annotation.filename, f"{stem}.*")))
            log.reject(unmatched(where, name, match, index().sought, len(objects)))
            continue
        image = image_ref(source.images_root, match, annotation.width, annotation.height)
        if not (annotation.width and annotation.height):
            log.findings.append(codes.SIZE_WRONG.at(where, "the size is zero or absent"))
        sample = source.sample(image, objects, label.split, where)
        yield from _with_class_mask(sample, unit, label.entry.path, context)
    folder = paths.folder_of(unit.labels[0].entry.path)
    log.note_unread(source.place(f"{folder or '.'}/"), "elements of objects", unread)


def _objects(
    annotation: Annotation, unit: VocUnit, label: LabelFile, context: ReadContext
) -> tuple[Object, ...]:
    where, log = unit.source.place(label.entry.path), context.log
    masks: dict[int, Runs] = {}
    if (png := unit.instance_pngs.get(label.entry.path)) and context.settings.reads_masks:
        try:
            data = context.scratch.storage.root(unit.source.root).read_entry(png, MAX_IMAGE_BYTES)
            boxes = [o.box if isinstance(o, Object) else None for o in annotation.objects]
            masks, moved = pair_with_boxes(read_instances(data, len(boxes)), boxes)
            if moved:
                message = f"{plural(moved, 'mask')} of {png.path} lie in other objects' boxes"
                log.findings.append(codes.MASK_REASSIGNED.at(where, message, count=moved))
        except (BadInputError, PermissionError, FileNotFoundError) as error:
            at = unit.source.place(png.path)
            log.findings.append(codes.MASK_INVALID.at(at, describe_error(error)))
    for place in annotation.derived:
        message = "it has a polygon in place of a box"
        log.findings.append(codes.BOX_DERIVED.at(where.of_object(place), message))
    objects = []
    for number, item in enumerate(annotation.objects, 1):
        at = where.of_object(f"object {number}")
        if item is None:
            log.reject(codes.OBJECT_IGNORED.at(at, "it has <deleted>1</deleted>", objects=1))
        elif isinstance(item, str):
            log.reject(codes.ANNOTATION_INVALID.at(at, item, objects=1))
        else:
            objects.append(structs.replace(item, mask=masks[number]) if number in masks else item)
    return tuple(objects)


def _agrees(filename: str, match: Match) -> bool:
    if not filename:
        return True
    return len(match.entries) == 1 and paths.name_of(match.entries[0].path) == filename


def _reconcile(label: LabelFile, by_filename: Match, where: Place, context: ReadContext) -> Match:
    """Choose between the image that the file is named after and the one that it names."""
    by_stem, stem = label.image, paths.folded_stem(label.entry.path)
    is_namesake = all(paths.folded_stem(e.path) == stem for e in by_filename.entries)
    if not by_stem.entries:
        # A namesake has been turned down already, as the image of some other label file.
        further = Match(by_filename.entries, by_filename.match_distance + 1)
        return by_stem if is_namesake else further
    if len(by_filename.entries) == 1:
        if by_filename.entries[0] in by_stem.entries:
            return Match(by_filename.entries, by_stem.match_distance)
        message = (
            f"its name finds {by_stem.entries[0].path}, which is used, "
            f"and <filename> finds {by_filename.entries[0].path}"
        )
        context.log.findings.append(codes.FILENAME_MISMATCH.at(where, message))
    return by_stem


def _finder(pngs: Files, folder: str) -> Callable[[str], int | None]:
    """A function that gives the position among `pngs` of an XML file's mask."""
    by_path = PathIndex(pngs, lambda path: paths.folded(paths.without_suffix(path)))

    def find(xml_path: str) -> int | None:
        parts = paths.folded(paths.without_suffix(xml_path)).split("/") if pngs else []
        for depth in range(len(parts) - 1, -1, -1):
            # The masks' folder replaces one of the XML's, such as Annotations/, or lies in its own.
            rest = parts[depth + 1 :] or parts[depth:]
            if found := by_path.get("/".join([*parts[:depth], folder, *rest])):
                return found[-1]
        return None

    return find


def _is_voc(head: bytes) -> bool:
    text = peek_text(head)
    return "<annotation" in text.replace("<annotations", "") or "<bndbox" in text


READER = Reader(detect, divide, VocUnit, read, has_label_files=True)
