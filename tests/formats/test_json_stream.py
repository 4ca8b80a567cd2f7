import io
import json
import tracemalloc
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.formats.coco.document import parse_document
from labelmill.formats.json_stream import NotPlainError, stream_lists

# Made of what the cutter looks for, so that it meets it in strings and in nested values.
TEXTS = st.lists(st.sampled_from(['"', "}", "]", ", ", '{"id"', "\\", "é", " "])).map("".join)
KEYS = st.sampled_from(["id", "name"])
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)
LISTS = st.lists(st.dictionaries(KEYS, VALUES), max_size=12)
DOCUMENTS = st.dictionaries(st.sampled_from(["a", "b", "c"]), LISTS | VALUES, min_size=1)


def streamed(data, block):
    lists = defaultdict(list)
    for key, items in stream_lists(io.BytesIO(data), block):
        lists[key] = None if items is None else lists[key] + [json.loads(bytes(i)) for i in items]
    return lists


def expected(document):
    return {k: v or [] if isinstance(v, list | None) else None for k, v in document.items()}


@given(DOCUMENTS, st.sampled_from([None, 1]), st.sampled_from([64, 100, 1 << 20]))
def test_the_items_are_those_of_python_s_parser(document, indent, block):
    data = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    assert streamed(data, block) == expected(document)


@given(DOCUMENTS, st.data())
def test_a_damaged_file_is_handed_back_unless_it_is_still_json(document, data):
    text = bytearray(json.dumps(document).encode())
    place = data.draw(st.integers(0, len(text)))
    text[place : place + data.draw(st.sampled_from([0, 1, 999]))] = data.draw(
        st.sampled_from([b"", b",", b"]", b"}", b'"', b"\xff", b"NaN"])
    )
    try:
        lists = streamed(bytes(text), 64)
    except NotPlainError:
        return
    damaged = json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} got through"))
    assert lists == expected({key.lower(): value for key, value in damaged.items()})


def test_a_key_that_is_given_twice_is_handed_back():
    with pytest.raises(NotPlainError):
        streamed(b'{"images": [1], "Images": [2]}', 64)


def test_a_large_coco_file_is_never_in_memory(tmp_path):
    outline = json.dumps([[123.25] * 500])
    line = '{"id": %d, "image_id": %d, "segmentation": %s}'
    annotations = ", ".join(line % (n, n % 100, outline) for n in range(20_000))
    path = tmp_path / "large.json"
    path.write_text(f'{{"annotations": [{annotations}], "images": [], "categories": []}}')
    with path.open("rb") as file, (tmp_path / "spill").open("w+b") as spill:
        tracemalloc.start()
        document = parse_document(stream_lists(file), spill)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        found = [item["id"] for item in json.loads(document.annotations.pop(7))]
    assert found == list(range(7, 20_000, 100))
    assert peak < path.stat().st_size / 4
