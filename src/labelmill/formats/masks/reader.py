"""Reading images beside their masks. The objects are the masks' instances or connected parts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest

from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.label_files import note_unlabelled
from labelmill.formats.masks.class_list import ClassList, find_class_list
from labelmill.formats.masks.meaning import Meaning, choose_meaning, needs_colours
from labelmill.formats.masks.objects import Layer, objects_of, regions_of, runs_of
from labelmill.formats.masks.pairing import (
    MaskFile,
    bare_stem,
    mask_files,
    pair_masks,
    photographs_of,
    subfolder_of,
    title_of,
)
from labelmill.formats.masks.survey import Survey, survey_mask
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing, by_folder
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.formats.sources.split_lists import SplitLists
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import ImageRef, Object, Region, Sample, Size, Split
from labelmill.model.text import clean_name, list_briefly
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image

_UNREADABLE = (BadInputError, PermissionError, FileNotFoundError)
# Decoding makes a unit slow, so it has fewer images than other formats' units.
_IMAGES_PER_UNIT, _MASKS_SAMPLED = 100, 32
# The VOC and COCO readers take these.
_OTHERS_FOLDER = re.compile(r"(^|/)(segmentation(class|object)|panoptic_)", re.I)
_CLASS_FOLDERS = "class-folders"
_LAYER = re.compile(r"([^\W\d]+(?:[ -][^\W\d]+)*?)[ _-]*(\d*)")
_NO_CLASS = re.compile(r"masks?|obj(ect)?|inst(ance)?|id|m|seg(ment)?|label|roi|gt", re.I)


class MaskedImage(Struct, array_like=True):
    image: Match
    split: Split | None
    layers: list[Layer]


class MasksUnit(Struct):
    source: Source
    meaning: Meaning
    images: list[MaskedImage]


def detect(listing: Listing) -> Evidence:
    files = mask_files(listing)
    if not files or any(map(_OTHERS_FOLDER.search, by_folder(files))):
        return Evidence(files, False)
    sampled = files[:: max(len(files) // 8, 1)]
    paired = [each for each in pair_masks(sampled, photographs_of(listing)) if each.image.entries]
    surveys = _surveys(listing, [each.entry for each in paired[:3]], False)
    return Evidence(files, any(survey.is_flat for survey in surveys))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[MasksUnit]:
    source, log, index = listing.source, context.log, photographs_of(listing)
    owned: dict[str, list[MaskFile]] = defaultdict(list)
    for mask in pair_masks(files, index):
        if len(mask.image.entries) == 1:
            owned[mask.image.entries[0].path].append(mask)
        else:
            where, name = source.place(mask.entry.path), bare_stem(paths.stem_of(mask.entry.path))
            log.reject(unmatched(where, f"{name}.*", mask.image, index.sought, 0))
    if not (paired := [mask for own in owned.values() for mask in own]):
        return
    classes = find_class_list(listing, context)
    by_subfolder = _has_class_folders(paired, classes, context)
    if not by_subfolder and _has_rival_sets(owned, source, context):
        return
    if not (
        meaning := _meaning(listing, paired, ClassList() if by_subfolder else classes, context)
    ):
        return
    is_numbered = not meaning.by_colour and 0 not in meaning.names
    log.classes += [(name, value if is_numbered else None) for value, name in meaning.names.items()]

    images, homes = index.files.where(owned.__contains__), set(map(paths.folder_of, owned))
    unlabelled = index.files.without(images).where(lambda path: paths.folder_of(path) in homes)
    note_unlabelled(source, unlabelled, log)
    taken = {*owned, *unlabelled.paths()}
    listing.named_images.append(listing.images.files.where(taken.__contains__))
    splits, told_by = _splits(listing, images, owned, context)
    places = paths.describe_folders(map(paths.folder_of, files.paths()))
    log.detected.append(
        Detected(source.name, "masks", places, paths.describe_folders(homes), told_by)
    )
    each = (
        MaskedImage(
            owned[path][0].image, split, [_layer(mask, by_subfolder) for mask in owned[path]]
        )
        for path, split in zip(images.paths(), splits, strict=True)
    )
    yield from (MasksUnit(source, meaning, batch) for batch in batches(each, _IMAGES_PER_UNIT))


def read(unit: MasksUnit, context: ReadContext) -> Iterator[Sample]:
    folder = context.scratch.storage.root(unit.source.root)

    def with_log(each: MaskedImage) -> tuple[Sample | None, ReadLog]:
        # Each image has its own log, so that threads do not change the order of the findings.
        own = replace(context, log=ReadLog())
        return _sample(each, unit, own), own.log

    for sample, log in folder.each(with_log, unit.images):
        context.log.extend(log)
        if sample:
            yield sample


def _sample(each: MaskedImage, unit: MasksUnit, context: ReadContext) -> Sample | None:
    source, meaning, settings, log = unit.source, unit.meaning, context.settings, context.log
    image = image_ref(source.images_root, each.image)
    folder = context.scratch.storage.root(source.root)
    objects, regions = list[Object](), list[Region]()
    for layer in each.layers:
        where = source.place(layer.entry.path)
        try:
            runs = runs_of(folder.read_entry(layer.entry, MAX_IMAGE_BYTES), meaning)
            image = _sized(image, (runs.width, runs.height), context)
            objects += objects_of(runs, layer, meaning, where, log)
        except _UNREADABLE as error:
            log.reject(codes.MASK_INVALID.at(where, describe_error(error), images=1))
            return None
        if settings.reads_class_masks:
            regions += regions_of(runs, layer, meaning)
    numbered = (
        structs.replace(item, mask=item.mask if settings.reads_masks else None, place=f"object {n}")
        for n, item in enumerate(objects, 1)
    )
    where = source.place(each.layers[0].entry.path)
    kept = tuple(regions) if settings.reads_class_masks else None
    return source.sample(image, numbered, each.split, where, regions=kept)


def _surveys(listing: Listing, entries: Sequence[Entry], by_colour: bool) -> list[Survey]:
    def survey(entry: Entry) -> Survey | None:
        # `read` reports a mask that cannot be decoded.
        with suppress(*_UNREADABLE):
            data = listing.folder.read_entry(entry, MAX_IMAGE_BYTES)
            return survey_mask(entry.path, data, by_colour)
        return None

    return list(filter(None, listing.folder.each(survey, entries)))


def _meaning(
    listing: Listing, paired: list[MaskFile], classes: ClassList, context: ReadContext
) -> Meaning | None:
    entries = [mask.entry for mask in paired]
    # The largest files have the most values, and any blending.
    largest = nlargest(_MASKS_SAMPLED // 2, entries, key=lambda entry: entry.size)
    sampled = list(dict.fromkeys([*largest, *spread(entries, _MASKS_SAMPLED)]))
    surveys = _surveys(listing, sampled, False)
    if needs_colours(surveys, classes):
        others = {survey.path for survey in surveys if not survey.is_coloured}
        surveys = [survey for survey in surveys if survey.is_coloured]
        surveys += _surveys(listing, [entry for entry in sampled if entry.path in others], True)
    where = listing.source.place(f"{paths.folder_of(entries[0].path) or '.'}/")
    return choose_meaning(surveys, classes, title_of(paired[0]), where, context)


def _has_class_folders(paired: list[MaskFile], classes: ClassList, context: ReadContext) -> bool:
    """Whether each class has a folder of masks. Such folders may as well be annotators'."""
    names = set(map(subfolder_of, paired))
    is_asked = _CLASS_FOLDERS in context.settings.reading
    return "" not in names and (is_asked or names <= set(classes.names))


def _has_rival_sets(owned: dict[str, list[MaskFile]], source: Source, context: ReadContext) -> bool:
    for path, own in owned.items():
        if len(sets := sorted({mask.set for mask in own})) < 2:
            continue
        folders = sorted({paths.folder_of(mask.entry.path) for mask in own})
        flags, hint = f"--annotations {folders[0]}", None
        if len(folders) == 1:
            flags, hint = "", "Move the masks that are not wanted out of the source."
        elif all(map(subfolder_of, own)):
            flags = f"--reading {_CLASS_FOLDERS}"
            hint = f"Give {flags} if each folder is a class, or choose one with --annotations."
        message = f"{path} has masks in {list_briefly(sets, 6)}"
        context.log.findings.append(codes.LABELS_DIFFER.at(source.name, message, hint, flags=flags))
        return True
    return False


def _splits(
    listing: Listing, images: Files, owned: dict[str, list[MaskFile]], context: ReadContext
) -> tuple[list[Split | None], str]:
    """Each image's split, and what tells them."""
    pairs = [
        (paths.folder_of(path), paths.folder_of(owned[path][0].entry.path))
        for path in images.paths()
    ]
    named: list[dict[str, paths.NamedSplit | None]] = []
    for folders in (sorted(set(side)) for side in zip(*pairs, strict=True)):
        named.append(dict(zip(folders, paths.splits_of_folders(folders), strict=True)))
    splits = [
        paths.settled(named[0][home] or named[1][own]) or listing.source.split
        for home, own in pairs
    ]
    if any(splits):
        return splits, "folder names"
    lists = SplitLists(listing, listing.concat([]), context.log, is_semantic=True)
    place = lists.place_for(pairs[0][1])
    if place is not None and (listed := lists.assign(place, images)):
        return listed, list_briefly(lists.names(place), 4)
    return splits, "none"


def _layer(mask: MaskFile, by_subfolder: bool) -> Layer:
    """In an image's own folder, cat.png holds its cats, and cat_1.png or 1.png one object."""
    if not mask.is_layer:
        return Layer(mask.entry, clean_name(subfolder_of(mask)) if by_subfolder else "")
    image = paths.stem_of(mask.image.entries[0].path)
    stem = re.sub(rf"^{re.escape(image)}($|[ _.-]+)", "", paths.stem_of(mask.entry.path))
    found = _LAYER.fullmatch(bare_stem(stem))
    name = found[1].strip("_") if found else ""
    is_one_object = bool(found[2] if found else stem)
    return Layer(mask.entry, "" if _NO_CLASS.fullmatch(name) else clean_name(name), is_one_object)


def _sized(image: ImageRef, size: Size, context: ReadContext) -> ImageRef:
    """Declare the mask's size. Raises BadInputError if the mask cannot be laid on the image."""
    if image.width:
        if (image.width, image.height) != size:
            raise BadInputError("it is not the size of the image's other masks")
        return image
    true_size, settings = size, context.settings
    # Inspect reports a damaged image.
    with suppress(*_UNREADABLE):
        header = inspect_image(context.scratch.storage.read_image(image))
        true_size = header.labelled_size(size, settings.exif)
    if true_size != size and settings.declared_size != "scale":
        sizes = "it is {}x{}, but {} is {}x{}".format(*size, image.path, *true_size)
        raise BadInputError(f"{sizes}; if it shows the whole image, give --declared-size scale")
    return structs.replace(image, width=size[0], height=size[1])


READER = Reader(detect, divide, MasksUnit, read)
