"""TensorFlow decodes only the start of a regular JPEG. Nothing that it would refuse gets by."""

import random

from labelmill.formats.tfrecord.example import blobs, encode_example, floats, integers, texts
from labelmill.model.errors import BadInputError
from labelmill.model.trainer import RecordLayout
from labelmill.rules.tensorflow_ops import tensorflow_parser
from labelmill.storage.strict import verify_image
from tests.support.datasets import image_bytes


def is_refused(jpeg):
    try:
        verify_image(jpeg)
    except BadInputError:
        return True
    record = encode_example({"image/encoded": blobs([jpeg])})
    return bool(tensorflow_parser()(record, RecordLayout.IMAGE, []))


def test_a_jpeg_that_tensorflow_cannot_decode_whole_is_refused():
    import tensorflow as tf

    rng, failures = random.Random(3), 0
    sound = [image_bytes((96, 160), progressive=flag) for flag in (False, True)]
    sound.append(image_bytes((96, 160), restart_marker_rows=1))
    assert not any(map(is_refused, sound))
    for _ in range(900):
        data = bytearray(rng.choice(sound))
        place = rng.randrange(len(data))
        data[place : place + rng.choice([1, 2, 300])] = rng.choice(
            [b"", b"\xff", b"\0"]
        ) + rng.randbytes(1)
        try:
            tf.io.decode_image(bytes(data), channels=3)
        except tf.errors.OpError:
            failures += 1
            assert is_refused(bytes(data))
    assert failures > 100


def test_features_are_encoded_as_tensorflow_encodes_them():
    import tensorflow as tf

    values = {"int64_list": [0, True, 127, 128, -1, 2**40], "float_list": [0.1, 1e39, -3]}
    lists = {"int64_list": integers, "float_list": floats, "bytes_list": blobs}
    for kind, given in [
        *values.items(),
        ("bytes_list", [b"", b"x" * 20_000]),
        *((k, []) for k in lists),
    ]:
        theirs = tf.train.Feature(
            **{kind: {"value": [v if isinstance(v, bytes | float) else int(v) for v in given]}}
        )
        expected = tf.train.Example(features={"feature": {"é": theirs}}).SerializeToString()
        assert encode_example({"é": lists[kind](given)}) == expected
    assert encode_example({"a": texts(["中"])}) == encode_example({"a": blobs(["中".encode()])})
