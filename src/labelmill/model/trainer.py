"""What is known of a trainer, as plain data. Its module in trainers/ fills this in."""

from enum import Enum


class RecordLayout(Enum):
    """The three sets of keys that trainers read. The values are their names in messages."""

    IMAGE = "image/* records"
    FRAME_PATH = "frame/* records that name their images"
    FRAME_IMAGE = "frame/* records that hold their images"
