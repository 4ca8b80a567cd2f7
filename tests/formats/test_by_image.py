"""A COCO file's annotations by image, against a dict of lists."""

import json
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from labelmill.formats.coco.by_image import AnnotationsByImage

IDS = st.sampled_from([-1, 0, 1, 2, 3, 1 << 62, "a", None])


@given(st.lists(st.lists(IDS, min_size=1), max_size=3), st.lists(st.lists(IDS, unique=True)))
def test_each_annotation_is_given_once_to_its_image(blocks, requests):
    with tempfile.TemporaryFile() as file:
        annotations, expected = AnnotationsByImage(file), {}
        for number, ids in enumerate(blocks):
            values = range(1000 * number, 1000 * number + len(ids))
            annotations.add(ids, [b"%d" % value for value in values])
            for id, value in zip(ids, values, strict=True):
                expected.setdefault(id, []).append(value)
        for ids in requests:
            found = list(map(json.loads, annotations.pop_all(ids)))
            assert found == [expected.pop(id, []) for id in ids]
        assert set(annotations.image_ids()) == expected.keys()
