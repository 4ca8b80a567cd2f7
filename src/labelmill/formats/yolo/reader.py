"""Finding YOLO's label files, with their images, classes and splits."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, repeat

import numpy as np
from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.label_files import (
    LabelFile,
    Pairing,
    find_pairing,
    note_unlabelled,
    read_labels,
)
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.formats.yolo.config import (
    CLASS_LIST,
    Config,
    ImagesBySplit,
    config_files,
    config_near,
    is_of_run,
    load_config,
    split_images,
)
from labelmill.formats.yolo.evidence import choose_row_reading
from labelmill.formats.yolo.rows import (
    FORMS,
    LAYOUTS,
    Row,
    RowReading,
    has_row,
    parse_fields,
    sort_values,
    split_row,
    to_object,
    turned,
)
from labelmill.formats.yolo.saved import GIVE_IMAGES, as_predictions, borrow_names
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import ImageRef, Object, Sample, Size, Split
from labelmill.model.text import decode_text, list_briefly, peek_text
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image
from labelmill.storage.tables import Positions

_CLUTTER = re.compile(r"readme|licen[cs]e|copying|notice|requirements", re.I)
_DIGIT = re.compile(r"\b\d")
_NO_FILE = Entry("", 0, "")


class YoloUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    """An entry with an empty path stands for an image that has no label file."""
    config: Config
    sought: str
    reading: RowReading


def detect(listing: Listing) -> Evidence:
    def has_rows(entry: Entry, in_pixels: bool = False) -> bool:
        return has_row(peek_text(listing.head(entry)), in_pixels)

    def is_label(entry: Entry) -> bool:
        name, stem = paths.name_of(entry.path), paths.stem_of(entry.path)
        is_list = CLASS_LIST.fullmatch(name) or (stem.isalpha() and paths.split_named(stem))
        return not (is_list or _CLUTTER.match(name)) or has_rows(entry)

    folders = {
        folder: entries.filter(is_label)
        for folder, entries in listing.with_suffix(".txt").items()
        if not is_of_run(f"{folder}/")
    }
    filled = {folder: entries.filter(lambda e: e.size) for folder, entries in folders.items()}
    # In a folder named for labels, files that are all empty or all wrong are labels still.
    named = set(filter(paths.is_in_label_folder, folders))
    # Rows in pixels count only where labels belong: there, or beside the images.
    homes = named.union(listing.images.folders_starting([])) if folders else named
    sure = {f for f in folders if any(has_rows(e, f in homes) for e in spread(filled[f], 8))}
    is_declared = bool(named and (listing.named("data.yaml") or listing.named("obj.data")))
    files = listing.concat(folders[folder] for folder in sorted(sure | named))
    return Evidence(files, bool(files and (sure or is_declared)))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[YoloUnit]:
    log, pairing_log = context.log, ReadLog()
    pairing = find_pairing(listing, files, "yolo", replace(context, log=pairing_log))
    configs, folder_splits = _configs(listing, context), _folder_splits(pairing)
    nearest, is_governed = cache(_nearest_of(configs)), False
    paired = pairing.labels[np.unique(pairing.matches.names)]
    reading = choose_row_reading(
        listing, paired, lambda path: configs[nearest(paths.folder_of(path))], context
    )
    if reading is None:
        log.detected += pairing_log.detected
        return
    classes = None
    if reading.is_predicted:
        try:
            pairing = as_predictions(listing, pairing, log)
            if not (context.settings.label_map or any(config.names for config in configs)):
                named, classes = borrow_names(listing, paired, reading, configs[0], context)
                configs = [structs.replace(named, splits=each.splits) for each in configs]
        except BadInputError as error:
            log.findings.append(
                codes.SOURCE_INVALID.at(listing.source.name, str(error), GIVE_IMAGES)
            )
            return
    background = _background(listing, pairing, log)
    labelled, unlabelled = (
        each.positions_by(lambda path: nearest(paths.folder_of(path)))
        for each in (pairing.labels, background)
    )
    for number in sorted(labelled.keys() | unlabelled.keys()):
        config = _with_names(configs[number], configs, listing, context)
        own = labelled.get(number, np.arange(0))
        backgrounds = background[unlabelled.get(number, np.arange(0))]
        matches, splits = pairing.matches.take(own), [pairing.splits[n] for n in own]
        splits += [folder_splits[paths.folder_of(path)] for path in backgrounds.paths()]
        if listed := split_images(config, listing):
            is_governed, rows = True, np.r_[matches.sole_rows(), backgrounds.rows]
            splits = _listed_splits(listed, rows, splits, config, listing, log)
            # A whole folder without labels has not been labelled yet, and is no background.
            images = listing.images.files[np.unique(np.concatenate(list(listed.values())))]
            rest = images.without(pairing.matches.files).without(pairing.unlabelled)
            note_unlabelled(listing.source, rest, log)
            if "train" in dict(config.splits) and not listed.keys() & {"train", None}:
                message, hint = "its train path finds no image", "Correct the path."
                where = listing.source.place(config.path)
                log.findings.append(codes.SPLIT_MISSING.at(where, message, hint))
            told_by = config.path if any(listed) else "none"
            pairing_log.detected[0] = structs.replace(pairing_log.detected[0], splits=told_by)
        if classes:
            log.classes += classes
        else:
            _declare_classes(config, listing, log)
        for index, name in config.names.items() if config.skeletons else ():
            log.skeletons.append((name, config.skeletons.get(index, config.skeletons[-1])))
        entries = chain(pairing.labels[own], repeat(_NO_FILE))
        found = chain(matches, (Match([image]) for image in backgrounds))
        for batch in batches(map(LabelFile, entries, splits, found)):
            yield YoloUnit(listing.source, batch, config, listing.images.sought, reading)
    log.detected += pairing_log.detected
    log.findings += [] if is_governed else pairing_log.findings


def read(unit: YoloUnit, context: ReadContext) -> Iterator[Sample]:
    source, log = unit.source, context.log
    files = read_labels(source, [label for label in unit.labels if label.entry.path], context)
    blank = ((label, b"") for label in unit.labels if not label.entry.path)
    unnamed: set[str] = set()
    for label, data in (*files, *blank):
        where = source.place(label.entry.path or label.image.entries[0].path)
        try:
            lines = decode_text(data, where, log.findings).splitlines()
        except BadInputError as error:
            log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
            continue
        image = image_ref(source.images_root, label.image) if label.image.entries else None
        objects, faults, is_relative = _objects(lines, image, unit, context)
        if faults and not objects and not image:
            log.findings.append(codes.OTHER_FILE.at(where, "it has no YOLO row, and no image"))
        elif faults:
            # Without the row, the image would train as if its object were background.
            kind = codes.ANNOTATION_INVALID if objects else codes.FILE_INVALID
            (place, message), count = faults[0], len(objects) + len(faults)
            action = "; its image is left out" * bool(objects)
            log.reject(
                kind.at(where.of_object(place), message, action=action, images=1, objects=count)
            )
        elif not image or len(label.image.entries) > 1:
            name = f"{paths.stem_of(label.entry.path)}.*"
            log.reject(unmatched(where, name, label.image, unit.sought, len(objects)))
        else:
            unnamed.update(item.name for item in objects if not unit.config.names)
            yield source.sample(image, objects, label.split, where, is_relative=is_relative)
    log.classes += [(name, int(name) + 1) for name in sorted(unnamed)]


def _objects(
    lines: list[str], image: ImageRef | None, unit: YoloUnit, context: ReadContext
) -> tuple[list[Object], list[tuple[str, str]], bool]:
    """A file's objects, its faulty lines, and whether the objects are in fractions."""
    config, reading = unit.config, unit.reading
    rows: list[tuple[str, int, Row]] = []
    objects, faults, size = [], [], None
    for number, fields in enumerate(map(split_row, lines), 1):
        try:
            if fields:
                index, values = parse_fields(fields)
                row = sort_values(index, values, LAYOUTS[reading.layout], config)
                rows.append((f"line {number}", index, row))
        except BadInputError as error:
            # A line without numbers above the rows is a header, and names no object.
            if rows or _DIGIT.search("".join(fields)) or not has_row("\n".join(lines[:5])):
                faults.append((f"line {number}", str(error)))
    in_pixels = FORMS[reading.form].is_pixels and any(row.is_in_pixels for *_, row in rows)
    for place, index, row in rows:
        try:
            item = to_object(index, row, reading, config, in_pixels, place)
            if row.degrees and image:
                size = size or ((1, 1) if in_pixels else _image_size(image, context))
                item = item.replace(box=turned(item.box, row.degrees, size))
            objects.append(item)
        except BadInputError as error:
            faults.append((place, str(error)))
    return objects, faults, not in_pixels


def _image_size(image: ImageRef, context: ReadContext) -> Size:
    try:
        header = inspect_image(context.scratch.storage.read_image(image))
    except (BadInputError, PermissionError, FileNotFoundError) as error:
        raise BadInputError(f"its angle needs {image.path}: {describe_error(error)}") from None
    return header.labelled_size((0, 0), context.settings.exif)


def _background(listing: Listing, pairing: Pairing, log: ReadLog) -> Files:
    """An image without a label file is background, unless a renamed label file may be its own."""
    labels, matches, images = pairing.labels, pairing.matches, pairing.unlabelled
    orphans = labels.without(labels[matches.names]).filter(lambda entry: entry.size)
    lost = {
        folder: entry.path
        for folder, positions in orphans.positions_by(paths.folder_of).items()
        for entry in spread(orphans[positions], 8)
        if images and has_row(peek_text(listing.head(entry)), in_pixels=True)
    }
    if not lost:
        return images
    pairs = zip(labels[matches.names].paths(), matches.files.paths(), strict=True)
    folders = {(paths.folder_of(label), paths.folder_of(image)) for label, image in pairs}
    orphan_of = {home: lost[folder] for folder, home in sorted(folders) if folder in lost}
    doubtful = images.where(lambda path: paths.folder_of(path) in orphan_of)
    hint = "Name each label file after its image, or delete it. An empty one marks background."
    for path in doubtful.paths():
        message = f"it has no label file, and {orphan_of[paths.folder_of(path)]} has no image"
        log.reject(codes.IMAGE_UNSEEN.at(listing.source.place(path), message, hint, images=1))
    return images.without(doubtful)


def _declare_classes(config: Config, listing: Listing, log: ReadLog) -> None:
    """A repeated name keeps its first id, so that no other class moves."""
    indexes = defaultdict(list)
    for index, name in sorted(config.names.items()):
        indexes[name].append(index)
    for name, same in indexes.items():
        log.classes.append((name, same[0] + 1))
        if len(same) > 1:
            message = f"classes {list_briefly(map(str, same))} are named {name!r}, and become one"
            log.findings.append(codes.CLASSES_MERGED.at(listing.source.place(config.path), message))


def _folder_splits(pairing: Pairing) -> dict[str, Split | None]:
    """The split of each image folder: the one that its labels share, or else train."""
    splits: dict[str, set[Split | None]] = defaultdict(set)
    for label, path in zip(pairing.matches.names, pairing.matches.files.paths(), strict=True):
        splits[paths.folder_of(path)].add(pairing.splits[label])
    return {folder: own.pop() if len(own) == 1 else "train" for folder, own in splits.items()}


def _configs(listing: Listing, context: ReadContext) -> list[Config]:
    configs: list[Config] = []
    for entry in config_files(listing):
        try:
            configs += filter(None, [load_config(listing, entry)])
        except (BadInputError, PermissionError) as error:
            where = listing.source.place(entry.path)
            context.log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
    if not configs and listing.source.images_root != listing.source.root:
        # A model's saved rows have no data.yaml, and their keypoints need its kpt_shape.
        near = config_near(listing.source.images_root, context.scratch.storage)
        return [Config(skeletons=near.skeletons, dimensions=near.dimensions)]
    return configs or [Config()]


def _nearest_of(configs: list[Config]) -> Callable[[str], int]:
    """For a folder, the number of its config. LabelImg leaves a class list in every folder."""
    by_home = defaultdict(list)
    for number, config in enumerate(configs):
        by_home[paths.folder_of(config.path)].append(number)

    def nearest(folder: str) -> int:
        def nearness(number: int) -> tuple[bool, int]:
            home = paths.folder_of(configs[number].path).split("/")
            return bool(configs[number].splits), paths.shared_start(home, parts)

        parts = folder.split("/")
        homes = {"/".join(parts[:depth]) for depth in range(len(parts) + 1)}
        above = sorted(number for home in homes for number in by_home.get(home, ()))
        return max(above or range(len(configs)), key=nearness)

    return nearest


def _with_names(
    config: Config, configs: list[Config], listing: Listing, context: ReadContext
) -> Config:
    names = config.names or next((other.names for other in configs if other.names), {})
    if not names and (given := context.settings.label_map):
        ids = read_label_map(given, context.scratch.storage, [])
        names = dict(enumerate(sorted(ids, key=ids.__getitem__)))
    if not names:
        message = "no data.yaml, obj.names or classes.txt names the classes, so they are numbers"
        context.log.findings.append(codes.CLASS_UNNAMED.at(listing.source.name, message))
    return structs.replace(config, names=names, path=config.path or "--label-map")


def _listed_splits(
    listed: ImagesBySplit,
    rows: Positions,
    splits: list[Split | None],
    config: Config,
    listing: Listing,
    log: ReadLog,
) -> list[Split | None]:
    """The config's splits for the images in `rows`. The others keep their `splits`."""
    result, is_found = np.array(splits, object), rows >= 0
    if None in listed:
        # The config divides nothing, but its paths may be stale while the folders name splits.
        if set(splits) <= {"train", None}:
            result[is_found] = None
        return list(result)
    # An image in several splits gets the first.
    for split in reversed(listed):
        result[np.isin(rows, listed[split])] = split
    is_unlisted, message = is_found & ~result.astype(bool), f"it is in no split of {config.path}"
    for path in listing.images.files[rows[is_unlisted]].paths():
        log.findings.append(codes.SPLIT_UNLISTED.at(listing.source.place(path), message))
    result[is_unlisted] = "train"
    return list(result)


READER = Reader(detect, divide, YoloUnit, read, has_label_files=True)
