"""A colour for each class."""

from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

FAULT_COLOUR = "#ff2d55"
_FIRST = ("#4cc9f0", "#ffd23f", "#7ae582", "#c8a2ff", "#ff9f45")
_MOST_COLOURS = 256
# In Oklab, a colour is light enough for dark text, darker than a white backdrop, and far enough
# from the red of a fault.
_LIGHTNESS, _LEAST_FROM_FAULT = (0.6, 0.93), 0.16
_RGB_TO_LMS = np.array([[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]])
_LMS_TO_OKLAB = np.array([[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]])


def class_colours(names: Sequence[str]) -> dict[str, str]:
    """Each colour is the one farthest from all before it, so the first classes differ most."""
    colours = list(_FIRST)
    grid = np.array(list(product(range(0, 256, 17), repeat=3)))
    lab = _to_lab(grid)
    is_usable = (_LIGHTNESS[0] < lab[:, 0]) & (lab[:, 0] < _LIGHTNESS[1])
    is_usable &= _distance(lab, FAULT_COLOUR) > _LEAST_FROM_FAULT
    gaps = np.min([_distance(lab, colour) for colour in colours], axis=0) * is_usable
    while len(colours) < min(len(names), _MOST_COLOURS):
        colours.append("#" + bytes(grid[gaps.argmax()].tolist()).hex())
        gaps = np.minimum(gaps, _distance(lab, colours[-1]))
    return dict(zip(names, cycle(colours), strict=False))


def _distance(lab: NDArray[np.float64], colour: str) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm(lab - _to_lab(np.array([ImageColor.getrgb(colour)])), axis=1))


def _to_lab(rgb: NDArray[np.int64]) -> NDArray[np.float64]:
    linear = ((rgb / 255 + 0.055) / 1.055) ** 2.4
    return np.asarray(np.cbrt(linear @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T)
