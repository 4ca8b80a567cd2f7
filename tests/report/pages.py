import base64
import io

import lxml.html
import numpy as np
from PIL import Image


def parse(path):
    return lxml.html.fromstring(path.read_text("utf-8"))


def pixels(jpeg, mode="RGB"):
    data = base64.b64decode(jpeg.removeprefix("data:image/jpeg;base64,"))
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode)).astype(int)


def boxes(figure):
    """(name, left, top, width, height), in percent."""
    found = []
    for box in figure.find_class("box"):
        style = dict(part.split(":") for part in box.get("style").split(";"))
        sides = (float(style[side][:-1]) for side in ("left", "top", "width", "height"))
        found.append((box.text_content(), *sides))
    return found
