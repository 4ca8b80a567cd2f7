"""The image size that a task's percentages are of."""

import io
import warnings
from contextlib import suppress
from typing import Any

from PIL import Image

from labelmill.formats.base import ReadContext
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_SIDE
from labelmill.model.schema import ImageRef, Size
from labelmill.model.text import parse_number
from labelmill.storage.images import inspect_image

_HEAD_BYTES = 1 << 16


def declared_size(result: dict[str, Any]) -> Size | None:
    try:
        width, height = (
            int(parse_number(result.get(f"original_{side}"), side)) for side in ("width", "height")
        )
    except BadInputError:
        return None
    return (width, height) if 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE else None


def true_size(image: ImageRef, declared: Size | None, context: ReadContext) -> Size:
    """The declared size is that of a preview, or a script's guess, too often to be trusted."""
    storage, exif = context.scratch.storage, context.settings.exif
    if declared and exif == "auto":
        head = storage.root(image.root).read(image.path, 0, min(_HEAD_BYTES, image.size))
        if _stored_size(head) == declared:
            return declared
    header = inspect_image(storage.read_image(image))
    return header.labelled_size(declared or (0, 0), exif)


def _stored_size(head: bytes) -> Size | None:
    # Whatever is wrong here, reading the whole file will say.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(head), formats=("JPEG", "PNG")).size
    return None
