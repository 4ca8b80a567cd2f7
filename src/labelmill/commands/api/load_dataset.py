"""labelmill.load_dataset"""

import os
from functools import partial
from itertools import islice
from typing import Any

from labelmill.commands.api.locate import (
    choose_split,
    features_in,
    files_of_split,
    find_export,
    found_records,
    split_of,
)
from labelmill.commands.api.show import RECORDS_READ
from labelmill.commands.api.tensors import Contents, decode_record, in_batches, resized
from labelmill.formats.tfrecord.features import CLASS_MASK, IMAGE_CORNERS
from labelmill.model import values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.options import Settings
from labelmill.model.registry import DEFAULT_TRAINER
from labelmill.model.schema import UNSPLIT
from labelmill.model.trainer import RecordLayout
from labelmill.storage.roots import ZIP_PREFIX, Location, Storage, absolute
from labelmill.storage.versions import current_export
from labelmill.trainers.base import find_trainer

_SHUFFLED_RECORDS, _FILES_AT_ONCE = 1024, 8
_ONLY_IMAGE_RECORDS = f"load_dataset reads image/* records, as {DEFAULT_TRAINER} takes them"


def load_dataset(
    path: Location,
    split: str = "train",
    batch_size: int | None = None,
    image_size: Any = None,
    shuffle: bool = False,
    masks: bool = True,
    *,
    seed: int | None = None,
) -> Any:
    """One split of an export, or of anybody's image/* records, as a tf.data.Dataset of dicts.

    `image_size` is (height, width), one number for both, or text such as "640x480".
    docs/python.md lists the keys. Needs TensorFlow.
    """
    try:
        size = _height_and_width(image_size) if image_size is not None else None
        batch = None if batch_size is None else values.whole_number(1, 2**31)(batch_size)
    except BadInputError as error:
        raise UsageError(f"image_size or batch_size: {error}") from None
    files, contents = _locate(os.fspath(path), split)
    try:
        import tensorflow as tf
    except ImportError:
        raise UsageError("load_dataset needs labelmill's [tensorflow] extra") from None
    scheme, is_url, _ = files[0].partition("://")
    if is_url and scheme not in tf.io.gfile.get_registered_schemes():
        raise UsageError(f"this TensorFlow cannot read {scheme}:// URLs; copy the export to disk")
    read = partial(tf.data.TFRecordDataset, compression_type=contents.compression)
    records = read(files)
    if shuffle:
        names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed)
        records = names.interleave(read, _FILES_AT_ONCE).shuffle(_SHUFFLED_RECORDS, seed)

    def decode(record: Any) -> dict[str, Any]:
        example = decode_record(record, contents._replace(masks=contents.masks and masks))
        return resized(example, size) if size else example

    examples = records.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    return in_batches(examples, batch) if batch else examples


def _height_and_width(given: Any) -> tuple[int, int]:
    if isinstance(given, str):
        return values.size(given)[::-1]
    return values.size([given] * 2 if isinstance(given, int) else list(given))


def _locate(location: str, split: str) -> tuple[list[str], Contents]:
    storage = Storage()
    url = current_export(absolute(location), storage)
    if (export := find_export(url, storage)) is None:
        return _foreign_records(url, split)
    manifest = export.manifest
    facts = find_trainer(manifest.settings["trainer"]).facts
    if manifest.settings["to"] != "tfrecord" or facts.layout is not RecordLayout.IMAGE:
        raise UsageError(_ONLY_IMAGE_RECORDS)
    split = choose_split(split, manifest.shards, "the export")
    contents = Contents(manifest.masks, len(manifest.keypoints or ()), facts.is_semantic)
    return [f"{url}/{name}" for name in manifest.shards[split]], contents


def _foreign_records(url: str, split: str) -> tuple[list[str], Contents]:
    """The first records tell which keys there are, and of what types."""
    with found_records(url, Settings(format="tfrecord")) as (every, named):
        # Records that name no split stand for any.
        is_unsplit = set(map(split_of, every)) == {UNSPLIT}
        files = every if is_unsplit else files_of_split(every, split, url, named)
        first = list(islice((each for file in files for each in features_in(file)), RECORDS_READ))
        head = files[0].folder.read(files[0].unit.entry.path, 0, 2)
    types = {key: type(each[key][0]) for each in first for key in each if len(each[key])}
    if "image/encoded" not in types or files[0].folder.url.startswith(ZIP_PREFIX):
        raise UsageError(f"{_ONLY_IMAGE_RECORDS}, with their images and not in an archive")
    boxed = (each for each in first if len(each.get(IMAGE_CORNERS[0], ())))
    slots = max(
        (len(e.get("image/object/keypoint/x", ())) // len(e[IMAGE_CORNERS[0]]) for e in boxed),
        default=0,
    )
    packing = ("GZIP" if head == b"\x1f\x8b" else "ZLIB") if files[0].is_compressed else ""
    has_masks, names = types.get("image/object/mask") is bytes, files[0].unit.names
    contents = Contents(has_masks, slots, CLASS_MASK in types, packing, types, names)
    return [f"{file.folder.url}/{file.unit.entry.path}" for file in files], contents
