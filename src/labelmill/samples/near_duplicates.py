"""The Compare step: find the pictures of a bucket that are kin. docs/splits.md has the rule."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product

import numpy as np
import pyarrow as pa
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from labelmill.model.schema import Count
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
    centred,
    directions,
    spread_out,
    turn,
    turn_boxes,
    usual_turns,
)
from labelmill.storage.tables import Flags, Positions, Table, joined, to_table

# In each round a picture is compared roughly with at most twice so many, and closely with a few.
_BLOCK = 256
_CLOSE_COMPARISONS, _LEAST_EACH, _MOST_EACH = 30_000, 2, 32
# These are correlations: of the features, of the grey levels, and of their fine detail.
_CANDIDATE, _SAME_LEVELS, _SAME_DETAIL, _LIKE_DETAIL = 0.6, 0.9, 0.7, 0.6
_SAME_BOX = 0.5
_BOXES_COMPARED = 40
# A series is a video if neighbours are this close, as a share of the distance half a series away.
_LEAST_FRAMES, _VIDEO_RATIO, _CUT_RATIO = 6, 0.6, 0.75
# These are correlations of the grey levels of two frames.
_SAME_SCENE, _STILL_CAMERA = 0.6, 0.97
# The detail of a panned frame is sought up to one cell of the thumbnail away.
_SHIFTS = np.array(sorted(product((-1, 0, 1), repeat=2), key=any))
_AT_ONCE = 2048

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
    """Returns the scratch name of a table of Link."""
    (round, _), parts = bucket
    signatures = (each for part in parts for each in msgpack.decode(part, type=list[Signature]))
    pictures = Pictures(sorted(signatures, key=lambda each: each.number))
    found = _frames(pictures) if round == BY_NAME else _look_alikes(pictures, round)
    return job.scratch.put_table(joined([to_table(Link, ()), *found]))


def distinct_links(tables: Iterable[Table]) -> Table:
    """Several rounds find the same pair. It keeps its highest grade and weight."""
    links = pa.concat_tables([to_table(Link, ()), *tables]).group_by(
        ["first", "second"], use_threads=False
    )
    highest = links.aggregate([("grade", "max"), ("weight", "max")])
    return joined([highest.rename_columns(Link.__struct_fields__)], ("first", "second"))


def _look_alikes(pictures: Pictures, round: int) -> Iterator[Table]:
    features = np.vstack([pictures.features(rows) for rows in _in_parts(len(pictures))])
    turns = usual_turns(features, round)
    features = turn(features, turns)
    first, second = _candidates(features, round)
    for part in _in_parts(len(first)):
        pair = first[part], second[part]
        levels, detail, shifts = _compare_pixels(*(features[rows, :PIXELS] for rows in pair))
        near = np.flatnonzero((levels >= _SAME_LEVELS) & (detail >= _LIKE_DETAIL))
        pair = pair[0][near], pair[1][near]
        overlap, is_same = _compare_boxes(pictures, pair, turns, shifts[near])
        grades = np.where(is_same & (detail[near] >= _SAME_DETAIL), DUPLICATE, RELATED)
        yield _links(pictures, pair, grades, detail[near] * overlap).filter(overlap >= _SAME_BOX)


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
    squares, pairs = np.einsum("ij,ij->i", features, features), [np.zeros(0, np.int64)]
    for start in range(0, len(rows), _BLOCK):
        own = rows[start : start + _BLOCK]
        others = rows[max(start - _BLOCK // 2, 0) : start + _BLOCK * 3 // 2]
        products = features[own] @ features[others].T
        is_close = (products >= _CANDIDATE * squares[own, None]) & (own[:, None] != others)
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


def _compare_pixels(first: Floats, second: Floats) -> tuple[Floats, Floats, Positions]:
    """Returns the correlations of the levels and of the detail, at the shift that suits best."""
    grids = [each.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE) for each in (first, second)]
    details = [
        4 * g[:, 1:-1, 1:-1] - g[:, :-2, 1:-1] - g[:, 2:, 1:-1] - g[:, 1:-1, :-2] - g[:, 1:-1, 2:]
        for g in grids
    ]
    details = [centred(d.reshape(len(d), -1)).reshape(d.shape) for d in details]
    by_shift = np.array([_correlation(*_overlaps(*details, shift)) for shift in _SHIFTS])
    best, levels = by_shift.argmax(axis=0), np.zeros(len(first), np.float32)
    for number, shift in enumerate(_SHIFTS):
        rows = np.flatnonzero((best == number) & (by_shift[number] >= _LIKE_DETAIL))
        levels[rows] = _correlation(*_overlaps(grids[0][rows], grids[1][rows], shift))
    return levels, by_shift.max(axis=0), _SHIFTS[best]


def _overlaps(first: Floats, second: Floats, shift: Positions) -> tuple[Floats, Floats]:
    """Cut out what the two have in common, if the second shows it so far right and down."""
    side, (right, down) = first.shape[1], shift.tolist()
    return (
        first[:, max(-down, 0) : side - max(down, 0), max(-right, 0) : side - max(right, 0)],
        second[:, max(down, 0) : side - max(-down, 0), max(right, 0) : side - max(-right, 0)],
    )


def _correlation(first: Floats, second: Floats) -> Floats:
    pairs = (first, second), (first, first), (second, second)
    product, *squares = (np.einsum("ijk,ijk->i", *pair) for pair in pairs)
    return np.asarray(product / np.sqrt(squares[0] * squares[1]).clip(1))


def _compare_boxes(
    pictures: Pictures, pair: tuple[Positions, Positions], turns: Positions, shifts: Positions
) -> tuple[NDArray[np.float64], Flags]:
    """Returns the mean best IoU within a class, and whether every box has its match."""
    sides, count = [], len(shifts)
    for rows in pair:
        owners, boxes = pictures.boxes_of(rows)
        sides.append((owners, turn_boxes(boxes, turns[rows][owners])))
    sides[0][1][:, 1:] += np.tile(shifts, 2)[sides[0][0]] * (SCALE // THUMBNAIL_SIDE)
    owners, best = map(
        np.concatenate, zip(_best_ious(*sides), _best_ious(*sides[::-1]), strict=True)
    )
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
    edges = np.flatnonzero(np.diff(pictures.series, prepend=-1, append=-1))
    for start, end in (pair for pair in pairwise(edges) if pair[1] - pair[0] >= _LEAST_FRAMES):
        rows = np.arange(start, end)
        features = np.vstack([pictures.features(rows[part]) for part in _in_parts(len(rows))])
        rows, features = rows[features.any(axis=1)], features[features.any(axis=1)]
        if len(rows) < _LEAST_FRAMES:
            continue
        far = np.median(_distances(features, len(rows) // 2))
        if np.median(_distances(features, 1)) >= _VIDEO_RATIO * far:
            continue
        for step in (1, 2):
            distances = _distances(features, step)
            alike = np.einsum("ij,ij->i", features[step:, :PIXELS], features[:-step, :PIXELS])
            alike, is_close = alike / SCALE**2, distances < _CUT_RATIO * far
            # Before a still camera, the labels tell a new scene from the next frame.
            is_same = alike < _STILL_CAMERA
            still = np.flatnonzero(~is_same & is_close)
            for part in (still[part] for part in _in_parts(len(still))):
                unturned, unmoved = np.zeros(len(pictures), int), np.zeros((len(part), 2), int)
                pair = rows[part], rows[part + step]
                is_same[part] = _compare_boxes(pictures, pair, unturned, unmoved)[1]
            pair, strengths = (rows[:-step], rows[step:]), (1 - distances / far / 2).clip(0)
            links = _links(
                pictures, pair, np.where(is_same & is_close, NEIGHBOUR, RELATED), strengths
            )
            yield links.filter(is_close | (alike >= _SAME_SCENE))


def _distances(features: Floats, step: int) -> NDArray[np.float64]:
    squares = np.einsum("ij,ij->i", features, features).astype(np.float64)
    products = np.einsum("ij,ij->i", features[step:], features[:-step])
    return np.asarray(np.sqrt(squares[step:] + squares[:-step] - 2 * products))


def _links(
    pictures: Pictures, pair: tuple[Positions, Positions], grades: Positions, strengths: np.ndarray
) -> Table:
    """A strength runs from 0 to 1."""
    weights = 1 + 20 * (grades > RELATED) + (100 * strengths * strengths).round()
    columns = pictures.numbers[pair[0]], pictures.numbers[pair[1]], grades, weights
    return pa.table([column.astype(np.int32) for column in columns], Link.__struct_fields__)


def _in_parts(count: int) -> list[Positions]:
    return [np.arange(start, min(start + _AT_ONCE, count)) for start in range(0, count, _AT_ONCE)]
