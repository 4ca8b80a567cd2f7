"""From the rows of a Parquet shard to objects and images."""

import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import from_slots
from labelmill.model.schema import Box, Object

# A value is stored as its length in four bytes and then its bytes. A page's header may come first.
_IMAGE = re.compile(rb"(.{4})(?=\xff\xd8\xff|\x89PNG)", re.S)
_MOST_HEADER_BYTES = 256


def objects_of(
    row: Mapping[str, Any], classes: Sequence[str], points: Sequence[str]
) -> list[Object]:
    """`classes` are the names of the ClassLabel, and `points` those of the keypoint slots."""
    columns, objects = row["objects"], []
    for values in zip(*columns.values(), strict=True):
        fields = dict(zip(columns, values, strict=True))
        if not 0 <= fields["category"] < len(classes):
            raise BadInputError(f"category {fields['category']} is not among the classes")
        x, y, width, height = fields["bbox"]
        counts = fields.get("segmentation")
        runs = masks.from_counts(counts.encode(), row["width"], row["height"]) if counts else None
        objects.append(
            Object(
                classes[fields["category"]],
                # float32 is good to a thousandth of a pixel.
                Box(*(round(edge, 3) for edge in (x, y, x + width, y + height))),
                runs,
                crowd=bool(fields.get("is_crowd")),
                area=fields.get("area"),
                id=fields.get("id"),
                keypoints=from_slots(fields["keypoints"], points) if "keypoints" in fields else (),
            )
        )
    return objects


def image_spans(file: IO[bytes], chunk: Any) -> list[tuple[int, int]]:
    """Find where each image of a row group starts and ends, in a shard that labelmill wrote.

    `chunk` is the metadata of the column of bytes, which is stored plain. pyarrow would read all
    images of the group in order to give one.
    """
    spans, position = [], chunk.data_page_offset
    for _ in range(chunk.num_values):
        file.seek(position)
        if not (found := _IMAGE.search(file.read(_MOST_HEADER_BYTES))):
            break
        start = position + found.end()
        position = start + int.from_bytes(found[1], "little")
        spans.append((start, position))
    end = chunk.data_page_offset + chunk.total_compressed_size
    if len(spans) != chunk.num_values or position != end:
        raise BadInputError("the images of its row group are damaged")
    return spans
