import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.model.errors import BadInputError
from labelmill.model.text import clean_name, decode_text, parse_flag, parse_number, quoted


def decoded(data):
    findings = []
    return decode_text(data, "names.txt", findings), [(f.code, f.message) for f in findings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_without_a_finding(encoding):
    assert decoded("café 1\n".encode(encoding)) == ("café 1\n", [])


def test_windows_1252_is_read_with_a_warning():
    warning = ("encoding-guessed", "it is not UTF-8, and is read as 'café'")
    assert decoded("café 1\n".encode("cp1252")) == ("café 1\n", [warning])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_refused_by_name(encoding):
    with pytest.raises(BadInputError, match="UTF-16 without a mark"):
        decoded("café 1\n".encode(encoding))


@pytest.mark.parametrize("encoding", ["gbk", "cp1251", "koi8-r"])
@pytest.mark.parametrize("name", ["кот", "мышь", "я"])
def test_other_code_pages_are_never_misread_without_a_warning(name, encoding):
    text, [(code, message)] = decoded(f"cat\n{name}".encode(encoding))
    assert code == "encoding-guessed" and repr(text.removeprefix("cat\n"))[1:-1] in message


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (7, 7),
        (" 45.7\n", 45.7),
        ("45,7", 45.7),
        ("45,700", 45.7),
        ("0,125", 0.125),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\xa0234", 1234),
        ("\u22123", -3),
        ("4.5E+1", 45),
    ],
)
def test_numbers(value, number):
    assert parse_number(value, "xmin") == number


@pytest.mark.parametrize("value", ["", "nan", "1e999", "1,2,3", "3px", None, True, [1], 10**400])
def test_what_is_not_a_number(value):
    with pytest.raises(BadInputError, match=r"xmin is .*, not a number"):
        parse_number(value, "xmin")


def test_an_ambiguous_comma_is_not_guessed():
    with pytest.raises(BadInputError, match=r"may be 1234 or 1\.234"):
        parse_number("1,234", "xmin")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_is_read_exactly(number):
    assert parse_number(repr(number), "xmin") == number


def test_flags():
    assert all(parse_flag(value, "crowd") for value in (1, True, "1", " True ", "yes", 1.0))
    assert not any(parse_flag(value, "crowd") for value in (0, None, "", "0.0", "FALSE"))
    with pytest.raises(BadInputError, match="crowd is 'maybe', not 0 or 1"):
        parse_flag("maybe", "crowd")


@pytest.mark.parametrize("name", [" café\r\n", "cafe\u0301", "\ufeffcafé\xa0", "café\0"])
def test_names_that_look_alike_are_one(name):
    assert clean_name(name) == "caf\xe9"


def test_long_values_are_cut_in_messages():
    assert len(quoted("x" * 10_000)) == 120
