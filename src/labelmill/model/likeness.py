"""Perceptual hashes, which differ little between re-encoded, resized and recoloured copies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

HASH_SIDE = 32
# The signs of the 16 x 16 lowest frequencies. Unrelated pictures differ in about half of them.
_KEPT, _MOST_DIFFERING = 16, 40
_COSINES = np.cos(np.pi * np.outer(np.arange(_KEPT), np.arange(HASH_SIDE) + 0.5) / HASH_SIDE)
_BY_FREQUENCY = np.argsort(np.add.outer(np.arange(_KEPT), np.arange(_KEPT)).ravel(), kind="stable")
# Two hashes are compared only if they agree in one band, and with only so many of its holders.
_BAND_BITS, BANDS, _MOST_COMPARED = 16, 8, 32
_LEAST_CONTRAST = 0.005


def perceptual_hash(image: Image.Image) -> int:
    """0 for a blank picture, whose hash would be noise."""
    image.info.pop("transparency", None)
    grey = (
        image if image.mode in ("L", "F") else image.convert("F" if image.mode[0] == "I" else "L")
    )
    pixels = np.asarray(grey.resize((HASH_SIDE, HASH_SIDE), Image.Resampling.BILINEAR), np.float64)
    if not pixels.std() > _LEAST_CONTRAST * max(pixels.max(), 255):
        return 0
    # The lowest frequencies are the steadiest, and take the lowest bits.
    signs = (_COSINES @ (pixels - pixels.mean()) @ _COSINES.T).ravel()[_BY_FREQUENCY] > 1e-6
    return int.from_bytes(np.packbits(signs, bitorder="little").tobytes(), "little")


def band_of(value: int, band: int) -> int:
    return value >> band * _BAND_BITS & (1 << _BAND_BITS) - 1


def near_pairs(
    hashes: Sequence[int], compared: Sequence[int] = range(BANDS)
) -> Iterator[tuple[int, int]]:
    """Each position that has a like one before it, with the earliest such, in those bands."""
    holders: dict[tuple[int, int], list[int]] = defaultdict(list)
    for number, value in ((n, value) for n, value in enumerate(hashes) if value):
        bands = [holders[band, band_of(value, band)] for band in compared]
        others = {other for band in bands for other in band}
        near = (n for n in others if (hashes[n] ^ value).bit_count() <= _MOST_DIFFERING)
        if (earliest := min(near, default=None)) is not None:
            yield number, earliest
        for band in (band for band in bands if len(band) < _MOST_COMPARED):
            band.append(number)
