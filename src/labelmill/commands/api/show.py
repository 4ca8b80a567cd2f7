"""labelmill show: a look inside records or a source, without a pipeline and without reading all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from labelmill.commands.api.locate import features_in, listed, record_files
from labelmill.formats.base import spread
from labelmill.formats.reading import read_unit
from labelmill.formats.tfrecord.features import DetectionRecord
from labelmill.formats.tfrecord.record_file import RecordFile
from labelmill.formats.tfrecord.records import HEAD_SIZE, TornFileError, is_compressed, record_spans
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.options import Settings
from labelmill.model.read_log import Detected
from labelmill.model.schema import NOWHERE, UNSPLIT
from labelmill.model.text import plural
from labelmill.storage.roots import ZIP_PREFIX

RECORDS_READ, _IMAGES_READ, _HEADERS_READ, _FILES_OPENED = 500, 2000, 50_000, 20
_TYPES = {bytes: "bytes", float: "float", int: "int64"}


class FileView(Struct):
    path: str
    split: str | None
    size: int
    records: int
    is_estimate: bool


class KeyView(Struct):
    type: str
    least: int
    most: int
    """`least` and `most` are the shortest and longest length of its list."""
    records: int = 0


class Overview(Struct):
    sources: list[Detected]
    looked_at: int = 0
    """The keys, classes and splits come from this many records or images."""
    is_whole: bool = False
    files: list[FileView] = []
    keys: dict[str, KeyView] = {}
    classes: dict[str, int] = {}
    splits: dict[str, int] = {}
    faults: list[str] = []


def overview(path: str, settings: Settings) -> Overview:
    with listed(path, settings) as (units, context):
        view, classes = Overview(context.log.detected), Counter[str]()
        if files := record_files(units, context):
            _look_at_records(files, view, classes)
        else:
            every = (sample for unit in units for sample in read_unit(unit, context))
            samples = list(islice(every, _IMAGES_READ))
            classes.update(item.name for sample in samples for item in sample.objects)
            view.splits = dict(Counter(sample.split or UNSPLIT for sample in samples))
            view.looked_at, view.is_whole = len(samples), next(every, None) is None
        view.classes = dict(classes.most_common())
        errors = (finding for finding in context.log.findings if finding.severity == "error")
        view.faults = list(dict.fromkeys(f"{f.where}: {f.message}" for f in errors))[:5]
        return view


def one_record(path: str, number: int, settings: Settings) -> dict[str, Any]:
    """`number` counts from 1, through the files in name order or through a source's images."""
    with listed(path, settings) as (units, context):
        files, seen = record_files(units, context), 0
        records = (each for file in files for each in features_in(file))
        samples = (sample for unit in units for sample in read_unit(unit, context))
        items: Iterator[Any] = records if files else samples
        for seen, item in enumerate(items, 1):
            if seen == number and files:
                return {key: list(map(_shown, item[key])) for key in sorted(item)}
            if seen == number:
                return dict(_plain(item))
    raise UsageError(f"--record: there are only {plural(seen, 'record' if files else 'image')}")


def _look_at_records(files: list[RecordFile], view: Overview, classes: Counter[str]) -> None:
    opened, stored = files if len(files) <= _FILES_OPENED else spread(files, _FILES_OPENED), 0
    for file in opened:
        for features in islice(features_in(file), RECORDS_READ // len(opened)):
            view.looked_at += 1
            stored += sum(
                len(v) for values in features.values() for v in values if isinstance(v, bytes)
            )
            for name, values in features.items():
                key = view.keys.setdefault(name, KeyView("empty", len(values), 0))
                key.type = _TYPES[type(values[0])] if len(values) else key.type
                key.least, key.most = min(key.least, len(values)), max(key.most, len(values))
                key.records += 1
            with suppress(BadInputError):
                record, names = DetectionRecord(features, NOWHERE, []), file.unit.names
                classes.update(record.texts or [names.get(id, str(id)) for id in record.ids])
    view.keys = dict(sorted(view.keys.items()))
    usual = max(stored / max(view.looked_at, 1), 1)
    view.files = [_count(file, _HEADERS_READ // len(files), usual) for file in files]
    view.is_whole = view.looked_at == sum(file.records for file in view.files)


def _count(file: RecordFile, most: int, usual_size: float) -> FileView:
    """Count up to `most` record headers if the file is seekable, and estimate the rest by size."""
    entry, count, offset = file.unit.entry, 0, 0
    if file.is_read_to_end and file.is_compressed:
        count, offset = sum(1 for _ in file.records()), entry.size
    elif not (file.folder.remote or file.folder.url.startswith(ZIP_PREFIX)):
        is_packed = is_compressed(file.folder.read(entry.path, 0, HEAD_SIZE))
        try:
            for _, end in islice(record_spans(file.folder, entry), 0 if is_packed else most):
                count, offset = count + 1, end
        except TornFileError:
            offset = entry.size
    rest = max(entry.size - offset, 0) / (offset / count if count else usual_size)
    return FileView(entry.path, file.unit.split, entry.size, count + round(rest), rest > 0)


def _shown(value: object) -> object:
    if isinstance(value, bytes):
        text = value[:4097].decode(errors="replace")
        is_text = text.isprintable() and len(value) <= 4096 and "\ufffd" not in text
        return text if is_text else f"<{len(value):,} bytes>"
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _plain(value: Any) -> Any:
    """Turn structs into dicts, without the fields that are empty or hold a URL."""
    if isinstance(value, Struct):
        fields = msgspec.structs.asdict(value).items()
        return {
            k: _plain(v) for k, v in fields if k not in ("root", "span") and (v or type(v) is float)
        }
    return list(map(_plain, value)) if isinstance(value, tuple) else _shown(value)
