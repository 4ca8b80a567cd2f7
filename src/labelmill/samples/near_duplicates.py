"""The Compare step: find the near-duplicates and video frames among a bucket's pictures."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from labelmill.model.schema import Count
from labelmill.samples.alignment import Match, align
from labelmill.samples.facts import THUMBNAIL_SIDE
from labelmill.samples.job import ReadJob
from labelmill.samples.signatures import (
    BY_NAME,
    PIXELS,
    SCALE,
    Bucket,
    Floats,
    Pictures,
    Signature,
    directions,
    in_parts,
    spread_out,
    turn,
    turn_boxes,
    usual_turns,
)
from labelmill.storage.tables import Flags, Positions, Table, joined, to_table

# In each round a picture is compared roughly with at most twice so many, and closely with a few.
_BLOCK = 256
_CLOSE_COMPARISONS, _LEAST_EACH, _MOST_EACH = 30_000, 2, 32
# The features of a candidate correlate so well. A small set has the time to try weaker ones.
_CANDIDATE, _WEAK_CANDIDATE = 0.6, 0.3
# These are correlations of the grey levels, and of their fine detail.
_SAME_LEVELS, _SAME_DETAIL, _LIKE_DETAIL = 0.9, 0.7, 0.6
# Predicted boxes may be wrong, so with this much detail a labelled picture's copy needs none right.
_COPIED_DETAIL = 0.98
# A shift must add this much to the correlation of the detail to show that the camera moved.
_PAN_GAIN, _PAN_LEVELS, _PAN_DETAIL = 0.2, 0.85, 0.5
# Unless their names are neighbours, a pan's frames need more detail or some labels in common.
_SURE_PAN_DETAIL, _PANNED_BOX = 0.8, 0.25
_DUPLICATE_SHIFT = SCALE // THUMBNAIL_SIDE
_SAME_BOX = 0.5
_BOXES_COMPARED = 40
# A series is a video if neighbours are this close, as a share of the distance half a series away.
_LEAST_FRAMES, _VIDEO_RATIO, _CUT_RATIO = 6, 0.6, 0.75
# These are correlations of the grey levels of two frames.
_SAME_SCENE, _STILL_CAMERA = 0.6, 0.97

RELATED, NEIGHBOUR, DUPLICATE = range(3)
"""The grades of a link. A draw keeps all three together, and the last two count as a leak."""


class Link(Struct, gc=False):
    first: Count
    second: Count
    """Both are numbers of pictures."""
    grade: Count
    weight: Count
    """It is higher for pictures that are more alike."""


def compare_bucket(bucket: tuple[Bucket, Iterable[bytes]], job: ReadJob) -> str:
    """Returns the scratch name of a table of Link, or "" if there are no links."""
    (round, _), parts = bucket
    signatures = (each for part in parts for each in msgpack.decode(part, type=list[Signature]))
    pictures = Pictures(sorted(signatures, key=lambda each: each.number))
    found = _frames(pictures) if round == BY_NAME else _look_alikes(pictures, round)
    links = joined([to_table(Link, ()), *found])
    return job.scratch.put_table(links) if len(links) else ""


def distinct_links(tables: Iterable[Table]) -> Table:
    """Several rounds find the same pair. It keeps its highest grade and weight."""
    links = pa.concat_tables([to_table(Link, ()), *tables]).group_by(
        ["first", "second"], use_threads=False
    )
    highest = links.aggregate([("grade", "max"), ("weight", "max")])
    return joined([highest.rename_columns(Link.__struct_fields__)], ("first", "second"))


def _look_alikes(pictures: Pictures, round: int) -> Iterator[Table]:
    features, turns = pictures.features(), np.zeros(len(pictures), np.int64)
    for part in in_parts(len(pictures)):
        turns[part] = usual_turns(features[part], round)
        features[part] = turn(features[part], turns[part])
    first, second = _candidates(features, round)
    for part in in_parts(len(first)):
        pair = first[part], second[part]
        match = align(*(features[rows, :PIXELS] for rows in pair))
        is_alike = (match.levels >= _SAME_LEVELS) & (match.detail >= _LIKE_DETAIL)
        near = np.flatnonzero(is_alike | _is_panned(match))
        pair, match = (pair[0][near], pair[1][near]), match.take(near)
        overlap, is_same = _compare_boxes(pictures, pair, turns, match.shifts)
        is_mixed = pictures.is_predicted[pair[0]] != pictures.is_predicted[pair[1]]
        is_copy = is_mixed & (match.detail >= _COPIED_DETAIL)
        is_same |= is_copy
        is_same &= (match.levels >= _SAME_LEVELS) & (match.detail >= _SAME_DETAIL)
        is_same &= abs(match.shifts).max(axis=1) <= _DUPLICATE_SHIFT
        is_pan = _is_panned(match) & ((match.detail >= _SURE_PAN_DETAIL) | (overlap >= _PANNED_BOX))
        strengths = _strengths(match) * overlap.clip(_SAME_BOX)
        links = _links(pictures, pair, np.where(is_same, DUPLICATE, RELATED), strengths)
        yield links.filter((overlap >= _SAME_BOX) | is_pan | is_copy)


def _strengths(match: Match) -> Floats:
    """Frames that needed less of a shift are closer in time."""
    return np.asarray((match.detail + match.unmoved_detail.clip(0)) / 2)


def _is_panned(match: Match) -> Flags:
    """Whether the camera moved over one scene."""
    is_moved = match.detail >= match.unmoved_detail + _PAN_GAIN
    return np.asarray(is_moved & (match.detail >= _PAN_DETAIL) & (match.levels >= _PAN_LEVELS))


def _candidates(features: Floats, round: int) -> tuple[Positions, Positions]:
    """Pair each picture with the few that are closest to it, of those near it in a random tree."""
    rows = np.flatnonzero(features.any(axis=1))
    depth = max(len(rows) // _BLOCK, 1).bit_length()
    heights, leaves = features @ directions(round, "tree", depth), np.zeros(len(rows), np.int64)
    # Each level halves its parts at the median, so a crowd of like pictures is divided too.
    for level in range(depth):
        order = np.lexsort((heights[rows, level], leaves))
        rows, leaves = rows[order], leaves[order]
        middles = leaves.searchsorted(leaves) + leaves.searchsorted(leaves, "right")
        leaves = 2 * leaves + (2 * np.arange(len(rows)) >= middles)
    most = min(max(_CLOSE_COMPARISONS // len(features), _LEAST_EACH), _MOST_EACH)
    least = _CANDIDATE if most == _LEAST_EACH else _WEAK_CANDIDATE
    squares, pairs = np.einsum("ij,ij->i", features, features), [np.zeros(0, np.int64)]
    for start in range(0, len(rows), _BLOCK):
        own = rows[start : start + _BLOCK]
        others = rows[max(start - _BLOCK // 2, 0) : start + _BLOCK * 3 // 2]
        products = features[own] @ features[others].T
        is_close = (products >= least * squares[own, None]) & (own[:, None] != others)
        asking = np.flatnonzero(is_close.any(axis=1))
        # The place among `others` breaks ties, so that no sort's own order matters.
        distances = (squares[others] - 2 * products[asking]).astype(np.int64) * 2 * _BLOCK
        distances = np.where(is_close[asking], distances + np.arange(len(others)), 1 << 62)
        nearest = distances.argpartition(min(most, len(others)) - 1, axis=1)[:, :most]
        ends = np.broadcast_arrays(own[asking, None], others[nearest])
        chosen = is_close[asking[:, None], nearest]
        pairs.append((np.minimum(*ends) * len(features) + np.maximum(*ends))[chosen])
    first, second = np.divmod(np.unique(np.concatenate(pairs)), len(features))
    return first, second


def _compare_boxes(
    pictures: Pictures, pair: tuple[Positions, Positions], turns: Positions, shifts: Positions
) -> tuple[NDArray[np.float64], Flags]:
    """Returns the mean best IoU within a class, and whether every box has its match."""
    sides, count = [], len(shifts)
    for rows in pair:
        owners, boxes = pictures.boxes_of(rows)
        sides.append((owners, turn_boxes(boxes, turns[rows][owners])))
    sides[0][1][:, 1:] += np.tile(shifts, 2)[sides[0][0]]
    forth, back = _best_ious(sides[0], sides[1]), _best_ious(sides[1], sides[0])
    owners, best = np.r_[forth[0], back[0]], np.r_[forth[1], back[1]]
    compared = np.bincount(owners, minlength=count)
    means = np.where(compared, np.bincount(owners, best, count) / compared.clip(1), 1)
    return means, np.bincount(owners, best < _SAME_BOX, count) == 0


def _best_ious(
    own: tuple[Positions, Positions], others: tuple[Positions, Positions]
) -> tuple[Positions, NDArray[np.float64]]:
    """For each pair's first boxes, find the best IoU among the other picture's of their class."""
    is_compared = np.arange(len(own[0])) - own[0].searchsorted(own[0]) < _BOXES_COMPARED
    owners, boxes = own[0][is_compared], own[1][is_compared]
    keys, wanted = others[0] * SCALE + others[1][:, 0], owners * SCALE + boxes[:, 0]
    order = keys.argsort(kind="stable")
    starts = keys[order].searchsorted(wanted)
    asking, places = spread_out(keys[order].searchsorted(wanted, "right") - starts)
    first, second = boxes[asking].T[1:], others[1][order[starts[asking] + places]].T[1:]
    # A box counts as one unit larger, so that even one without area matches its copy.
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + 1).clip(0)
    areas = [abs(box[2:] - box[:2] + 1).prod(axis=0) for box in (first, second)]
    best = np.zeros(len(boxes))
    np.maximum.at(best, asking, shared.prod(0) / (areas[0] + areas[1] - shared.prod(0)).clip(1))
    return owners, best


def _frames(pictures: Pictures) -> Iterator[Table]:
    """Link each frame of a video with the next two, unless the scene changes between them."""
    features = pictures.features()
    pixels, series, counts = features[:, :PIXELS], pictures.series, pictures.counts
    edges, far = np.flatnonzero(np.diff(series, prepend=-1, append=-1)), np.zeros(len(pictures))
    for start, end in pairwise(edges.tolist()):
        far[start:end] = _far_distance(features[start:end]) if end - start >= _LEAST_FRAMES else 0
    unturned, is_shown = np.zeros(len(pictures), np.int64), np.asarray(features.any(axis=1))
    for step in (1, 2):
        alike = np.einsum("ij,ij->i", pixels[step:], pixels[:-step]) / SCALE**2
        distances, in_video = _distances(features, step), far[step:] > 0
        is_tried = (series[step:] == series[:-step]) & is_shown[step:] & is_shown[:-step]
        tried = np.flatnonzero(is_tried & (in_video | (alike >= _WEAK_CANDIDATE)))
        for rows in (tried[part] for part in in_parts(len(tried))):
            pair, match = (rows, rows + step), align(pixels[rows], pixels[rows + step])
            is_panned = _is_panned(match)
            is_close = distances[rows] < _CUT_RATIO * far[rows]
            # The boxes tell a new scene from the next frame. If the camera moved, their count does.
            has_moved = (alike[rows] < _STILL_CAMERA) & (match.unmoved_detail < _LIKE_DETAIL)
            is_same = (is_panned | has_moved) & (counts[rows] == counts[rows + step])
            still = np.flatnonzero(~is_same & (is_close | is_panned))
            ends = rows[still], rows[still] + step
            is_same[still] = _compare_boxes(pictures, ends, unturned, match.shifts[still])[1]
            grades = np.where(is_same & (is_close | is_panned & in_video[rows]), NEIGHBOUR, RELATED)
            strengths = (1 - distances[rows] / far[rows].clip(1) / 2).clip(0)
            links = _links(pictures, pair, grades, np.where(is_close, strengths, _strengths(match)))
            yield links.filter(is_close | is_panned | in_video[rows] & (alike[rows] >= _SAME_SCENE))


def _far_distance(features: Floats) -> float:
    """Returns the usual distance of frames half a series apart, or 0 if it is not a video."""
    is_shown = features.any(axis=1)
    features = features if is_shown.all() else features[is_shown]
    if len(features) < _LEAST_FRAMES:
        return 0
    far = float(np.median(_distances(features, len(features) // 2)))
    return far if np.median(_distances(features, 1)) < _VIDEO_RATIO * far else 0


def _distances(features: Floats, step: int) -> NDArray[np.float64]:
    squares = np.einsum("ij,ij->i", features, features).astype(np.float64)
    products = np.einsum("ij,ij->i", features[step:], features[:-step])
    return np.asarray(np.sqrt(squares[step:] + squares[:-step] - 2 * products))


def _links(
    pictures: Pictures, pair: tuple[Positions, Positions], grades: Positions, strengths: np.ndarray
) -> Table:
    """A strength runs from 0 to 1. The weight rises steeply, so the closest frames count most."""
    weights = 1 + 20 * (grades > RELATED) + (10 / (1.01 - strengths.clip(0, 1)) - 10).round()
    columns = pictures.numbers[pair[0]], pictures.numbers[pair[1]], grades, weights
    return pa.table([column.astype(np.int32) for column in columns], Link.__struct_fields__)
