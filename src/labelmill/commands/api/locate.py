"""Finding an export or a source's record files, and a split of them, without a pipeline."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from labelmill.beam.faults import explaining_faults
from labelmill.export.manifest import load_manifest
from labelmill.export.stored.base import Export
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, list_units
from labelmill.formats.sources import paths
from labelmill.formats.sources.source import locate_sources
from labelmill.formats.tfrecord.example import decode_example
from labelmill.formats.tfrecord.features import Features
from labelmill.formats.tfrecord.record_file import RecordFile, RecordUnit
from labelmill.model.errors import BadInputError, TryAgainError, UsageError
from labelmill.model.findings import group_findings
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import DataError, Summary
from labelmill.storage import commit
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch

_FROM_WILDCARD = re.compile(r"/[^/]*[*?\[].*")
_FOLD = re.compile(r"fold-\d+(?=-of-(?!001))")


@contextmanager
def listed(path: str, settings: Settings) -> Iterator[tuple[list[UnitName], ReadContext]]:
    """List a source's units. They can be read until the block ends."""
    storage = Storage(settings.storage_options)
    with explaining_faults(), tempfile.TemporaryDirectory(prefix="labelmill-") as folder:
        context = ReadContext(settings, Scratch(storage, folder), ReadLog(), True)
        (source,) = locate_sources([path], settings.images, storage)
        if not (units := list(list_units(source, context))):
            raise DataError(Summary(status="failed", findings=group_findings(context.log.findings)))
        yield units, context


def record_files(units: Sequence[UnitName], context: ReadContext) -> list[RecordFile]:
    names = (name for format, name in units if format == "tfrecord")
    return [RecordFile(context.scratch.get(name, RecordUnit), context) for name in names]


def features_in(file: RecordFile) -> Iterator[Features]:
    for record in file.records():
        # A record that does not parse has no keys. `check` says why.
        features: Features = {}
        with suppress(BadInputError):
            features = decode_example(record.payload or b"")
        yield features


def find_export(url: str, storage: Storage) -> Export | None:
    folder = storage.folder(url)
    manifest = load_manifest(folder) if storage.kind(url) == "folder" else None
    if manifest and commit.is_unfinished(folder):
        raise TryAgainError(f"the export in {url} is unfinished; run convert again")
    return Export(storage, url, manifest) if manifest else None


def choose_split(split: str, splits: Collection[str], owner: str) -> str:
    """Other spellings, such as "valid", count too. Data without splits is all for training."""
    name = split if split in splits else paths.SPLIT_WORDS.get(split, split)
    if name == "train" and set(splits) == {UNSPLIT}:
        return UNSPLIT
    if name not in splits:
        raise UsageError(f"there is no split {split!r}; {owner} has {', '.join(splits)}")
    return name


@contextmanager
def found_records(url: str, settings: Settings) -> Iterator[tuple[list[RecordFile], bool]]:
    """List the record files of a file, a folder or a pattern, and tell if they were named."""
    folder = url if Storage(settings.storage_options).kind(url) else _before_wildcard(url, settings)
    try:
        with listed(folder, settings) as (units, context):
            files = record_files(units, context)
            if folder != url:
                files = [file for file in files if _matches(_url_of(file), url, len(folder))]
            if not files:
                raise UsageError(f"{url} matches no record file")
            yield files, folder != url or _url_of(files[0]) == url
    except DataError:
        raise UsageError(f"{url} is not a labelmill export, and holds no records") from None


def files_of_split(files: list[RecordFile], split: str, url: str, named: bool) -> list[RecordFile]:
    """A file or pattern of one split is what is asked for, unless another split is."""
    splits = sorted(set(map(split_of, files)))
    in_name = paths.split_in_name(paths.name_of(url))
    is_meant = named or paths.SPLIT_WORDS.get(split, split) == in_name
    if (named and len(splits) == 1 and split == "train") or (splits == [UNSPLIT] and is_meant):
        return files
    chosen = choose_split(split, splits, url)
    return [file for file in files if split_of(file) == chosen]


def split_of(file: RecordFile) -> str:
    """Of three or more of TAO's folds, any may be held out, so each is a split."""
    fold = _FOLD.search(file.unit.entry.path)
    return file.unit.split or (fold[0] if fold else UNSPLIT)


def _url_of(file: RecordFile) -> str:
    return f"{file.folder.url}/{file.unit.entry.path}"


def _before_wildcard(pattern: str, settings: Settings) -> str:
    """A folder that exists is taken literally, even if its name has brackets."""
    storage, start = Storage(settings.storage_options), 0
    while found := _FROM_WILDCARD.search(pattern, start):
        start = pattern.find("/", found.start() + 1)
        if start < 0 or not storage.kind(pattern[:start]):
            return pattern[: found.start()]
    return pattern


def _matches(url: str, pattern: str, skipped: int) -> bool:
    names, wanted = url[skipped:].split("/"), pattern[skipped:].split("/")
    return len(names) == len(wanted) and all(map(fnmatchcase, names, wanted))
