"""Reading COCO results as labels. The dataset that they belong to supplies images and classes."""

import tempfile
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Raw, Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches
from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.formats.coco.by_image import AnnotationsByImage
from labelmill.formats.coco.document import Id
from labelmill.formats.predicted_data import Dataset, Surroundings
from labelmill.formats.prediction_ids import Meaning
from labelmill.formats.predictions import (
    ImageName,
    Predictions,
    load_results,
    read_results,
    results_files,
)
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.formats.yolo.rows import LEAST_SEEN
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.text import list_briefly, plural

_split = msgspec.json.Decoder(list[Raw]).decode
_FIX = "Give --images the dataset or export that the model was run on."
_FIX_FILE = "Check the file, and give --images the dataset or export that the model was run on."


class ResultsUnit(Struct):
    source: Source
    images: list[tuple[Sample, bytes]]
    """Each image, without objects, and its entries as a JSON list."""
    names: dict[int, str]
    points: dict[str, tuple[str, ...]]
    """The names of each class's keypoints."""


class _Class(Struct, gc=False):
    category_id: int


_decode_class = msgspec.json.Decoder(_Class, strict=False).decode


def detect(listing: Listing) -> Evidence:
    files = results_files(listing)
    return Evidence(files, sure=bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[ResultsUnit]:
    source, log, around = listing.source, context.log, Surroundings(listing, context)
    for path in files.paths():
        where = source.place(path)
        try:
            predictions = load_results(listing.folder, path, paths.name_of(path))
            dataset, meaning = around.match(predictions)
        except BadInputError as error:
            message = str(error).removeprefix(f"{paths.name_of(path)}: ")
            log.findings.append(codes.SOURCE_INVALID.at(where, message, _FIX_FILE))
            continue
        yield from _units(listing, path, predictions, dataset, meaning, log)


def _units(
    listing: Listing,
    path: str,
    predictions: Predictions,
    dataset: Dataset,
    meaning: Meaning,
    log: ReadLog,
) -> Iterator[ResultsUnit]:
    source, where = listing.source, listing.source.place(path)
    numbers = {image: number for number, image in enumerate(predictions.images)}
    found = np.unique(meaning.rows[meaning.rows >= 0]).tolist()
    # One split alone is what the model was run on, and says nothing of how to train on the result.
    has_splits = len({dataset.samples[row].split for row in found}) > 1
    _describe(source, path, dataset, meaning, has_splits, log)
    points = {name: skeleton.points for name, skeleton in dataset.log.skeletons}
    with tempfile.TemporaryFile(prefix="labelmill-") as buffer:
        entries = AnnotationsByImage(buffer)
        # An image that is not found goes by a negative number.
        rows = np.where(meaning.rows < 0, -1 - np.arange(len(numbers)), meaning.rows).tolist()
        for results, _, texts in read_results(listing.folder, path, predictions.name):
            names = (ImageName(str(r.image_id), r.file_name or "") for r in results)
            entries.add((rows[numbers[name]] for name in names), texts)
        names_by_row = dict(zip(rows, predictions.images, strict=True))

        def place_of(row: int) -> Place:
            return Place(where.file, f"image {names_by_row[row].id}")

        for batch in batches(found):
            images = [
                (_blank(dataset.samples[row], source, place_of(row), has_splits), own)
                for row, own in zip(batch, entries.pop_all(batch), strict=True)
            ]
            yield ResultsUnit(source, images, dict(meaning.names), points)
        for row in (row for row in rows if row < 0):
            message, count = "the data has no such image, or several", len(_split(entries.pop(row)))
            log.reject(
                codes.IMAGE_MISSING.at(place_of(row), message, _FIX, images=1, objects=count)
            )


def _blank(sample: Sample, source: Source, place: Place, has_splits: bool) -> Sample:
    """Keep what tells the image, and nothing of its labels."""
    image = sample.at_size(0, 0).image if sample.scales_to_image else sample.image
    return Sample(
        key=sample.key,
        image=image,
        split=sample.split if has_splits else None,
        group=source.group,
        source_id=sample.source_id,
        source=source.name,
        place=place,
    )


def _describe(
    source: Source, path: str, dataset: Dataset, meaning: Meaning, has_splits: bool, log: ReadLog
) -> None:
    where, used = source.place(path), set(meaning.names.values())
    log.findings += (codes.READING_CHOSEN.at(where, note, _FIX) for note in meaning.notes)
    log.classes += dataset.classes
    log.skeletons += (pair for pair in dataset.log.skeletons if pair[0] in used)
    log.supercategories += dataset.log.supercategories
    if all(map(str.isdecimal, used)):
        message, hint = "nothing names the classes, so they are numbers", "Give --label-map."
        log.findings.append(codes.CLASS_UNNAMED.at(where, message, hint))
    found = set(meaning.rows.tolist())
    folders = {paths.folder_of(dataset.samples[row].key) for row in found if row >= 0}
    others = (sample.key for row, sample in enumerate(dataset.samples) if row not in found)
    if missed := [key for key in others if paths.folder_of(key) in folders]:
        message = f"it has no prediction for {plural(len(missed), 'image')}: {list_briefly(missed)}"
        log.findings.append(codes.IMAGE_UNPREDICTED.at(where, message, count=len(missed)))
    images, splits = paths.describe_folders(folders), "its dataset" if has_splits else "none"
    log.detected.append(Detected(source.name, "coco-results", path, images, splits))


def read(unit: ResultsUnit, context: ReadContext) -> Iterator[Sample]:
    log, how = context.log, Reading(context.settings.boxes, points=unit.points)
    categories: dict[Id, str | None] = dict(unit.names.items())
    for sample, text in unit.images:
        objects, strangers = [], Counter[int]()
        for number, entry in enumerate(_split(text), 1):
            if (id := _decode_class(entry).category_id) not in categories:
                strangers[id] += 1
            elif item := parse_object(_with_flags(entry), categories, sample.place, log, how):
                objects.append(item.replace(place=f"prediction {number}", id=None))
        if count := strangers.total():
            message = f"the data has no class {list_briefly(map(str, sorted(strangers)))}"
            hint = "The model knows more classes than the data. Only those of the data are kept."
            log.reject(codes.CLASS_EXCLUDED.at(sample.place, message, hint, objects=count))
        yield sample.replace(objects=tuple(objects))
    del how.unread["file_name"]
    log.note_unread(unit.source.place(unit.source.only), "keys of predictions", how.unread)


def _with_flags(entry: Raw) -> bytes:
    """A predicted keypoint has a confidence, or 1, where a labelled one has its flag."""
    if b'"keypoints"' not in (text := bytes(entry)):
        return text
    fields = msgspec.json.decode(text)
    if isinstance(points := fields.get("keypoints"), list):
        points[2::3] = [
            2 * (value >= LEAST_SEEN) if isinstance(value, int | float) else value
            for value in points[2::3]
        ]
    return msgspec.json.encode(fields)


READER = Reader(detect, divide, ResultsUnit, read)
