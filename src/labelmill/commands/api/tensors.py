"""Records as tensors. TensorFlow is optional, so each function imports it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from labelmill.formats.tfrecord.features import CLASS_MASK
from labelmill.model.class_masks import VOID

Example = dict[str, Any]

_CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
_KEY_TYPES: dict[str, type] = {
    "image/encoded": bytes,
    "image/source_id": bytes,
    "image/filename": bytes,
    CLASS_MASK: bytes,
    **dict.fromkeys(_CORNERS, float),
    "image/object/class/label": int,
    "image/object/class/text": bytes,
    "image/object/is_crowd": int,
    "image/object/area": float,
    "image/object/mask": bytes,
    "image/object/keypoint/x": float,
    "image/object/keypoint/y": float,
    "image/object/keypoint/visibility": int,
}


class Contents(NamedTuple):
    masks: bool = False
    keypoints: int = 0
    class_mask: bool = False
    compression: str = ""
    types: Mapping[str, type] = {}
    """The type of each key in foreign records. A key of an unexpected type is not read."""
    names: Mapping[int, str] = {}
    """Their label map completes the records that have only ids or only names."""


def decode_record(record: Any, contents: Contents) -> Example:
    import tensorflow as tf

    types = {bytes: tf.string, int: tf.int64, float: tf.float32}
    dtypes = {key: types[kind] for key, kind in _KEY_TYPES.items()}
    readable = (key for key, kind in _KEY_TYPES.items() if contents.types.get(key, kind) is kind)
    features = {key: tf.io.FixedLenSequenceFeature((), dtypes[key], True) for key in readable}
    parsed = {key: tf.zeros([0], dtype) for key, dtype in dtypes.items()}
    parsed |= tf.io.parse_single_example(record, features)

    def filled(key: str, count: Any, blank: object = 0) -> Any:
        values, blanks = parsed[f"image/{key}"], tf.constant(blank, dtypes[f"image/{key}"])
        return tf.concat([values, tf.fill([count], blanks)], 0)[:count]

    image = tf.io.decode_image(parsed["image/encoded"][0], channels=3, expand_animations=False)
    boxes = tf.stack([parsed[key] for key in _CORNERS], axis=-1)
    count, size, id = tf.shape(boxes)[0], tf.shape(image)[:2], filled("source_id", 1, "")[0]
    is_number = tf.strings.regex_full_match(id, r"\d{1,18}")
    example = {
        "image": image,
        "size": size,
        "boxes": boxes,
        "num_objects": count,
        "classes": filled("object/class/label", count),
        "class_names": filled("object/class/text", count, ""),
        "is_crowd": filled("object/is_crowd", count) > 0,
        "area": filled("object/area", count),
        "source_id": tf.strings.to_number(tf.where(is_number, id, "-1"), tf.int64),
        "filename": filled("filename", 1, "")[0],
    }
    if contents.names:
        example |= _with_label_map(example["classes"], example["class_names"], contents.names)
    if slots := contents.keypoints:
        points = [filled(f"object/keypoint/{axis}", count * slots) for axis in "yx"]
        example["keypoints"] = tf.reshape(tf.stack(points, axis=-1), (count, slots, 2))
        flags = filled("object/keypoint/visibility", count * slots, 2)
        example["keypoint_visibility"] = tf.reshape(flags, (count, slots))
    if contents.class_mask:
        example["class_mask"] = tf.io.decode_png(parsed[CLASS_MASK][0], channels=1)[..., 0]
    if contents.masks:
        pngs = parsed["image/object/mask"]

        def decode(png: Any) -> Any:
            return tf.minimum(tf.io.decode_png(png, channels=1)[..., 0], 1)

        masks = tf.cond(
            tf.size(pngs) > 0,
            lambda: tf.map_fn(decode, pngs, fn_output_signature=tf.uint8),
            lambda: tf.zeros(tf.concat([[count], size], 0), tf.uint8),
        )
        example["masks"] = tf.ensure_shape(masks, (None, None, None))
    return example


def _with_label_map(ids: Any, names: Any, known: Mapping[int, str]) -> Example:
    import tensorflow as tf

    numbers, words = tf.constant([0, *known], tf.int64), tf.constant(["", *known.values()])
    by_name = tf.gather(numbers, tf.argmax(names[:, None] == words, axis=1))
    by_id = tf.gather(words, tf.argmax(ids[:, None] == numbers, axis=1))
    return {
        "classes": tf.where(ids > 0, ids, by_name),
        "class_names": tf.where(names != "", names, by_id),
    }


def resized(example: Example, size: tuple[int, int]) -> Example:
    """Stretch the image, so that coordinates from 0 to 1 stay true."""
    import tensorflow as tf

    pixels = tf.image.resize(example["image"], size, antialias=True)
    scale = size[0] * size[1] / tf.cast(tf.reduce_prod(example["size"]), tf.float32)
    example = example | {"image": tf.saturate_cast(tf.round(pixels), tf.uint8)}
    example["area"] *= scale
    for key in example.keys() & {"masks", "class_mask"}:
        # Gather the nearest pixels, since tf.image.resize refuses an empty list of masks.
        for axis, side in zip((-2, -1), size, strict=True):
            index = (2 * tf.range(side) + 1) * tf.shape(example[key])[axis] // (2 * side)
            example[key] = tf.gather(example[key], index, axis=example[key].shape.rank + axis)
    return example


def in_batches(examples: Any, batch_size: int) -> Any:
    """Pad with zeros, and rescale the coordinates to the padded image."""
    import tensorflow as tf

    def with_frame(example: Example) -> Example:
        return example | {"frame": tf.shape(example["image"])[:2]}

    def rescaled(batch: Example) -> Example:
        batch = dict(batch)
        share = tf.cast(batch.pop("frame") / tf.shape(batch["image"])[1:3], tf.float32)
        batch["boxes"] *= tf.tile(share, (1, 2))[:, None]
        if "keypoints" in batch:
            batch["keypoints"] *= share[:, None, None]
        return batch

    framed = examples.map(with_frame)
    blanks = {key: tf.zeros((), spec.dtype) for key, spec in framed.element_spec.items()}
    blanks |= {"class_mask": tf.constant(VOID, tf.uint8)} if "class_mask" in blanks else {}
    return framed.padded_batch(batch_size, padding_values=blanks).map(rescaled)
