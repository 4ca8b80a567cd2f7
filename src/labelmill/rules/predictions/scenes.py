"""The images that a model's predictions cover, each with its labels and predictions."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from msgspec import structs

from labelmill.formats.prediction_ids import Catalogue, match_predictions
from labelmill.formats.predictions import CORNERS, load_predictions
from labelmill.model.schema import Sample
from labelmill.rules.check_job import CheckJob
from labelmill.rules.predictions.boxes import Detections, Floats, Labels, Scene
from labelmill.samples import slots
from labelmill.samples.image_rows import Repaired
from labelmill.samples.inventory import Inventory
from labelmill.samples.slots import Slot
from labelmill.storage.tables import Positions, Table, in_blocks, joined, rows_of, to_column

_IMAGES_PER_BLOCK = 500
_LABELS = pa.schema(
    {"image": pa.int32(), "label": pa.int32(), "crowd": pa.bool_()}
    | dict.fromkeys(CORNERS, pa.float32())
)


class Scenes:
    """Raises BadInputError if the predictions are damaged or belong to other data."""

    def __init__(self, job: CheckJob, inventory: Inventory, url: str) -> None:
        self._scratch, self._images = job.scratch, inventory.images
        seen = {name for split in inventory.stats.splits.values() for name in split.classes}
        declared = inventory.log.classes
        classes = [*declared, *((name, None) for name in sorted(seen - dict(declared).keys()))]
        self.class_names = [name for name, _ in classes]
        labels, ids = self._read_labels()
        images = self._images.select(["key", "split", "width", "height"])
        images = images.append_column("source_id", to_column(ids, int))
        catalogue = Catalogue(images, classes, labels, job.storage.root(job.sources[0].root))
        matched = match_predictions(load_predictions(url, job.storage, job.settings), catalogue)
        self.notes, self.prediction_count = matched.notes, len(matched.boxes)
        by_id = np.argsort([id or 0 for id in ids], kind="stable")
        self.rows: Positions = by_id[matched.covered[by_id]]
        """The covered rows of the inventory, in the order of their ids."""
        # Each table is handed over, so that no box is held twice.
        tables = [labels], [matched.boxes]
        del labels, catalogue, matched
        self._labels, self._found = (_ByImage(joined(each), len(images)) for each in tables)

    def __getitem__(self, row: int) -> Scene:
        labels, found = self._labels, self._found
        own, predicted = labels.positions(row), found.positions(row)
        predicted = predicted[np.argsort(-found.columns["score"][predicted], kind="stable")]
        scores = found.columns["score"][predicted].astype(float)
        return Scene(
            Labels(labels.boxes(own), labels.classes(own), labels.columns["crowd"][own]),
            Detections(found.boxes(predicted), found.classes(predicted), scores),
        )

    def samples(self, rows: Positions) -> Iterator[Sample]:
        for block in in_blocks(rows_of(Slot, self._images.take(rows)), _IMAGES_PER_BLOCK):
            yield from (each.sample for each in slots.load(Repaired, block, self._scratch))

    def _read_labels(self) -> tuple[Table, list[int | None]]:
        """Return a table of every label, and each image's id."""
        numbers = {name: self.class_names.index(name) for name in self.class_names}
        samples = enumerate(self.samples(np.arange(len(self._images))))
        batches, ids = [], list[int | None]()
        while block := list(islice(samples, _IMAGES_PER_BLOCK)):
            ids += [_usable(sample.source_id) for _, sample in block]
            rows = [
                (row, numbers[item.name], item.crowd, *structs.astuple(item.box))
                for row, sample in block
                for item in sample.objects
            ]
            if rows:
                columns = map(pa.array, zip(*rows, strict=True), _LABELS.types)
                batches.append(pa.record_batch(list(columns), _LABELS))
        return pa.Table.from_batches(batches, _LABELS), ids


class _ByImage:
    def __init__(self, boxes: Table, images: int) -> None:
        self.columns = {name: np.asarray(boxes[name]) for name in boxes.column_names}
        owners = self.columns.pop("image")
        self._starts = np.r_[0, np.bincount(owners, minlength=images).cumsum()]
        self._order = owners.argsort(kind="stable").astype(np.uint32)

    def positions(self, row: int) -> Positions:
        return self._order[self._starts[row] : self._starts[row + 1]].astype(np.int64)

    def classes(self, positions: Positions) -> Positions:
        return self.columns["label"][positions].astype(np.int64)

    def boxes(self, positions: Positions) -> Floats:
        boxes = np.array([self.columns[name][positions] for name in CORNERS], float).T
        boxes[:, 2:] -= boxes[:, :2]
        return boxes


def _usable(id: int | None) -> int | None:
    """A column holds ids of up to 64 bits."""
    return id if id is not None and abs(id) < 1 << 63 else None
