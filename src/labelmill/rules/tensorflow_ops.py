"""Putting a record through TensorFlow's own parser and decoders, if TensorFlow is installed."""

import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from labelmill.formats.tfrecord.features import FRAME_CORNERS, IMAGE_CORNERS
from labelmill.model.errors import BadInputError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.trainer import RecordLayout
from labelmill.storage.image_structure import outline

_OP_PREFIX = re.compile(r"\{\{.*?\}\}\s*|\s*\[Op:.*|\s*\[\[.*", re.S)


@cache
def tensorflow_parser() -> Callable[[bytes, RecordLayout, list[bytes]], str | None] | None:
    """A function from a record, its layout and masks to TensorFlow's complaint, if it has one."""
    if importlib.util.find_spec("tensorflow") is None:
        return None
    tf = _import_quietly()
    if tf is None:
        return None
    kinds = {
        RecordLayout.IMAGE: {
            **dict.fromkeys((*IMAGE_CORNERS, "image/object/area"), tf.float32),
            **dict.fromkeys(("image/object/class/label", "image/object/is_crowd"), tf.int64),
            **dict.fromkeys(("image/height", "image/width"), tf.int64),
            **dict.fromkeys(("image/encoded", "image/source_id"), tf.string),
        },
        RecordLayout.FRAME_PATH: {
            **dict.fromkeys(FRAME_CORNERS, tf.float32),
            "frame/id": tf.string,
        },
        RecordLayout.FRAME_IMAGE: {
            **dict.fromkeys(FRAME_CORNERS, tf.float32),
            "frame/encoded": tf.string,
        },
    }
    defaults = {layout: [tf.zeros((), k) for k in of.values()] for layout, of in kinds.items()}

    corner, accepted = tf.constant([0, 0, 1, 1]), set[str]()

    def has_frames(image: bytes) -> bool:
        with suppress(BadInputError):
            if (found := outline(image)) and found.format == "jpeg" and found.regular:
                # TensorFlow judges each distinct header. The scans go through the same
                # libjpeg-turbo, strictly, when the image is inspected.
                if (header := fingerprint(found.tables, found.width, found.height)) not in accepted:
                    tf.raw_ops.DecodeAndCropJpeg(contents=image, crop_window=corner, channels=3)
                    accepted.add(header)
                return False
        return bool(tf.io.decode_image(image, channels=3).shape.rank != 3)

    def parse(payload: bytes, layout: RecordLayout, masks: list[bytes]) -> str | None:
        keys = list(kinds[layout])
        try:
            with tf.device("CPU"):
                # tf.io.parse_single_example would build this call anew for each record.
                parsed = tf.raw_ops.ParseSingleExample(
                    serialized=tf.constant(payload),
                    dense_defaults=defaults[layout],
                    num_sparse=0,
                    sparse_keys=[],
                    sparse_types=[],
                    dense_keys=keys,
                    dense_shapes=[[None]] * len(keys),
                ).dense_values
                encoded = [v for k, v in zip(keys, parsed, strict=True) if k.endswith("/encoded")]
                for image in filter(None, encoded[0].numpy()[:1] if encoded else ()):
                    if has_frames(image):
                        return "the image decodes with a frame axis, as GIF and WebP do"
                for png in masks:
                    tf.io.decode_png(png, channels=1)
        except tf.errors.OpError as error:
            return _OP_PREFIX.sub("", error.message).strip()
        except UnicodeDecodeError:
            # Its message quoted bytes of the record.
            return "the record cannot be parsed"
        return None

    return parse


def _import_quietly() -> Any:
    # TensorFlow's C++ logs to the descriptor before any setting of its own takes hold.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        import tensorflow

        tensorflow.config.list_physical_devices()
    except ImportError:
        return None
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return tensorflow
