"""Finding anybody's detection TFRecords in a source, with their label maps and splits."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from labelmill.formats.base import Evidence, ReadContext, Reader, spread
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import parse_label_map, read_label_map
from labelmill.formats.tfrecord.record_file import RecordFile, RecordUnit
from labelmill.formats.tfrecord.records import starts_with_record
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.read_log import Detected
from labelmill.model.schema import Sample, Split
from labelmill.model.text import decode_text, list_briefly, peek_text
from labelmill.storage.exports import home_of
from labelmill.storage.folder import Entry

_USUAL_NAME = re.compile(r"\.(tf)?rec(ord)?s?(?![a-z])|-\d+-of-\d+", re.I)
_NOT_RECORDS = re.compile(
    r"^idx-|tfevents|\.data-\d+-of-|\.(idx|index|json|jsonl|txt|xml|pbtxt|csv)$", re.I
)
_NUMBER = re.compile(r"\d+")
_SHARD_ENDING = re.compile(r"(-fold-\d+-of-\d+)?(-shard)?(-\d+-of-\d+)?(\.tfrecord)?$")
_FOLD = re.compile(r"(.*)-fold-(\d+)-of-(\d+)")


def detect(listing: Listing) -> Evidence:
    def is_records(entry: Entry) -> bool:
        return starts_with_record(listing.head(entry))

    files = listing.documents.where(lambda path: not _NOT_RECORDS.search(paths.name_of(path)))
    named = files.where(lambda path: _USUAL_NAME.search(paths.name_of(path)))
    others = files.without(named)
    groups = others.positions_by(lambda path: (paths.folder_of(path), paths.suffix_of(path)))
    likely = (g for g in groups.values() if any(map(is_records, spread(others[g], 8))))
    others = listing.concat(others[group] for group in likely)
    # A file with a usual name, or numbered like a sound one, is taken even if it is broken, so
    # that it gets reported.
    series = {_NUMBER.sub("0", path) for path in others.filter(is_records).paths()}
    unnamed = others.where(lambda path: _NUMBER.sub("0", path) in series)
    is_sure = bool(unnamed) or any(map(is_records, spread(named, 8)))
    return Evidence(listing.entries[np.union1d(named.rows, unnamed.rows)], is_sure)


def divide(listing: Listing, files: Sequence[Entry], context: ReadContext) -> Iterator[RecordUnit]:
    source, photographs = listing.source, listing.images.stored(context.scratch)
    maps = _label_maps(listing, context)
    splits = _splits(files, source)
    if source.records is not None:
        if unused := [entry.path for entry in files if entry.path not in source.records]:
            message = f"no pattern of the spec matches {list_briefly(unused)}"
            context.log.findings.append(
                codes.OTHER_FILE.at(source.name, message, count=len(unused))
            )
        used = [(e, s) for e, s in zip(files, splits, strict=True) if e.path in source.records]
        files, splits = [e for e, _ in used], [source.records[e.path] or s for e, s in used]
    tagged = cache(partial(_tagged_label_map, listing))
    for entry, split in zip(files, splits, strict=True):
        parts = entry.path.split("/")
        nearest = max(maps, key=lambda path: paths.shared_start(path.split("/"), parts), default="")
        ids = tagged(_SHARD_ENDING.sub("", entry.path)) or maps.get(nearest, {})
        context.log.classes += ids.items()
        yield RecordUnit(source, entry, split, {id: name for name, id in ids.items()}, photographs)
    elsewhere = listing.images.described_folders
    names = list_briefly(entry.path for entry in files)
    images = "in the records" + ("" if elsewhere == "none" else f" or {elsewhere}")
    told_by = "file and folder names" if any(splits) else "none"
    context.log.detected.append(Detected(source.name, "tfrecord", names, images, told_by))


def read(unit: RecordUnit, context: ReadContext) -> Iterator[Sample]:
    return RecordFile(unit, context).samples()


def _tagged_label_map(listing: Listing, prefix: str) -> dict[str, int]:
    """Read the label map that dataset-convert keeps in a hidden folder beside the records."""
    home = paths.join(paths.folder_of(prefix), home_of(paths.name_of(prefix)))
    with suppress(BadInputError, PermissionError):
        if data := listing.folder.read_if_there(f"{home}/label_map.pbtxt"):
            return parse_label_map(decode_text(data, home, []))
    return {}


def _label_maps(listing: Listing, context: ReadContext) -> dict[str, dict[str, int]]:
    """The label maps by path. --label-map serves only if the source has none."""
    maps = {}
    for entry in listing.entries.where(lambda path: paths.suffix_of(path) == "pbtxt"):
        if entry.size <= MAX_CONFIG_BYTES:
            where = listing.source.place(entry.path)
            try:
                data = listing.folder.read(entry.path)
                if "item" in peek_text(data):
                    text = decode_text(data, where, context.log.findings)
                    maps[entry.path] = parse_label_map(text)
            except (BadInputError, PermissionError) as error:
                context.log.findings.append(codes.FILE_SKIPPED.at(where, describe_error(error)))
    if not maps and (given := context.settings.label_map):
        # Whoever starts the job has read it too, and reported what is wrong with it.
        maps[""] = read_label_map(given, context.scratch.storage, [])
    return maps


def _splits(files: Sequence[Entry], source: Source) -> list[Split | None]:
    folds = [_FOLD.match(entry.path) for entry in files]
    has_second = {fold[1] for fold in folds if fold and (int(fold[2]), int(fold[3])) == (1, 2)}
    splits: list[Split | None] = []
    is_trial = not source.prefix and all(paths.is_trial_name(paths.name_of(e.path)) for e in files)
    folders = list(dict.fromkeys(paths.folder_of(entry.path) for entry in files))
    folder_splits = {folder: paths.split_of_folder(folder) for folder in folders}
    if len(folders) == 1 and any(map(paths.is_trial_name, folders[0].split("/"))):
        folder_splits = {folders[0]: None}
    for entry, fold in zip(files, folds, strict=True):
        if fold and fold[1] in has_second:
            # Of TAO's two folds, the first is for validation.
            splits.append("train" if int(fold[2]) else "val")
        else:
            folder, name = paths.folder_of(entry.path), paths.name_of(entry.path)
            by_name = None if is_trial else paths.split_in_name(name)
            named = by_name or folder_splits[folder]
            splits.append(paths.settled(named) or source.split)
    return splits


READER = Reader(detect, divide, RecordUnit, read)
