"""labelmill.open_dataset"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from msgspec import structs

from labelmill.beam.faults import explaining_faults
from labelmill.commands.api.locate import choose_split, files_of_split, find_export, found_records
from labelmill.export.manifest import FINDINGS, load_manifest
from labelmill.export.stored.base import Export, LabelledImage, StoredImages, size_of
from labelmill.export.stored.folders import CocoFiles, KittiFiles, VocFiles, YoloFiles
from labelmill.export.stored.parquet import ParquetRows
from labelmill.export.stored.records import (
    ExportedRecords,
    ForeignRecords,
    ImageFolder,
    RecordSource,
    image_folder,
)
from labelmill.export.tao.tagged import TaggedFolder
from labelmill.export.verify import export_tags
from labelmill.formats.tfrecord.record_file import RecordFile
from labelmill.model.errors import (
    BadInputError,
    LabelmillError,
    TryAgainError,
    UsageError,
    describe_error,
)
from labelmill.model.fingerprint import fingerprint
from labelmill.model.keypoints import to_slots
from labelmill.model.mask_arrays import draw_masks
from labelmill.model.options import Settings, make_settings
from labelmill.storage.roots import ZIP_PREFIX, Location, Storage, absolute
from labelmill.storage.schemes import without_credentials
from labelmill.storage.tables import values_of
from labelmill.storage.versions import current_export

_FORMATS: dict[str, Callable[[Export, str], StoredImages]] = {
    "coco": CocoFiles,
    "yolo": YoloFiles,
    "voc": VocFiles,
    "kitti": KittiFiles,
    "parquet": ParquetRows,
}


class _Request(NamedTuple):
    url: str
    split: str
    masks: bool
    images: str | None
    storage: Storage


class Dataset:
    """One split as a sequence of dicts of NumPy arrays. docs/python.md lists the keys."""

    def __init__(self, request: _Request, stored: StoredImages, version: str | None) -> None:
        """`version` is a fingerprint of an export's files, and None for other records."""
        self._request, self._stored, self._version = request, stored, version

    @property
    def classes(self) -> dict[int, str]:
        """The class names by id, so that `classes[label]` names a label."""
        with explaining_faults():
            return self._stored.classes

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"index {position} is out of range for {count} images")
        position %= count
        with explaining_faults():
            try:
                image = self._stored.read(position, self._request.masks)
                return _as_arrays(image, self._request.masks and image.has_masks)
            except (BadInputError, FileNotFoundError) as error:
                raise _damage(self._stored.place(position), error) from None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        """Grain restores a checkpoint only if this is the same as when it was saved."""
        url, split = without_credentials(self._request.url), self._request.split
        return f"Dataset({url!r}, split={split!r}, images={len(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """An export is opened again, since its index can be large and is quick to read."""
        if self._version is None:
            return Dataset, (self._request, self._stored, None)
        return _reopen, (self._request, self._version)


def open_dataset(
    path: Location,
    split: str = "train",
    *,
    masks: bool = True,
    images: Location | None = None,
    storage_options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Dataset:
    """Open one split of an export in any format, or of anybody's image/* records.

    The records may be a file, a folder or a pattern. `masks=False` skips the masks. `images` is
    the images' folder, for records that only name their images.
    """
    settings = make_settings({"format": "tfrecord", "storage_options": storage_options})
    storage = Storage(settings.storage_options)
    with _naming_faults(url := absolute(path)):
        url = current_export(url, storage)
        request = _Request(url, split, masks, absolute(images) if images else None, storage)
        export = find_export(url, storage)
        # Without its index, an export of records is still a folder of records.
        if export and (export.manifest.settings["to"] != "tfrecord" or export.has_index):
            return _open_export(export, request)
        if not len(records := _open_records(request, settings)):
            raise UsageError(f"the record files of {url} are empty")
        return Dataset(request, records, None)


def _reopen(request: _Request, version: str) -> Dataset:
    with _naming_faults(request.url):
        export = find_export(request.url, request.storage)
        if export is None or _version_of(export) != version:
            raise TryAgainError(f"{request.url} has changed since it was opened; open it again")
        return _open_export(export, request)


def _version_of(export: Export) -> str:
    files = export.manifest.files
    listed = zip(values_of(files["path"]), values_of(files["sha256"]), strict=True)
    return fingerprint([file for file in listed if file[0] != FINDINGS])


def _open_export(export: Export, request: _Request) -> Dataset:
    manifest, format = export.manifest, export.manifest.settings["to"]
    split = choose_split(request.split, manifest.counts.splits, "the export")
    stored: StoredImages
    if format != "tfrecord":
        stored = _FORMATS[format](export, split)
    elif not manifest.shards.get(split):
        # TAO's SSD and its like validate on KITTI folders.
        stored = KittiFiles(export, split)
    else:
        stored = ExportedRecords(
            export, split, image_folder(export.folder, manifest, request.images)
        )
    return Dataset(request._replace(split=split), stored, _version_of(export))


def _open_records(request: _Request, settings: Settings) -> ForeignRecords:
    with found_records(request.url, settings) as (every, named):
        chosen = files_of_split(every, request.split, request.url, named)
    root = every[0].unit.source.root
    homes = {} if root.startswith(ZIP_PREFIX) else _image_folders(root, request)
    given = ImageFolder(request.images) if request.images else None

    def source(file: RecordFile) -> RecordSource:
        entry = file.unit.entry
        images = homes.get(entry.path.partition("-fold-")[0]) or homes.get("") or given
        return RecordSource(root, entry, file.unit.names, images)

    return ForeignRecords(request.storage, list(map(source, chosen)), list(map(source, every)))


def _image_folders(root: str, request: _Request) -> dict[str, ImageFolder | None]:
    """Find the images of each export in the folder, by the prefix that dataset-convert gave it."""
    folder = request.storage.folder(root)
    homes = {tag: TaggedFolder(folder, tag) if tag else folder for tag in export_tags(folder)}
    return {
        tag: image_folder(home, manifest, request.images)
        for tag, home in homes.items()
        if (manifest := load_manifest(home))
    }


@contextmanager
def _naming_faults(url: str) -> Iterator[None]:
    with explaining_faults():
        try:
            yield
        except BadInputError as error:
            raise _damage(url, error) from None


def _damage(place: str, error: Exception) -> LabelmillError:
    fault = describe_error(error)
    fix = "" if "; " in fault else "; restore the data, or convert it again"
    return LabelmillError(without_credentials(f"{place}: {fault}{fix}"))


def _as_arrays(image: LabelledImage, with_masks: bool) -> dict[str, Any]:
    objects, count = image.objects, len(image.objects)
    item: dict[str, Any] = {
        "image": image.pixels,
        "image_id": image.image_id,
        "filename": image.name,
        "boxes": np.array([structs.astuple(o.box) for o in objects], np.float32).reshape(count, 4),
        "labels": np.array(image.labels, np.int64),
        "class_names": [o.name for o in objects],
        "area": np.array([o.area or o.box.area for o in objects], np.float32),
        "is_crowd": np.array([o.crowd for o in objects], bool),
        "difficult": np.array([o.difficult for o in objects], bool),
    }
    if with_masks:
        item["masks"] = draw_masks([o.mask for o in objects], size_of(image.pixels))
    if names := image.keypoints:
        slots = [to_slots(o.keypoints, names) for o in objects]
        item["keypoints"] = np.array(slots, np.float32).reshape(count, len(names), 3)
    if image.class_mask is not None:
        item["class_mask"] = image.class_mask
    return item
