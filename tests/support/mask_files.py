"""Mask files, written without labelmill."""

from PIL import Image

from tests.support.datasets import put


def put_box_mask(path, box, size=(64, 48)):
    mask = Image.new("L", size)
    mask.paste(255, box)
    mask.save(put(path, b""))
