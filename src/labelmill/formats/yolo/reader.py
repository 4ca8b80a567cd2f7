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
    is_of_run,
    load_config,
    split_images,
)
from labelmill.formats.yolo.rows import has_row, parse_row, split_row
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample, Split
from labelmill.model.text import decode_text, peek_text
from labelmill.storage.folder import Entry
from labelmill.storage.tables import Positions

_CLUTTER = re.compile(r"readme|licen[cs]e|copying|notice|requirements", re.I)
_NO_FILE = Entry("", 0, "")


class YoloUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    """An entry with an empty path stands for an image that has no label file."""
    config: Config
    sought: str


def detect(listing: Listing) -> Evidence:
    def has_rows(entry: Entry) -> bool:
        return has_row(peek_text(listing.head(entry)))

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
    sure = {folder for folder in folders if any(map(has_rows, spread(filled[folder], 8)))}
    # In a folder named for labels, files that are all empty or all wrong are labels still.
    named = set(filter(paths.is_in_label_folder, folders))
    is_declared = bool(named and (listing.named("data.yaml") or listing.named("obj.data")))
    files = listing.concat(folders[folder] for folder in sorted(sure | named))
    return Evidence(files, bool(files and (sure or is_declared)))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[YoloUnit]:
    log, pairing_log = context.log, ReadLog()
    pairing = find_pairing(listing, files, "yolo", replace(context, log=pairing_log))
    configs, folder_splits = _configs(listing, context), _folder_splits(pairing)
    nearest, is_governed = cache(_nearest_of(configs)), False
    labelled, unlabelled = (
        each.positions_by(lambda path: nearest(paths.folder_of(path)))
        for each in (pairing.labels, pairing.unlabelled)
    )
    for number in sorted(labelled.keys() | unlabelled.keys()):
        config = _with_names(configs[number], configs, listing, context)
        own = labelled.get(number, np.arange(0))
        # An image among labelled ones that has no label file is background.
        backgrounds = pairing.unlabelled[unlabelled.get(number, np.arange(0))]
        matches, splits = pairing.matches.take(own), [pairing.splits[n] for n in own]
        splits += [folder_splits[paths.folder_of(path)] for path in backgrounds.paths()]
        if listed := split_images(config, listing):
            is_governed, rows = True, np.r_[matches.sole_rows(), backgrounds.rows]
            splits = _listed_splits(listed, rows, splits, config, listing, log)
            # A whole folder without labels has not been labelled yet, and is no background.
            images = listing.images.files[np.unique(np.concatenate(list(listed.values())))]
            rest = images.without(pairing.matches.files).without(pairing.unlabelled)
            note_unlabelled(listing.source, rest, log)
            told_by = config.path if any(listed) else "none"
            pairing_log.detected[0] = structs.replace(pairing_log.detected[0], splits=told_by)
        log.classes += [(name, index + 1) for index, name in config.names.items()]
        for index, name in config.names.items() if config.skeletons else ():
            log.skeletons.append((name, config.skeletons.get(index, config.skeletons[-1])))
        entries = chain(pairing.labels[own], repeat(_NO_FILE))
        found = chain(matches, (Match([image]) for image in backgrounds))
        for batch in batches(map(LabelFile, entries, splits, found)):
            yield YoloUnit(listing.source, batch, config, listing.images.sought)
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
        objects, faults = [], []
        for number, fields in enumerate(map(split_row, lines), 1):
            try:
                objects += [parse_row(fields, unit.config, f"line {number}")] if fields else []
            except BadInputError as error:
                faults.append((where.of_object(f"line {number}"), str(error)))
        if faults and not objects and not label.image.entries:
            log.findings.append(codes.OTHER_FILE.at(where, "it has no YOLO row, and no image"))
        elif faults and not objects:
            log.reject_image(codes.FILE_INVALID, faults)
        elif len(label.image.entries) != 1:
            name = f"{paths.stem_of(label.entry.path)}.*"
            log.reject(unmatched(where, name, label.image, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            unnamed.update(item.name for item in objects if not unit.config.names)
            image = image_ref(source.images_root, label.image)
            yield source.sample(image, objects, label.split, where, is_relative=True)
    log.classes += [(name, int(name) + 1) for name in sorted(unnamed)]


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
