import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.model.errors import UsageError
from labelmill.model.options import OPTIONS, flag_of, make_settings
from labelmill.model.registry import TRAINERS
from labelmill.model.values import Mount
from tests.support.corpus import ROOT


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("val_split", [0.2, "0.2", "0,2", "20%", " 20 % ", 20, "20"], 0.2),
        ("val_split", [1, "1", "1%"], 0.01),
        ("trainer", ["TAO_Mask_RCNN ", "tao-mask-rcnn"], "tao-mask-rcnn"),
        ("drop_empty", [True, "Yes", "1"], True),
        ("resize", ["64x48", "64 X 48", "64*48", [64, 48]], (64, 48)),
        ("mount", ["/data", " /data/ ", ["/data"]], (Mount(None, "/data"),)),
        ("mount", ["/a=b/:/data", "/a=b=/data", {"/a=b": "/data"}], (Mount("/a=b", "/data"),)),
        ("mount", ["s3://b/x:/data", "s3://b/x=/data"], (Mount("s3://b/x", "/data"),)),
        ("shards", [8, "8", "8.0"], 8),
        ("classes", ["a, b c,", ["a", "b c", "a"]], ("a", "b c")),
        ("map", ["a=x,b=x", ["a = x", "b=x"], {"a": "x", "b": "x"}], {"a": "x", "b": "x"}),
        ("beam", [["--a=1", "--b"], {"a": 1, "b": True, "c": False}], ("--a=1", "--b")),
    ],
)
def test_spellings_of_one_value(name, spellings, value):
    for spelling in spellings:
        assert getattr(make_settings({name: spelling}), name) == value


@pytest.mark.parametrize(
    ("budget", "total", "allowed"),
    [(None, 99, 0), (None, 100, 1), ("29%", 100, 29), (0.29, 100, 29), (5, 2, 5), (0, 999, 0)],
)
def test_a_budget_is_rounded_down_exactly(budget, total, allowed):
    assert make_settings({"max_errors": budget}).max_errors.allows(total) == allowed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_spilt": 1}, "did you mean val_split"),
        ({"from_": "voc"}, "no option 'from_'; did you mean format"),
        ({"val_split": "100%"}, "--val-split: .* under 100%"),
        ({"val_split": 1.0}, "may mean 1% or every image"),
        ({"val_split": "nan"}, "not a number"),
        ({"val_split": 0.7, "test_split": 0.3}, "no image for training"),
        ({"from": "via"}, "--from: 'via' is not one of voc"),
        ({"shards": 0}, "whole number from 1"),
        ({"max_errors": 2.5}, "neither a count"),
        ({"group_by": "("}, "not a regular expression"),
        ({"group_by": "a{99999999999999999999}"}, "not a regular expression"),
        ({"images": "a\0b"}, "expected text"),
        ({"map": "cat"}, "OLD=NEW"),
        ({"map": ["a=b", "a=c"]}, "mapped to both"),
        ({"trainer": "tao-mask-rcnn", "masks": "off"}, "without masks"),
        ({"mount": "data"}, "--mount: 'data' is not /PATH or LOCAL:/PATH"),
        ({"mount": "/"}, "cannot mount a folder at /"),
        ({"resize": "640"}, "not a size such as"),
        ({"resize": "0x10"}, "whole number from 1"),
        ({"letterbox": True}, "add --resize"),
        ({"trainer": "tao-ssd", "to": "voc"}, "tao-ssd reads tfrecord"),
        ({"fresh": True, "previous": "x"}, "only one"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        make_settings(options)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(ANYTHING)
def test_no_value_raises_anything_but_a_usage_error(value):
    for name in OPTIONS:
        with contextlib.suppress(UsageError):
            assert make_settings({name: value}) == make_settings({flag_of(name): value})


def test_every_option_is_documented():
    page = (ROOT / "docs" / "options.md").read_text()
    names = [flag_of(name) if option.help else name for name, option in OPTIONS.items()]
    names += ["--output", "--config", "--json", *TRAINERS]
    assert [name for name in names if not re.search(rf"`{name}[` ]", page)] == []
