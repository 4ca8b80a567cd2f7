"""labelmill.load_dataset"""

from functools import partial
from typing import Any

from labelmill.export.manifest import load_manifest
from labelmill.formats.tfrecord.features import CLASS_MASK
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.trainer import RecordLayout
from labelmill.registry import DEFAULT_TRAINER
from labelmill.storage import commit
from labelmill.storage.roots import Location, Storage, absolute
from labelmill.storage.versions import current_export
from labelmill.trainers.base import find_trainer


def load_dataset(output: Location, split: str = "train") -> Any:
    """One split of an export as a tf.data.Dataset of decoded examples. Needs TensorFlow.

    Each is a dict: `image` (uint8, height x width x 3), `boxes` (float32, N x 4, as ymin, xmin,
    ymax, xmax from 0 to 1), `classes`, `class_names`, `is_crowd`, `area`, `source_id`,
    `filename` and, if the export has them, `masks` (uint8 0/1, N x height x width), `keypoints`
    (float32, N x K x 2, as y and x from 0 to 1) with `keypoint_visibility` (N x K, COCO's flags),
    and `class_mask` (uint8, height x width).
    """
    storage = Storage()
    folder = storage.folder(current_export(absolute(output), storage))
    manifest = load_manifest(folder)
    if manifest is None:
        raise UsageError(f"{folder.url} is not a labelmill export: it has no manifest.json of ours")
    if commit.is_unfinished(folder):
        raise TryAgainError(f"the export in {folder.url} is unfinished; run convert again")
    facts = find_trainer(manifest.settings["trainer"]).facts
    if manifest.settings["to"] != "tfrecord" or facts.layout is not RecordLayout.IMAGE:
        raise UsageError(f"load_dataset reads image/* records, as {DEFAULT_TRAINER} takes them")
    if split not in manifest.shards:
        raise UsageError(
            f"there is no split {split!r}; the export has {', '.join(manifest.shards)}"
        )
    try:
        import tensorflow as tf
    except ImportError:
        raise UsageError("load_dataset needs labelmill's [tensorflow] extra") from None
    scheme, is_url, _ = folder.url.partition("://")
    if is_url and scheme not in tf.io.gfile.get_registered_schemes():
        raise UsageError(f"this TensorFlow cannot read {scheme}:// URLs; copy the export to disk")
    files = [f"{folder.url}/{name}" for name in manifest.shards[split]]
    held = manifest.masks, len(manifest.keypoints or ()), facts.is_semantic
    return tf.data.TFRecordDataset(files).map(
        lambda record: decode_record(record, *held), num_parallel_calls=tf.data.AUTOTUNE
    )


def decode_record(
    record: Any, with_masks: bool, keypoints: int = 0, is_semantic: bool = False
) -> dict[str, Any]:
    import tensorflow as tf

    lists = {
        **{f"bbox/{corner}": tf.float32 for corner in ("ymin", "xmin", "ymax", "xmax")},
        "class/label": tf.int64,
        "class/text": tf.string,
        "is_crowd": tf.int64,
        "area": tf.float32,
        "mask": tf.string,
        "keypoint/x": tf.float32,
        "keypoint/y": tf.float32,
        "keypoint/visibility": tf.int64,
    }
    scalar, each = tf.io.FixedLenFeature((), tf.string), partial(tf.io.FixedLenSequenceFeature, ())
    features = {f"image/{key}": scalar for key in ("encoded", "source_id", "filename")}
    features |= {f"image/object/{key}": each(kind, True) for key, kind in lists.items()}
    features |= {CLASS_MASK: scalar} if is_semantic else {}
    parsed = tf.io.parse_single_example(record, features)
    of_objects = {key: parsed[f"image/object/{key}"] for key in lists}
    image = tf.io.decode_image(parsed["image/encoded"], channels=3, expand_animations=False)
    example = {
        "image": image,
        "boxes": tf.stack([of_objects[key] for key in lists if key.startswith("bbox/")], axis=-1),
        "classes": of_objects["class/label"],
        "class_names": of_objects["class/text"],
        "is_crowd": of_objects["is_crowd"] > 0,
        "area": of_objects["area"],
        "source_id": tf.strings.to_number(parsed["image/source_id"], tf.int64),
        "filename": parsed["image/filename"],
    }
    if keypoints:
        points = tf.stack([of_objects["keypoint/y"], of_objects["keypoint/x"]], axis=-1)
        example["keypoints"] = tf.reshape(points, (-1, keypoints, 2))
        flags = of_objects["keypoint/visibility"]
        example["keypoint_visibility"] = tf.reshape(flags, (-1, keypoints))
    if is_semantic:
        example["class_mask"] = tf.io.decode_png(parsed[CLASS_MASK], channels=1)[..., 0]
    if with_masks:
        pngs, size = of_objects["mask"], tf.shape(image)[:2]
        decode = partial(tf.map_fn, lambda png: tf.io.decode_png(png, channels=1)[..., 0])
        masks = tf.cond(
            tf.size(pngs) > 0,
            lambda: decode(pngs, fn_output_signature=tf.uint8),
            lambda: tf.zeros(tf.concat([[0], size], 0), tf.uint8),
        )
        example["masks"] = tf.ensure_shape(masks, (None, None, None))
    return example
