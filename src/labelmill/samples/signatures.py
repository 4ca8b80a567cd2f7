"""What the search for near-duplicates knows of a picture, and the buckets that it goes into.

All arithmetic here is on whole numbers that floats hold exactly, so every processor agrees.
"""

import hashlib
import math
import zlib
from array import array
from collections.abc import Iterator, Sequence
from functools import cache
from operator import mul

import numpy as np
from msgspec import Struct, msgpack, structs
from numpy.typing import NDArray
from PIL import Image

from labelmill.model.schema import Sample
from labelmill.samples.facts import THUMBNAIL_SIDE, Facts
from labelmill.storage.images import turn_upright
from labelmill.storage.tables import Positions

Floats = NDArray[np.float32]
Bucket = tuple[int, int]
"""The number of a round of the search, and that of a bucket in it."""

# Each round hashes the pictures in another way. One more, BY_NAME, puts them in name order.
ROUNDS = BY_NAME = 6
PICTURES_PER_BUCKET = 32_768
# A box's corners run from 0 to this, and a picture's features have this length.
SCALE = 2048
PIXELS, _LABEL_SIDE = THUMBNAIL_SIDE**2, 8
FEATURES = PIXELS + _LABEL_SIDE**2
_MOST_BOXES = 200
_AT_ONCE = 512
# A picture whose grey levels spread less than this is blank.
_LEAST_SPREAD = 1.3


class Signature(Struct, array_like=True, gc=False):
    number: int
    """The picture's place in name order."""
    series: int
    """It is the same for names that differ only in their last number."""
    thumbnail: bytes
    boxes: bytes
    """Each box is a hash of its class and its four corners, as 16-bit numbers."""
    is_predicted: bool = False


def signature(sample: Sample, facts: Facts, is_turned: bool, number: int, series: int) -> Signature:
    """`sample` is in the pixels of its image, which has a thumbnail."""
    thumbnail, boxes = facts.thumbnail or b"", array("h")
    if is_turned:
        stored = Image.frombytes("L", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), thumbnail)
        thumbnail = turn_upright(stored, facts.orientation).tobytes()
    scales = (SCALE / sample.image.width, SCALE / sample.image.height) * 2
    for item in sample.objects[:_MOST_BOXES]:
        corners = map(mul, structs.astuple(item.box), scales)
        boxes.append(_class_hash(item.name))
        boxes.extend([round(v) if 0 < v < SCALE else SCALE * (v > 0) for v in corners])
    return Signature(number, series, thumbnail, boxes.tobytes(), sample.is_predicted)


def into_buckets(signatures: Sequence[Signature], pictures: int) -> Iterator[tuple[Bucket, bytes]]:
    """Yield each bucket with its signatures, encoded. The dataset has so many `pictures`."""
    if not signatures:
        return
    bits = max(math.ceil(math.log2(pictures / PICTURES_PER_BUCKET)), 0)
    if not bits:
        everything = msgpack.encode(signatures)
        yield from (((round, 0), everything) for round in range(ROUNDS + 1))
        return
    features = Pictures(signatures).features()
    for round in range(ROUNDS + 1):
        if round == BY_NAME:
            buckets = np.array([each.number // PICTURES_PER_BUCKET for each in signatures])
        else:
            turned = turn(features, usual_turns(features, round))
            buckets = (turned @ directions(round, "buckets", bits) > 0) @ (1 << np.arange(bits))
        for bucket in np.unique(buckets).tolist():
            members = [signatures[n] for n in np.flatnonzero(buckets == bucket).tolist()]
            yield (round, bucket), msgpack.encode(members)


class Pictures:
    """Signatures as arrays."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.numbers = np.array([each.number for each in signatures], np.int64)
        self.series = np.array([each.series for each in signatures], np.int64)
        pixels = np.frombuffer(b"".join(each.thumbnail for each in signatures), np.uint8)
        self.pixels = pixels.reshape(-1, PIXELS)
        self.boxes = np.frombuffer(b"".join(s.boxes for s in signatures), np.int16).reshape(-1, 5)
        self.counts = np.array([len(each.boxes) // 10 for each in signatures], np.int64)
        self.is_predicted = np.array([each.is_predicted for each in signatures], bool)
        self._starts = self.counts.cumsum() - self.counts

    def __len__(self) -> int:
        return len(self.numbers)

    def boxes_of(self, rows: Positions) -> tuple[Positions, NDArray[np.int64]]:
        """Returns for each of their boxes its picture's place in `rows`, and the box."""
        owners, places = spread_out(self.counts[rows])
        return owners, self.boxes[self._starts[rows][owners] + places].astype(np.int64)

    def features(self) -> Floats:
        """The grey levels, and at half their weight a map of the boxes' centres.

        The map keeps a still camera's scenes in order, where the pixels hardly differ.
        """
        features = np.empty((len(self), FEATURES), np.float32)
        for rows in in_parts(len(self)):
            features[rows] = self._features(rows)
        return features

    def _features(self, rows: Positions) -> Floats:
        owners, boxes = self.boxes_of(rows)
        (columns, across), (lines, down) = (_nearest_cells(boxes[:, n::2].sum(1)) for n in (1, 2))
        places = (owners * _LABEL_SIDE + lines[:, None]) * _LABEL_SIDE + columns
        spots = (down[:, None] * across).ravel()
        labels = np.bincount(places.ravel(), spots, len(rows) * _LABEL_SIDE**2)
        labels = labels.reshape(len(rows), -1)
        pixels = centred(self.pixels[rows], _LEAST_SPREAD)
        return np.hstack([pixels, _with_length(labels, SCALE / 2) * pixels.any(1, keepdims=True)])


def centred(values: NDArray[np.generic], least_spread: float = 0) -> Floats:
    """Give each row a mean of 0 and the length SCALE. A row that hardly varies becomes zeros."""
    spread, count = values.astype(np.float64), values.shape[1]
    totals = spread.sum(axis=1, keepdims=True)
    spread *= count
    spread -= totals
    return _with_length(spread, SCALE, least_spread * count**1.5)


def usual_turns(features: Floats, round: int) -> Positions:
    """Choose for each picture one of the eight flips and turns. Its copies mostly end up alike.

    The first round turns none, because the frames of a fast pan may not end up alike.
    """
    if round == 0:
        return np.zeros(len(features), np.int64)
    direction = directions(round, "turns", 1)[:, 0]
    return np.asarray(np.argmax(features @ direction[TURNS.argsort(axis=1)].T, axis=1))


def turn(features: Floats, turns: Positions) -> Floats:
    turned = np.empty_like(features)
    for number, order in enumerate(TURNS[:, : features.shape[1]]):
        rows = np.flatnonzero(turns == number)
        turned[rows] = features[rows].take(order, axis=1)
    return turned


def turn_boxes(boxes: NDArray[np.int64], turns: Positions) -> NDArray[np.int64]:
    """Bit 0 of a turn mirrors, bit 1 turns upside down, and bit 2 then swaps the axes."""
    for bit, low, high in ((1, 1, 3), (2, 2, 4)):
        rows = np.flatnonzero(turns & bit)
        boxes[rows, low], boxes[rows, high] = SCALE - boxes[rows, high], SCALE - boxes[rows, low]
    return np.where((turns & 4)[:, None], boxes[:, [0, 2, 1, 4, 3]], boxes)


@cache
def directions(round: int, purpose: str, count: int) -> Floats:
    """Random directions, one a column, which are the same in every release of NumPy."""
    drawn = hashlib.shake_128(f"{round} {purpose}".encode()).digest(FEATURES * count)
    return (np.frombuffer(drawn, np.uint8) % 2 * np.float32(2) - 1).reshape(FEATURES, count)


def spread_out(counts: Positions) -> tuple[Positions, Positions]:
    """For lists of these lengths laid end to end, give each item's list and its place in that."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def in_parts(count: int) -> list[Positions]:
    """Divide so many positions into parts, so that the arrays made for one stay small."""
    return [np.arange(start, min(start + _AT_ONCE, count)) for start in range(0, count, _AT_ONCE)]


def _nearest_cells(doubled_centres: Positions) -> tuple[Positions, Positions]:
    """Give the two cells of the map that share each centre along one axis, and their shares."""
    centres = doubled_centres * 128 // SCALE
    cells = ((centres - 16) // 32).clip(0, _LABEL_SIDE - 2) + np.arange(2)[:, None]
    return cells, (32 - abs(centres - 16 - 32 * cells)).clip(0)


def _with_length(rows: np.ndarray, length: float, least: float = 0) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    scaled = rows * float(length)
    scaled /= np.where(lengths > least, lengths, np.inf)
    return np.asarray(np.rint(scaled, out=scaled), np.float32)


@cache
def _class_hash(name: str) -> int:
    return zlib.crc32(name.casefold().encode()) % SCALE


def _turned_order(side: int, turn: int) -> Positions:
    grid = np.arange(side**2).reshape(side, side)[
        :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1
    ]
    return (grid.T if turn & 4 else grid).ravel()


TURNS = np.array(
    [
        np.r_[_turned_order(THUMBNAIL_SIDE, n), PIXELS + _turned_order(_LABEL_SIDE, n)]
        for n in range(8)
    ]
)
"""For each flip or turn, the order that it puts the features in."""
