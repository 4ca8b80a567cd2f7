import io

import numpy as np
import pytest
from PIL import Image

from labelmill.samples.resize import place, resize_image


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((640, 427), (416, 416)),
        ((1600, 1200), (400, 400)),
        ((1601, 1203), (190, 190)),
        ((300, 260), (640, 640)),
    ],
)
def test_it_is_pillow_s_picture_with_its_edges_in_place(old, new, mode):
    colours = np.random.default_rng(1).integers(0, 256, (9, 12, 3), np.uint8)
    image = Image.fromarray(colours).resize(old, Image.Resampling.BICUBIC)
    # A shift would show most at the far corner.
    image.paste("white", (old[0] * 9 // 10, old[1] * 9 // 10, *old))
    image.convert(mode).save(file := io.BytesIO(), "jpeg", quality=95)
    to = place(old, new, letterbox=False)
    resized = resize_image(file.getvalue(), is_jpeg=True, to=to)
    assert resized.mode == mode.replace("CMYK", "RGB")
    truth = Image.open(file).convert("RGB").resize(new, Image.Resampling.BICUBIC)
    gaps = np.abs(np.asarray(resized.convert("L"), int) - np.asarray(truth.convert("L")))
    assert gaps.mean() < 1 and gaps.max() < 30
