"""Decides which image and which class each id of a model's predictions stands for.

Trainers name images by id, file name or stem, and number classes in several ways. Each way is
tried, and the surest predictions show by their overlap with the labels which one is meant.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from pycocotools import mask as coco_mask

from labelmill.formats.class_numberings import Numbering, numberings
from labelmill.formats.predictions import CORNERS, SCHEMA, ImageName, Predictions
from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Size
from labelmill.model.text import list_briefly, plural
from labelmill.storage.exports import INDEXED_IMAGES, MANIFEST, is_ours
from labelmill.storage.folder import Folder
from labelmill.storage.tables import Flags, Positions, Table, read_parquet, values_of

_SAMPLED_IMAGES, _SAMPLED_PER_IMAGE = 1000, 5
_SAME_OBJECT = 0.5
"""The least IoU of a prediction with the label that it has found."""
_ENOUGH = 20
"""Fewer predictions than this are never refused for disagreeing with the labels."""
_GIVE_OWN = "give the dataset or export that the model was run on"


@dataclass(frozen=True)
class Catalogue:
    """The dataset or export that predictions belong to."""

    images: Table
    """Its columns are key, source_id, split, width and height. Ids and splits may be null."""
    classes: Sequence[tuple[str, int | None]]
    """Each name with the source's id for it."""
    labels: Table
    """Its columns are image, label and the corners in pixels. The first two are positions."""
    folder: Folder | None = None
    """Its root. In an export, the manifest and the index hold the ids that some formats lack."""
    measure: Callable[[int], Size] | None = None
    """Opens a row's image for its size. With it, a size may be 0, and the column is_relative marks
    the images whose labels are fractions."""

    def frames(self, row: int, are_fractions: bool) -> tuple[Size, Size]:
        """Give the factors that bring an image's predictions, and its labels, to one unit."""
        is_relative = bool(self.measure and self.images["is_relative"][row].as_py())
        if is_relative == are_fractions:
            return (1, 1), (1, 1)
        size: Size = self.images["width"][row].as_py(), self.images["height"][row].as_py()
        size = self.measure(row) if self.measure and not all(size) else size
        return (size, (1, 1)) if are_fractions else ((1, 1), size)


@dataclass(frozen=True)
class Matched:
    boxes: Table
    """The columns of Catalogue.labels and a score, for known images and classes."""
    covered: Flags
    """For each image, whether its split has a prediction."""
    notes: list[str]


class Meaning(NamedTuple):
    rows: Positions
    """For each of Predictions.images, its row in the catalogue, or -1."""
    names: Mapping[int, str]
    """The name of each class id that stands for a class."""
    notes: list[str]


class _Naming(NamedTuple):
    """One way to take the predictions' names for images."""

    split: str | None
    """The split that the images are looked for in, or None for all."""
    rows: Positions
    met: "_Meetings"


class _Meetings(NamedTuple):
    tried: int
    """The number of sampled predictions on images that have labels."""
    pairs: Counter[tuple[int, str]]
    """Counts the class id and the label's name for those that overlap a label."""


def match_predictions(predictions: Predictions, catalogue: Catalogue) -> Matched:
    """Raises BadInputError if the predictions belong to other data."""
    rows, names, notes = find_meaning(predictions, catalogue)
    positions = {name: n for n, (name, _) in reversed(list(enumerate(catalogue.classes)))}
    ids = pa.array(names, pa.int32())
    labels = np.array([*(positions[name] for name in names.values()), -1], np.int32)
    sides = [catalogue.images[name].to_numpy().astype(np.float32) for name in ("width", "height")]
    batches, strangers = [], Counter[int]()
    for batch in predictions.boxes.to_batches():
        image = rows[batch["image"].to_numpy()].astype(np.int32)
        label = labels[pc.index_in(batch["class_id"], ids).fill_null(-1).to_numpy()]
        corners = [batch[name] for name in CORNERS]
        if predictions.are_rows:
            corners = [c.to_numpy() * sides[n % 2][image] for n, c in enumerate(corners)]
        strangers.update(batch["class_id"].filter(label < 0).to_pylist())
        whole = pa.record_batch([image, label, *corners, batch["score"]], schema=SCHEMA)
        is_known = (image >= 0) & (label >= 0)
        batches.append(whole if is_known.all() else whole.filter(is_known))
    if strangers:
        listed = list_briefly(map(str, sorted(strangers)), 8)
        count = plural(strangers.total(), "prediction")
        notes.append(f"the data has no class {listed}, which leaves out {count}")
    if len(unknown := np.flatnonzero(rows < 0)):
        notes.append(f"{_describe_unknown(predictions, unknown)}; those predictions are left out")
    boxes = pa.Table.from_batches(batches, SCHEMA).rename_columns({"class_id": "label"})
    return Matched(boxes, covered_images(catalogue, rows), notes)


def covered_images(catalogue: Catalogue, rows: Positions) -> Flags:
    """Predictions omit an image in which nothing was found, so a split counts as a whole."""
    splits = np.array([split or "" for split in values_of(catalogue.images["split"])], str)
    return np.isin(splits, splits[rows[rows >= 0]])


def find_meaning(predictions: Predictions, catalogue: Catalogue) -> Meaning:
    if not len(predictions.boxes):
        raise BadInputError(f"{predictions.name} holds no prediction; lower the model's threshold")
    class_ids, image_ids = _exported_ids(catalogue.folder)
    sample = _Sample(predictions, catalogue)
    naming = _choose_naming(predictions, catalogue, image_ids, sample)
    is_counted = any(image.file_name or not image.id.isdecimal() for image in predictions.images)
    # Ultralytics counts classes from 0 in its rows, and from 1 in its results.
    first = 0 if predictions.are_rows else 1 if is_counted else None
    known = {name for name, _ in catalogue.classes}
    class_ids = {name: id for name, id in class_ids.items() if name in known}
    offered = numberings(catalogue.classes, class_ids, first)
    names, notes = _choose_numbering(predictions, offered, naming.met.pairs)
    return Meaning(naming.rows, names, notes)


class _Sample:
    """The surest predictions of some images."""

    def __init__(self, predictions: Predictions, catalogue: Catalogue) -> None:
        self._catalogue, self._are_fractions = catalogue, predictions.are_rows
        step = max(len(predictions.images) // _SAMPLED_IMAGES, 1)
        chosen = pa.array(range(0, len(predictions.images), step), pa.int32())
        boxes = predictions.boxes.filter(pc.is_in(predictions.boxes["image"], chosen))
        boxes = boxes.sort_by([("score", "descending")])
        scores = boxes["score"].to_numpy()
        surest = {
            image: own[scores[own] >= scores[own[0]] / 2][:_SAMPLED_PER_IMAGE]
            for image, own in _positions_by_image(boxes).items()
        }
        corners, ids = _xywh(boxes), boxes["class_id"].to_numpy()
        self._boxes = {image: (corners[own], ids[own]) for image, own in surest.items()}

    def meet(self, rows: Positions) -> _Meetings:
        """Lay the predictions over the labels of the images in `rows`."""
        catalogue = self._catalogue
        labels, tried, pairs = catalogue.labels, 0, Counter[tuple[int, str]]()
        wanted = pa.array(rows[list(self._boxes)]).cast(labels["image"].type)
        labels = labels.filter(pc.is_in(labels["image"], wanted))
        corners, classes = _xywh(labels), labels["label"].to_numpy()
        by_row = _positions_by_image(labels)
        for image, (boxes, ids) in self._boxes.items():
            if (own := by_row.get(rows.item(image))) is None:
                continue
            ours, theirs = np.tile(catalogue.frames(rows.item(image), self._are_fractions), 2)
            overlaps = coco_mask.iou(boxes * ours, corners[own] * theirs, [0] * len(own))
            is_met, nearest = overlaps.max(1) >= _SAME_OBJECT, classes[own[overlaps.argmax(1)]]
            names = (catalogue.classes[label][0] for label in nearest[is_met])
            pairs.update(zip(ids[is_met].tolist(), names, strict=True))
            tried += len(ids)
        return _Meetings(tried, pairs)


def _choose_naming(
    predictions: Predictions, catalogue: Catalogue, exported: Mapping[str, int], sample: _Sample
) -> _Naming:
    ways = {
        rows.tobytes(): (split, rows) for split, rows in _ways(predictions, catalogue, exported)
    }
    most = max(((rows >= 0).sum() for _, rows in ways.values()), default=0)
    if not most:
        everything = np.arange(len(predictions.images))
        raise BadInputError(_describe_other_data(predictions, everything))
    namings = [
        _Naming(split, rows, sample.meet(rows))
        for split, rows in ways.values()
        if (rows >= 0).sum() >= 0.9 * most
    ]

    def merit(naming: _Naming) -> tuple[int, int]:
        return naming.met.pairs.total(), (naming.rows >= 0).sum()

    best = max(namings, key=merit)
    tied = {naming.split or "" for naming in namings if merit(naming) == merit(best)}
    if best.split and len(tied) > 1:
        raise BadInputError(
            f"{predictions.name} fits each of {list_briefly(sorted(tied))}, whose images have the "
            "same names or ids; give only the split that the model was run on"
        )
    tried, met = best.met.tried, best.met.pairs.total()
    if 2 * met >= tried > 0:
        return best
    if 2 * len(unknown := np.flatnonzero(best.rows < 0)) >= len(best.rows):
        raise BadInputError(_describe_other_data(predictions, unknown))
    chance = sample.meet(np.roll(best.rows, len(best.rows) // 2)).pairs.total()
    if tried >= _ENOUGH and met <= max(1.5 * chance, 0.02 * tried):
        raise BadInputError(
            f"{predictions.name} seems to belong to other data: of its {tried:,} surest boxes, "
            f"{met:,} lie on a label, and {chance:,} would on other images; {_GIVE_OWN}, and check "
            "that the model has learned and that bbox is [x, y, width, height] in its pixels"
        )
    return best


def _ways(
    predictions: Predictions, catalogue: Catalogue, exported: Mapping[str, int]
) -> Iterator[tuple[str | None, Positions]]:
    """Yield the images' rows by each kind of name, in each split and then in all."""
    keys = list(values_of(catalogue.images["key"]))
    stems = [paths.folded_stem(key) for key in keys]
    pairs: list[tuple[list[Any], Callable[[ImageName], object]]]
    if all(image.file_name for image in predictions.images):
        pairs = [
            ([paths.folded(key) for key in keys], lambda image: paths.folded(_path(image))),
            (list(map(paths.folded_name, keys)), lambda image: paths.folded_name(_path(image))),
            (stems, lambda image: paths.folded_stem(_path(image))),
        ]
    else:
        pairs = []
    if not predictions.are_rows:
        own = values_of(catalogue.images["source_id"])
        in_export = (exported.get(paths.stem_of(key)) for key in keys)
        by_id: list[tuple[list[Any], Callable[[ImageName], object]]] = [
            ([id if id is None else str(id) for id in own], lambda image: image.id),
            ([id and str(id) for id in in_export], lambda image: image.id),
            # Ultralytics writes a stem that is all digits as a number.
            (list(map(_unpadded, stems)), lambda image: _unpadded(paths.folded(image.id))),
            (list(map(paths.folded_name, keys)), lambda image: paths.folded_name(image.id)),
        ]
        pairs = pairs or by_id
    splits = list(values_of(catalogue.images["split"]))
    for offered, name_of in pairs:
        sought = list(map(name_of, predictions.images))
        for scope in (*sorted(set(filter(None, splits))), None):
            rows: dict[object, int] = {}
            for row, (name, split) in enumerate(zip(offered, splits, strict=True)):
                if scope in (None, split):
                    rows[name] = -1 if name in rows else row
            yield scope, np.array([rows.get(name, -1) for name in sought])


def _choose_numbering(
    predictions: Predictions, offered: list[Numbering], pairs: Counter[tuple[int, str]]
) -> tuple[Mapping[int, str], list[str]]:
    ids = sorted(pc.unique(predictions.boxes["class_id"]).to_pylist())

    def agreement(numbering: Numbering) -> int:
        return sum(n for (id, name), n in pairs.items() if numbering.names.get(id) == name)

    plain = [each for each in offered if not each.needs_evidence]
    chosen = next((each for each in plain if each.names.keys() >= set(ids)), None)
    best, met = max(offered, key=agreement, default=None), pairs.total()
    if best and 2 * agreement(best) > met:
        rival = agreement(chosen) if chosen else 0
        is_clear = agreement(best) - rival >= max(3, met / 10)
        chosen = best if is_clear or not chosen else chosen
    if chosen is None:
        span = f"{min(plain[0].names)} to {max(plain[0].names)}" if plain else "none"
        raise BadInputError(
            f"{predictions.name} has class ids from {ids[0]} to {ids[-1]}, and those of the data "
            f"are {span}; {_GIVE_OWN}, with the classes that it was trained on"
        )
    found = _commonest_names(pairs)
    if met >= _ENOUGH and 2 * agreement(chosen) < met and sum(pairs[p] for p in found) >= 0.8 * met:
        wrong = (f"{id} on {name}" for id, name in found if chosen.names.get(id) != name)
        raise BadInputError(
            f"{predictions.name} numbers the classes otherwise than the data: it mostly puts "
            f"{list_briefly(wrong)}; give the export that the model was trained on"
        )
    names = {id: chosen.names[id] for id in ids if id in chosen.names}
    if all(offered[0].names.get(id) == names.get(id) for id in ids):
        return names, []
    example = next(f"{id} is {name}" for id, name in names.items())
    note = f"the class ids of {predictions.name} are shifted: they are read as {chosen.meaning}"
    evidence = f"; then {agreement(chosen):,} of {met:,} boxes on a label have its class"
    return names, [f"{note}, so {example}{evidence * bool(met)}"]


def _commonest_names(pairs: Counter[tuple[int, str]]) -> list[tuple[int, str]]:
    """For each id, the label that it lies on most often, if it does so a few times."""
    return list({id: name for (id, name), n in reversed(pairs.most_common()) if n >= 3}.items())


class _Manifest(msgspec.Struct):
    labels: dict[str, int]


def _exported_ids(folder: Folder | None) -> tuple[dict[str, int], dict[str, int]]:
    """An export's ids of classes and of images, by name. Other data has none."""
    if folder is None or not is_ours(manifest := folder.read_if_there(MANIFEST) or b""):
        return {}, {}
    try:
        classes = msgspec.json.decode(manifest, type=_Manifest).labels
    except msgspec.DecodeError:
        return {}, {}
    if not (index := folder.read_if_there(INDEXED_IMAGES)):
        return classes, {}
    images = read_parquet(index)
    names, ids = values_of(images["name"]), values_of(images["source_id"])
    return classes, dict(zip(names, ids, strict=True))


def _describe_other_data(predictions: Predictions, unknown: Positions) -> str:
    evidence = _describe_unknown(predictions, unknown)
    return f"{predictions.name} seems to belong to other data: {evidence}; {_GIVE_OWN}"


def _describe_unknown(predictions: Predictions, unknown: Positions) -> str:
    images = [predictions.images[position] for position in unknown[:3]]
    names = ", ".join(image.file_name or f"image_id {image.id}" for image in images)
    share = f"{len(unknown):,} of the {plural(len(predictions.images), 'predicted image')}"
    return f"the data has no image, or several, for {share}, such as {names}"


def _path(image: ImageName) -> str:
    return "/".join(paths.foreign_parts(image.file_name))


def _unpadded(stem: str) -> str:
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _xywh(boxes: Table) -> NDArray[np.float64]:
    corners = np.column_stack([boxes[name].to_numpy() for name in CORNERS]).astype(np.float64)
    corners[:, 2:] -= corners[:, :2]
    return corners


def _positions_by_image(boxes: Table) -> dict[int, Positions]:
    groups = defaultdict(list)
    for position, image in enumerate(boxes["image"].to_numpy().tolist()):
        groups[image].append(position)
    return {image: np.array(positions) for image, positions in groups.items()}
