"""A mask's pixels as numbers, and the facts of one mask that tell how a source is to be read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.formats.masks.parts import ValueRuns
from labelmill.formats.voc.class_masks import flat_values, is_blended
from labelmill.model.errors import BadInputError
from labelmill.storage.images import decode_image

Values = NDArray[Any]
GREY = 0x010101
"""A grey level times this is its colour."""


class MaskPixels(NamedTuple):
    values: Values
    """Indices, grey levels, or else colours as 0xRRGGBB."""
    is_coloured: bool
    palette: Values | None
    """The colour of each index."""

    def colours(self) -> Values:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.is_coloured else self.values.astype(np.int32) * GREY

    def brightness(self) -> Values:
        if not self.is_coloured:
            return self.values
        brightest: Values = np.maximum.reduce([self.values >> shift & 255 for shift in (0, 8, 16)])
        return brightest


def decode_mask(data: bytes) -> MaskPixels:
    image = decode_image(data)
    if image.mode in ("LA", "PA", "RGBA"):
        image = _flattened(image.convert("RGBA"))
    pixels = np.asarray(image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image)
    if image.mode == "1":
        return MaskPixels(pixels.astype(np.uint8), False, None)
    if image.mode == "F" and not (np.isfinite(pixels).all() and (pixels % 1 == 0).all()):
        raise BadInputError("its pixels are not whole numbers; save it as a PNG")
    if image.mode in ("F", "I"):
        return MaskPixels(pixels.astype(np.int32).clip(0), False, None)
    if image.mode == "P":
        palette = np.zeros(768, np.uint8)
        listed = image.getpalette() or []
        palette[: len(listed)] = listed
        return MaskPixels(pixels, False, _packed(palette.reshape(256, 3)))
    if pixels.ndim == 2:
        return MaskPixels(pixels, False, None)
    red, green, blue = (pixels[..., channel] for channel in range(3))
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return MaskPixels(red if is_grey else _packed(pixels), not is_grey, None)


def _flattened(image: Image.Image) -> Image.Image:
    """What is transparent is background. A mask of one colour is drawn by its alpha alone."""
    colours, alpha = image.convert("RGB"), image.getchannel("A")
    least, most = alpha.getextrema()
    if least == most and most:
        return colours
    if not most or colours.getcolors(1):
        return alpha
    blank = Image.new("RGB", image.size)
    return Image.composite(colours, blank, alpha.point(lambda level: 255 * (level > 0)))


def _packed(channels: Values) -> Values:
    red, green, blue = (channels[..., channel].astype(np.int32) for channel in range(3))
    packed: Values = red << 16 | green << 8 | blue
    return packed


@dataclass
class Survey:
    path: str
    is_coloured: bool
    palette: dict[int, int]
    """The colour of each index that it uses."""
    values: set[int]
    solid: set[int]
    """The values that fill an area, and are not just on edges."""
    scattered: set[int]
    """The values that have several large parts."""
    border: int | None
    """The value along nearly all of its border, if there is one."""
    blank_border: float
    """The share of its border that is 0."""
    top: int
    """Its highest brightness."""
    hues: set[int]
    """Of its bright areas. Each has a bit for each channel that is lit."""
    is_blended: bool
    is_two_tone: bool
    is_flat: bool
    """Whether most pixels equal their neighbours, as in a mask and not in a photograph."""


def survey_mask(path: str, data: bytes, by_colour: bool = False) -> Survey:
    """With `by_colour`, its values are colours even if it is grey or has a palette."""
    pixels = decode_mask(data)
    if by_colour:
        pixels = MaskPixels(pixels.colours(), True, None)
    values, brightness = pixels.values, pixels.brightness()
    runs, flat, top = ValueRuns(values), flat_values(values), int(brightness.max())
    present = set(runs.values[np.diff(runs.values, prepend=0) > 0].tolist())
    present |= set() if values.all() else {0}
    solid = np.unique(flat[np.diff(flat, prepend=~flat[:1]) != 0])
    rim = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    on_rim, counts = np.unique(rim, return_counts=True)
    is_jpeg = data.startswith(b"\xff\xd8")
    return Survey(
        path=path,
        is_coloured=pixels.is_coloured,
        palette={} if pixels.palette is None else {v: int(pixels.palette[v]) for v in present},
        values=present,
        solid=set(solid.tolist()),
        scattered=_scattered(runs) if len(runs.values) < values.size / 8 else present,
        border=int(on_rim[counts.argmax()]) if counts.max() >= 0.9 * len(rim) else None,
        blank_border=float((rim == 0).mean()),
        top=top,
        hues=_hues(values[brightness > 0.75 * top], top) if pixels.is_coloured else set(),
        is_blended=len(present) > 2 and (is_jpeg or is_blended(values, len(present), len(solid))),
        is_two_tone=is_two_tone(brightness, top),
        is_flat=len(flat) > values.size / 3,
    )


def is_two_tone(brightness: Values, top: int) -> bool:
    """Whether its areas are all dark or all light, whatever its edges hold."""
    flat = flat_values(brightness)
    middle = np.count_nonzero((flat > top / 4) & (flat < 0.75 * top))
    return bool(middle <= max(np.count_nonzero(brightness >= 0.75 * top) / 20, 4))


def _hues(lit: Values, top: int) -> set[int]:
    red, green, blue = ((lit >> shift & 255) > top // 2 for shift in (16, 8, 0))
    counts = np.bincount(4 * red + 2 * green + blue)
    return set((counts > len(lit) / 20).nonzero()[0].tolist())


def _scattered(runs: ValueRuns) -> set[int]:
    roots = runs.connected()
    whole = runs.areas(np.unique(runs.values, return_inverse=True)[1])
    is_large = (roots == np.arange(len(roots))) & (runs.areas(roots) > whole / 10)
    values, counts = np.unique(runs.values[is_large], return_counts=True)
    return set(runs.values.tolist()) - set(values[counts == 1].tolist())
