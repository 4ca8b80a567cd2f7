"""Which record files a spec trains and validates on, and whether what it names is there."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from labelmill.formats.json_text import decode_json
from labelmill.formats.sources import paths
from labelmill.formats.tfrecord.records import starts_with_record
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.text import decode_text, list_briefly, plural
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import UNPLACED, RuleContext, rule
from labelmill.rules.spec import DataSource
from labelmill.samples.statistics import RecordFileStats, Statistics
from labelmill.storage.roots import ZIP_PREFIX, Storage, split_url

_SHARD_NUMBER = re.compile(r"\d+(?=-of-\d+(\.\w+)?$)")


@rule(
    lambda c: c.stats.files,
    "patterns that match the wrong files",
    *UNPLACED,
    is_conclusive=lambda c: c.spec.train,
)
def patterns(context: RuleContext) -> list[Finding]:
    """Assigns the roles: by the spec's patterns where they can be placed, else by name."""
    spec, stats, roles = context.spec, context.stats, context.roles
    findings: list[Finding] = []
    train, val = _match(spec.train, context, findings), _match(spec.val, context, findings)
    uses_folds = context.trainer.layout is RecordLayout.FRAME_PATH
    if train and uses_folds and (fold := spec.fold_marker):
        val = [file for file in train if fold in file.url]
        train = [file for file in train if fold not in file.url]
        if not (train and val):
            message = (
                f"{'every' if val else 'no'} file has {fold} in its path, "
                f"so there is nothing to {'train' if val else 'validate'} on"
            )
            hint = "Name another fold, or give a validation data source instead."
            findings.append(codes.SPEC_VALUE.at(spec.where("validation_fold"), message, hint))
    if train is None:
        named = [file for file in stats.files if file.split in ("train", None)]
        beside = _sibling_shards(named, context.job.storage)
        roles.train, roles.is_complete = named + beside, roles.is_complete and not beside
    else:
        roles.train = train
    roles.val = val if val is not None else _named(stats, "val") or _named(stats, "test")
    if train and val and (both := {f.where for f in train} & {f.where for f in val}):
        names = list_briefly(sorted(both))
        message = f"{names} would be trained and validated on, which flatters the model"
        hint = "Narrow the patterns so that each file matches one."
        findings.append(codes.SPLIT_LEAK.at(spec.where(spec.val[0].key), message, hint))
    return findings


@rule(lambda c: c.stats.files or any(source.images_under == "" for source in c.sources))
def kitti_folders(context: RuleContext) -> list[Finding]:
    findings: list[Finding] = []
    for each in context.spec.folders:
        for folder in filter(None, (each.images, each.labels)):
            locate_path(each.key, folder, "folder", context, findings)
    return findings


@rule(
    lambda c: c.stats.files and c.spec.val_json,
    "a validation JSON that disagrees",
    codes.VAL_JSON,
    codes.SPEC_VALUE,
    *UNPLACED,
)
def validation_json(context: RuleContext) -> list[Finding]:
    findings: list[Finding] = []
    path = context.spec.val_json or ""
    if url := locate_path("validation JSON", path, "file", context, findings):
        findings += _compare_json(url, context.job.storage, context.roles.val)
    return findings


def _named(stats: Statistics, split: str) -> list[RecordFileStats]:
    return [file for file in stats.files if file.split == split]


def _unread(url: str) -> RecordFileStats:
    return RecordFileStats(url=url, where=paths.name_of(url), split=None, records=1)


def _sibling_shards(files: list[RecordFileStats], storage: Storage) -> list[RecordFileStats]:
    """Someone who checks one shard will still train on those beside it."""
    given = {file.url for file in files}
    sets = {_SHARD_NUMBER.sub("*", url) for url in given}
    folders = {split_url(url)[0] for url in given if not url.startswith(ZIP_PREFIX)}
    beside = {f"{f}/{name}" for f in folders for name in storage.folder(f).names("")}
    return [_unread(url) for url in sorted(beside - given) if _SHARD_NUMBER.sub("*", url) in sets]


def _match(
    sources: Sequence[DataSource], context: RuleContext, findings: list[Finding]
) -> list[RecordFileStats] | None:
    files, roles = {file.url: file for file in context.stats.files}, context.roles
    matched: list[RecordFileStats] | None = None
    for source in sources:
        where = context.spec.where(source.key)
        urls, is_certain = context.places.matches(source.pattern, list(files))
        if urls is None:
            message = f"{source.pattern} is not on this machine, nor like a checked file's name"
            findings.append(codes.PATH_UNVERIFIED.at(where, message))
            continue
        matched = matched or []
        if not urls:
            message = f"{source.pattern} matches no file, so the trainer has no data"
            findings.append(codes.SPEC_PATTERN.at(where, message))
        unread = []
        for url in urls:
            if url in files:
                matched.append(files[url])
                roles.source_of[url] = source
            elif _is_records(url, context.job.storage):
                matched.append(_unread(url))
                unread.append(paths.name_of(url))
            elif is_certain or _is_aimed_at(url, source.pattern):
                match = f"{source.pattern} matches {paths.name_of(url)}"
                message = f"{match}, which the trainer will fail to read as records"
                findings.append(codes.SPEC_PATTERN.at(where, message))
        if unread:
            roles.is_complete = False
            message = f"{source.pattern} matches {list_briefly(unread)}, outside the checked paths"
            findings.append(codes.PATH_UNVERIFIED.at(where, message, "Check those files too."))
    return matched


def _is_aimed_at(url: str, pattern: str) -> bool:
    """A bare * is not meant for a guessed folder that has another name than the pattern's."""
    folder, name = split_url(pattern)
    return name != "*" or paths.name_of(folder) == paths.name_of(split_url(url)[0])


def _is_records(url: str, storage: Storage) -> bool:
    parent, name = split_url(url)
    is_file = storage.kind(url) == "file"
    return is_file and starts_with_record(storage.folder(parent).read(name, 0, 4096))


def locate_path(
    key: str, path: str, kind: str, context: RuleContext, findings: list[Finding]
) -> str | None:
    (url, is_certain), where = context.places.find(path, kind), context.spec.where(key)
    if url is None and is_certain:
        message = f"there is no {kind} {path}, so the trainer stops"
        findings.append(codes.SPEC_VALUE.at(where, message, "Correct the path, or --mount."))
    elif url is None:
        findings.append(codes.PATH_UNVERIFIED.at(where, f"{path} is not on this machine"))
    return url


class _Entry(msgspec.Struct):
    id: int | str
    name: str = ""


class _Coco(msgspec.Struct):
    images: list[_Entry]
    categories: list[_Entry]


def _compare_json(url: str, storage: Storage, val: list[RecordFileStats]) -> Iterator[Finding]:
    where = paths.name_of(url)
    try:
        document = decode_json(decode_text(storage.read(url, MAX_JSON_BYTES), where, []), _Coco)
    except (BadInputError, msgspec.ValidationError) as error:
        yield codes.VAL_JSON.at(where, f"evaluation cannot read it: {error}")
        return
    known = {str(image.id) for image in document.images if isinstance(image.id, int)}
    ids = {id for file in val for id in file.source_ids if id.isdecimal()}
    if absent := sorted(id for id in ids if (id.lstrip("0") or "0") not in known):
        message = (
            f"it lacks {plural(len(absent), 'image id')} of the "
            f"validation records ({list_briefly(absent)}); "
            'evaluation stops with "Results do not correspond to current coco set"'
        )
        yield codes.VAL_JSON.at(where, message)
    names = {category.id: category.name.strip() for category in document.categories}
    if absent_ids := sorted({id for file in val for id in file.class_ids} - names.keys()):
        listed = list_briefly(map(str, absent_ids))
        message = f"it has no category {listed}, so those detections score nothing"
        yield codes.VAL_JSON.at(where, message)
    for text, id in sorted({pair for file in val for pair in file.named_ids}):
        if text in names.values() and names.get(id, text) != text:
            message = f"id {id} is {names[id]!r} here but {text!r} in the records; scores are wrong"
            yield codes.VAL_JSON.at(where, message)
