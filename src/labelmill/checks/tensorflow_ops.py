"""Putting a record through TensorFlow's own parser and decoders, if TensorFlow is installed."""

import importlib.util
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from labelmill.formats.tfrecord.features import FRAME_CORNERS, IMAGE_CORNERS
from labelmill.model.trainer import RecordLayout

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

    def parse(payload: bytes, layout: RecordLayout, masks: list[bytes]) -> str | None:
        keys = {key: tf.io.FixedLenSequenceFeature((), k, True) for key, k in kinds[layout].items()}
        try:
            with tf.device("CPU"):
                parsed = tf.io.parse_single_example(payload, keys)
                encoded = parsed.get("image/encoded", parsed.get("frame/encoded"))
                for image in filter(None, () if encoded is None else encoded.numpy()[:1]):
                    if tf.io.decode_image(image, channels=3).shape.rank != 3:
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
