"""Which record files a spec trains and validates on, and whether what it names is there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from labelmill.checks import codes
from labelmill.checks.job import CheckJob
from labelmill.checks.spec import DataSource
from labelmill.checks.spec_paths import SpecPaths
from labelmill.checks.statistics import SeenFile, Statistics
from labelmill.formats.json_text import decode_json
from labelmill.formats.tfrecord.records import starts_with_record
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.text import decode_text, list_briefly, plural
from labelmill.sources import paths
from labelmill.storage.roots import ZIP_PREFIX, split_url

_SHARD_NUMBER = re.compile(r"\d+(?=-of-\d+(\.\w+)?$)")


@dataclass
class Roles:
    train: list[SeenFile] = field(default_factory=list)
    val: list[SeenFile] = field(default_factory=list)
    source_of: dict[str, DataSource] = field(default_factory=dict)
    """By URL."""
    findings: list[Finding] = field(default_factory=list)
    is_complete: bool = True
    """Whether every file that the spec matches was read."""


def assign_roles(job: CheckJob, stats: Statistics, places: SpecPaths) -> Roles:
    """By the spec's patterns where they can be placed, and else by the files' names."""
    spec, roles = job.spec, Roles()
    files = {file.url: file for file in stats.files}
    train = _match(spec.train, job, files, places, roles)
    val = _match(spec.val, job, files, places, roles)
    if train and (fold := _held_out_fold(job)):
        val = [file for file in train if fold in file.url]
        train = [file for file in train if fold not in file.url]
        if not (train and val):
            message = (
                f"{'every' if val else 'no'} file has {fold} in its path, "
                f"so there is nothing to {'train' if val else 'validate'} on"
            )
            hint = "Name another fold, or give a validation data source instead."
            roles.findings.append(codes.SPEC_VALUE.at(spec.where("validation_fold"), message, hint))
    if train is None:
        roles.train = [file for file in stats.files if file.split in ("train", None)]
        roles.train += _fellow_shards(roles.train, job)
        roles.is_complete &= all(file.url in files for file in roles.train)
    else:
        roles.train = train
    roles.val = val if val is not None else _named(stats, "val") or _named(stats, "test")
    if train and val and (both := {f.where for f in train} & {f.where for f in val}):
        message = (
            f"{list_briefly(sorted(both))} would be trained and validated on, "
            "which flatters the model"
        )
        hint = "Narrow the patterns so that each file matches one."
        roles.findings.append(codes.SPLIT_LEAK.at(spec.where(spec.val[0].key), message, hint))
    return roles


def _held_out_fold(job: CheckJob) -> str | None:
    """What the paths of layout A's validation files contain."""
    spec, fold = job.spec, job.spec.validation_fold
    if not job.trainer or job.trainer.layout != "A":
        return None
    if fold is None and job.is_for("tao-yolo") and not (spec.val or spec.val_folders):
        fold = 0
    return None if fold is None else f"fold-{fold:03d}-of-"


def _named(stats: Statistics, split: str) -> list[SeenFile]:
    return [file for file in stats.files if file.split == split]


def _unread(url: str) -> SeenFile:
    return SeenFile(url=url, where=paths.name_of(url), split=None, records=1)


def _fellow_shards(files: list[SeenFile], job: CheckJob) -> list[SeenFile]:
    """Someone who checks one shard will still train on those beside it."""
    given = {file.url for file in files}
    sets = {_SHARD_NUMBER.sub("*", url) for url in given}
    folders = {split_url(url)[0] for url in given if not url.startswith(ZIP_PREFIX)}
    beside = {f"{f}/{name}" for f in folders for name in job.storage.folder(f).names("")}
    return [_unread(url) for url in sorted(beside - given) if _SHARD_NUMBER.sub("*", url) in sets]


def _match(
    sources: list[DataSource],
    job: CheckJob,
    files: dict[str, SeenFile],
    places: SpecPaths,
    roles: Roles,
) -> list[SeenFile] | None:
    matched: list[SeenFile] | None = None
    for source in sources:
        where = job.spec.where(source.key)
        urls, is_certain = places.matches(source.pattern, list(files))
        if urls is None:
            message = (
                f"{source.pattern} is not on this machine, and no checked file has such a name"
            )
            roles.findings.append(codes.PATH_UNVERIFIED.at(where, message))
            continue
        matched = matched or []
        if not urls:
            message = f"{source.pattern} matches no file, so the trainer has no data"
            roles.findings.append(codes.SPEC_PATTERN.at(where, message))
        unread = []
        for url in urls:
            if url in files:
                matched.append(files[url])
                roles.source_of[url] = source
            elif _is_records(url, job):
                matched.append(_unread(url))
                unread.append(paths.name_of(url))
            elif is_certain or _is_aimed_at(url, source.pattern):
                message = (
                    f"{source.pattern} matches {paths.name_of(url)}, which the "
                    "trainer will fail to read as records"
                )
                roles.findings.append(codes.SPEC_PATTERN.at(where, message))
        if unread:
            roles.is_complete = False
            message = f"{source.pattern} matches {list_briefly(unread)}, outside the checked paths"
            roles.findings.append(
                codes.PATH_UNVERIFIED.at(where, message, "Check those files too.")
            )
    return matched


def _is_aimed_at(url: str, pattern: str) -> bool:
    """A bare * says nothing of a guessed folder with another name."""
    folder, name = split_url(pattern)
    return name != "*" or paths.name_of(folder) == paths.name_of(split_url(url)[0])


def _is_records(url: str, job: CheckJob) -> bool:
    parent, name = split_url(url)
    return job.storage.kind(url) == "file" and starts_with_record(
        job.storage.folder(parent).read(name, 0, 4096)
    )


def locate(
    key: str, path: str, kind: str, job: CheckJob, places: SpecPaths, findings: list[Finding]
) -> str | None:
    url, is_certain = places.find(path, kind)
    if url is None and is_certain:
        message = f"there is no {kind} {path}, so the trainer stops"
        findings.append(
            codes.SPEC_VALUE.at(job.spec.where(key), message, "Correct the path, or --mount.")
        )
    elif url is None:
        findings.append(
            codes.PATH_UNVERIFIED.at(job.spec.where(key), f"{path} is not on this machine")
        )
    return url


class _Entry(msgspec.Struct):
    id: int | str
    name: str = ""


class _Coco(msgspec.Struct):
    images: list[_Entry]
    categories: list[_Entry]


def check_val_json(url: str, job: CheckJob, val: list[SeenFile]) -> Iterator[Finding]:
    where = paths.name_of(url)
    try:
        document = decode_json(decode_text(job.storage.read(url, MAX_JSON_BYTES), where, []), _Coco)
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
        message = (
            f"it has no category {list_briefly(map(str, absent_ids))}, "
            "so those detections score nothing"
        )
        yield codes.VAL_JSON.at(where, message)
    for text, id in sorted({pair for file in val for pair in file.named_ids}):
        if text in names.values() and names.get(id, text) != text:
            message = (
                f"id {id} is {names[id]!r} here but {text!r} in the "
                "records, so the scores are wrong"
            )
            yield codes.VAL_JSON.at(where, message)
