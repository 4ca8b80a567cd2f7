import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.formats.tfrecord.label_map import format_label_map, parse_label_map
from labelmill.model.errors import BadInputError
from labelmill.model.text import clean_name, decode_text

PLAIN = "item {\n  id: 1\n  name: 'café'\n}\nitem {\n  id: 2\n  name: \"dog\"\n}\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("é", r"\303\251").encode(),
        f"# Pets\nitem {{ id: 0 name: 'background' }}\n{PLAIN}".encode(),
        "item { name: 'café', id: 1, display_name: 'x' }, item { id: 2 name: 'dog' }".encode(),
        PLAIN.replace("name: 'café'", "name: '/m/01' display_name: 'café'").encode(),
        PLAIN.replace("id: 2", "id: 2 keypoints { id: 0 label: 'nose' }").encode(),
        "\ufeffcafé \r\n\r\ndog".encode(),
    ],
    ids=range(9),
)
def test_styles(data):
    assert parse_label_map(decode_text(data, "map", [])) == {"café": 1, "dog": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no class"),
        (PLAIN.replace("id: 2", "id: 1"), "id 1 is given to 'café' and 'dog'"),
        (PLAIN.replace("dog", "café"), "'café' has the ids 1 and 2"),
        (PLAIN.replace("id: 2", ""), "item 2 needs an id and a name"),
        (PLAIN.replace("id: 2", "id: two"), "line 6"),
        ('{"cat": 1}', "one name a line"),
        ("item {" + " a {" * 5000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_faults(text, message):
    with pytest.raises(BadInputError, match=message):
        parse_label_map(text)


@given(st.text().map(clean_name).filter(bool))
def test_any_name_survives_being_written(name):
    assert parse_label_map(format_label_map({name: 7})) == {name: 7}
