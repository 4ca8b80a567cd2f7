"""The one detector of duplicates: identical files, augmented copies and near-identical images."""

from array import array

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import compute as pc

from labelmill.model.schema import Sample
from labelmill.samples.facts import THUMBNAIL_SIDE, Facts
from labelmill.storage.images import turn_upright
from labelmill.storage.tables import Positions, Table, first_positions, flags_of, group_numbers

_ROBOFLOW = r"(?P<original>[^/]+)\.rf\.[0-9A-Za-z]+(?:\.\w+)?$"
_STEPS = np.arange(THUMBNAIL_SIDE)
_COSINES = np.cos(np.pi * np.outer(_STEPS, _STEPS + 0.5) / THUMBNAIL_SIDE)
_BY_FREQUENCY = np.argsort(np.add.outer(_STEPS, _STEPS).ravel(), kind="stable")
# Unrelated pictures differ in about half of the 256 bits.
_MOST_DIFFERING = 40
# Two hashes are compared only if they agree in one band, and with only so many of its holders.
_BANDS, _MOST_COMPARED = 8, 32
_LEAST_CONTRAST = 1.3


def identical_images(images: Table) -> Positions:
    """Number the rows, so that those with the same file bytes and the same tile share a number."""
    return group_numbers(images["sha256"], images["corner"])


def copies_of_one_picture(images: Table) -> Positions:
    """For each row, the first that is an identical file, a Roboflow copy or a tile of its image."""
    pictures = pc.coalesce(images["picture"], images["key"])
    originals = pc.struct_field(pc.extract_regex(pictures, _ROBOFLOW), "original")
    starts, ends = [], []
    for columns in ([images["sha256"]], [originals], [images["source"], images["picture"]]):
        rows = np.flatnonzero((numbers := group_numbers(*columns)) >= 0)
        firsts = rows[first_positions(numbers[rows])]
        starts.append(rows[rows != firsts])
        ends.append(firsts[rows != firsts])
    return components(len(images), np.concatenate(starts), np.concatenate(ends))


def components(count: int, starts: Positions, ends: Positions) -> Positions:
    """For each of `count` nodes, find the lowest that these links connect it with."""
    leaders = array("q", range(count))

    def leader(node: int) -> int:
        while leaders[node] != node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    for start, end in zip(starts.data, ends.data, strict=True):
        low, high = sorted((leader(start), leader(end)))
        leaders[high] = low
    result = np.asarray(leaders)
    while not np.array_equal(further := result[result], result):
        result = further
    return result


def perceptual_hash(facts: Facts, sample: Sample) -> bytes | None:
    """The signs of the thumbnail's frequencies, the lowest first. A blank picture has none."""
    if not (facts.thumbnail and sample.framing):
        return None
    image = Image.frombytes("L", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), facts.thumbnail)
    pixels = np.asarray(turn_upright(image, facts.orientation if sample.framing.is_turned else 1))
    if pixels.std() < _LEAST_CONTRAST:
        return None
    frequencies = (_COSINES @ (pixels - pixels.mean()) @ _COSINES.T).ravel()[_BY_FREQUENCY]
    return np.packbits(frequencies > 1e-6).tobytes()


def near_duplicates(images: Table) -> Positions:
    """For each row, find the first that looks like it. That is the row itself if none does."""
    rows = np.flatnonzero(flags_of(images["likeness"].is_valid()))
    packed = images["likeness"].take(rows).cast(pa.binary(32)).combine_chunks()
    hashes = np.frombuffer(packed.buffers()[1] or b"", np.uint16, 16 * len(rows)).reshape(-1, 16)
    firsts = np.arange(len(images))
    for band in hashes.T[:_BANDS]:
        order = band.argsort(kind="stable")
        places, starts = np.arange(len(rows)), band[order].searchsorted(band[order])
        for step in range(_MOST_COMPARED):
            places = places[starts[places] + step < places]
            copies, others = order[places], order[starts[places] + step]
            bits = np.unpackbits((hashes[copies] ^ hashes[others]).view(np.uint8), axis=1)
            is_near = bits.sum(axis=1) <= _MOST_DIFFERING
            np.minimum.at(firsts, rows[copies[is_near]], rows[others[is_near]])
    return firsts
