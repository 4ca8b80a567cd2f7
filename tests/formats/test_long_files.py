"""Tables and CVAT files that span several of the stretches in which they are parsed."""

import csv
import io
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.formats import xml_text
from labelmill.formats.csv import table
from labelmill.model.errors import BadInputError


@given(st.text('a,"\r\n', max_size=40), st.integers(1, 9))
def test_a_table_has_the_rows_and_lines_of_python_s_reader(text, stretch):
    reader = csv.reader(io.StringIO(text, newline=None))
    expected = [(reader.line_num, row) for row in reader if any(row)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "MB", stretch)
        assert list(table.rows_of(text, ",")) == expected


@given(st.lists(st.sampled_from(["image", "track", "meta"]), max_size=12), st.integers(1, 90))
def test_streamed_children_are_those_of_the_whole_tree(tags, stretch):
    children = (f'<{t} n="{n}"><image n="é"/></{t}>\n  ' for n, t in enumerate(tags))
    data = f"<annotations>{''.join(children)}</annotations>".encode()

    def facts(element):
        return element.tag, element.get("n"), [child.get("n") for child in element]

    whole = list(map(facts, ElementTree.fromstring(data)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xml_text, "MB", stretch)
        *streamed, _ = map(facts, xml_text.stream_xml(data, "image", "track"))
        *_, root = xml_text.stream_xml(data, "image", "track")
    assert streamed == [each for each in whole if each[0] != "meta"]
    assert list(map(facts, root.iterfind("meta"))) == [each for each in whole if each[0] == "meta"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\n<a>\n<image/>\n<image></a>", "line 4"),
        (b"<a><image/>", "not valid XML"),
        (b'<!DOCTYPE a [<!ENTITY e "x">]><a><image>&e;</image></a>', "the XML entity &e;"),
        (b"<a>" * 300 + b"</a>" * 300, "256 levels"),
    ],
)
def test_a_fault_in_streamed_xml_is_named(data, words):
    with pytest.raises(BadInputError, match=words):
        list(xml_text.stream_xml(data, "image"))
