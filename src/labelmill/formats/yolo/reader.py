"""Finding YOLO's label files, with their images, classes and splits."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.label_files import LabelFile, pair_labels, read_labels
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matching import Match, image_ref, unmatched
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
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog, Unlabelled
from labelmill.model.schema import SPLITS, Sample, Split
from labelmill.model.text import decode_text, peek_text
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import HashSet
from labelmill.storage.spill import SpillList, Taken, filtered, spilling

_CLUTTER = re.compile(r"readme|licen[cs]e|copying|notice|requirements", re.I)
_NO_FILE = Entry("", 0, "")


class YoloUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    """One without an entry's path is an image that has no label file."""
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
        folder: filtered(entries, is_label)
        for folder, entries in listing.with_suffix(".txt").items()
        if not is_of_run(f"{folder}/")
    }
    filled = {folder: filtered(entries, lambda e: e.size) for folder, entries in folders.items()}
    sure = {folder for folder in folders if any(map(has_rows, spread(filled[folder], 8)))}
    # In a folder named for labels, files that are all empty or all wrong are labels still.
    named = {folder for folder in folders if any(map(paths.is_label_folder, folder.split("/")))}
    is_declared = bool(named and (listing.named("data.yaml") or listing.named("obj.data")))
    files = SpillList[Entry](Entry, (e for folder in sorted(sure | named) for e in folders[folder]))
    return Evidence(files, bool(files and (sure or is_declared)))


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[YoloUnit]:
    log, pairing = context.log, ReadLog(spilling(Finding), unlabelled=spilling(Unlabelled))
    found = pair_labels(listing, files, "yolo", replace(context, log=pairing))
    labels = SpillList[LabelFile](LabelFile, found)
    labels.extend(_backgrounds(listing, labels, pairing.unlabelled))
    configs, paired = _configs(listing, context), HashSet()
    by_config: dict[int, array[int]] = defaultdict(partial(array, "q"))
    nearest = cache(_nearest_of(configs))
    for position, label in enumerate(labels):
        folder = paths.folder_of(label.entry.path or label.image.entries[0].path)
        by_config[nearest(folder)].append(position)
        for image in label.image.entries:
            paired.add(image.path)
    is_governed = False
    for number, positions in sorted(by_config.items()):
        config = _with_names(configs[number], configs, listing, context)
        members: Sequence[LabelFile] = Taken(labels, positions)
        if splits := split_images(config, listing):
            is_governed = True
            members = SpillList(LabelFile, _with_splits(splits, members, config, listing, log))
            # A whole folder without labels has not been labelled yet, and is no background.
            log.unlabelled += [
                Unlabelled(listing.source.images_root, path, listing.source.place(path))
                for path in sorted(
                    {path for held in splits.values() for path in held if path not in paired}
                )
            ]
            told_by = config.path if any(splits) else "none"
            pairing.detected[0] = structs.replace(pairing.detected[0], splits=told_by)
        log.classes += [(name, index + 1) for index, name in config.names.items()]
        for index, name in config.names.items() if config.skeletons else ():
            log.skeletons.append((name, config.skeletons.get(index, config.skeletons[-1])))
        for batch in batches(members):
            yield YoloUnit(listing.source, batch, config, listing.images.sought)
    log.detected += pairing.detected
    log.findings += [] if is_governed else pairing.findings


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


def _backgrounds(
    listing: Listing, labels: Sequence[LabelFile], unlabelled: list[Unlabelled]
) -> Iterator[LabelFile]:
    """The images among labelled ones that have no label file. Each takes its folder's split."""
    splits: dict[str, set[Split | None]] = defaultdict(set)
    for label in labels:
        for image in label.image.entries:
            splits[paths.folder_of(image.path)].add(label.split)
    wanted = HashSet(image.path for image in unlabelled)
    found = (e for e in listing.images.photographs if e.path in wanted)
    shared = {f: next(iter(each)) if len(each) == 1 else "train" for f, each in splits.items()}
    return (LabelFile(_NO_FILE, shared[paths.folder_of(e.path)], Match([e])) for e in found)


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


def _with_splits(
    splits: ImagesBySplit,
    labels: Sequence[LabelFile],
    config: Config,
    listing: Listing,
    log: ReadLog,
) -> Iterator[LabelFile]:
    held = {split: HashSet(splits[split]) for split in SPLITS if split in splits}
    # Folders may still tell of splits whose paths in the file are past mending.
    is_all_train = all(label.split in ("train", None) for label in labels)
    for label in labels:
        split = label.split
        if len(label.image.entries) == 1:
            path = label.image.entries[0].path
            # An image in several has the first.
            split = next((name for name, images in held.items() if path in images), split)
            if not held and is_all_train:
                split = None
            elif held and not split:
                split, message = "train", f"it is in no split of {config.path}"
                log.findings.append(codes.SPLIT_UNLISTED.at(listing.source.place(path), message))
        yield LabelFile(label.entry, split, label.image)


READER = Reader(detect, divide, YoloUnit, read, has_label_files=True)
