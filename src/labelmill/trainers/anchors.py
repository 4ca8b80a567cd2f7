"""Anchor boxes, by k-means on sizes with IoU as the measure of likeness."""

import numpy as np
from numpy.typing import NDArray

Sizes = NDArray[np.float64]

_RESTARTS, _MOST_STEPS = 8, 100
# More boxes than this no longer move the centres.
_MOST_BOXES = 20_000


def overlaps(sizes: Sizes, anchors: Sizes) -> Sizes:
    """The IoU of each box with each anchor, when they share a corner."""
    shared = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    ious: Sizes = shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)
    return ious


def mean_iou(sizes: Sizes, anchors: Sizes) -> float:
    return float(overlaps(sizes, anchors).max(axis=1).mean())


def fit_anchors(sizes: Sizes, count: int, seed: int) -> Sizes:
    """Return the smallest anchor first. There must be at least `count` distinct sizes."""
    random = np.random.default_rng(seed)
    # Sorting makes the result independent of the order in which boxes were read.
    sizes = sizes[np.lexsort(sizes.T)]
    if len(sizes) > _MOST_BOXES:
        sizes = random.choice(sizes, _MOST_BOXES, replace=False)
    tries = (_refine(sizes, _spread(sizes, count, random)) for _ in range(_RESTARTS))
    best = max(tries, key=lambda anchors: mean_iou(sizes, anchors))
    return best[np.argsort(best.prod(axis=1), kind="stable")]


def _spread(sizes: Sizes, count: int, random: np.random.Generator) -> Sizes:
    """k-means++: each start is likely to be unlike those before it."""
    anchors = sizes[random.integers(len(sizes), size=1)]
    while len(anchors) < count:
        weights = (1 - overlaps(sizes, anchors).max(axis=1)).clip(1e-9) ** 2
        anchors = np.vstack([anchors, random.choice(sizes, p=weights / weights.sum())])
    return anchors


def _refine(sizes: Sizes, anchors: Sizes) -> Sizes:
    best, best_fit = anchors, 0.0
    for _ in range(_MOST_STEPS):
        ious = overlaps(sizes, anchors)
        if (fit := float(ious.max(axis=1).mean())) > best_fit:
            best, best_fit = anchors, fit
        nearest = ious.argmax(axis=1)
        members = (sizes[nearest == n] for n in range(len(anchors)))
        pairs = zip(members, anchors, strict=True)
        moved = np.array([np.median(own, axis=0) if len(own) else old for own, old in pairs])
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return best
