import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.model.errors import UsageError
from labelmill.model.options import make_settings
from labelmill.model.renaming import own_ids
from labelmill.samples.classes import number_classes, source_classes


def ids(declared, seen=(), previous=None, findings=None, **options):
    findings = [] if findings is None else findings
    found = source_classes(
        own_ids(declared, seen), make_settings(options), previous or {}, findings
    )
    return number_classes(found, previous or {}, findings)


@pytest.mark.parametrize(
    ("declared", "seen", "result"),
    [
        ([("dog", 3), ("cat", 90)], [], {"dog": 3, "cat": 90}),
        ([("dog", 0), ("cat", 7)], [], {"cat": 1, "dog": 2}),
        ([("dog", -1), ("cat", 7)], [], {"cat": 1, "dog": 2}),
        ([("dog", 1), ("cat", 10**9)], [], {"cat": 1, "dog": 2}),
        ([("dog", 1), ("cat", 1)], [], {"cat": 1, "dog": 2}),
        ([("dog", 1), ("dog", 4), ("cat", 2)], [], {"cat": 1, "dog": 2}),
        ([("dog", 5)], ["dog", "ant"], {"ant": 1, "dog": 2}),
        ([], ["dog", "cat"], {"cat": 1, "dog": 2}),
    ],
)
def test_own_ids_are_kept_only_if_all_are_usable(declared, seen, result):
    assert ids(declared, seen) == result


def test_mapping_renames_merges_and_swaps():
    declared = [("car", 9), ("van", 4), ("bus", 6)]
    assert ids(declared, map={"van": "car"}) == {"car": 9, "bus": 6}
    assert ids(declared, map={"van": "auto", "car": "auto"}) == {"auto": 4, "bus": 6}
    assert ids(declared, map={"van": "car", "car": "van"}) == {"car": 4, "van": 9, "bus": 6}
    assert ids(declared, map={"van": "auto"}, classes="auto") == {"auto": 4}


def test_misspelt_names_get_a_suggestion():
    findings = []
    ids([], ["car"], findings=findings, map="Car=auto")
    assert [(f.code, "did you mean car" in f.message) for f in findings] == [("map-unused", True)]
    with pytest.raises(UsageError, match="did you mean car"):
        ids([], ["car"], classes="cars")


DECLARED = st.lists(st.tuples(st.sampled_from("abcdef"), st.none() | st.integers(-1, 6)))


@given(DECLARED, DECLARED, st.dictionaries(st.sampled_from("abc"), st.sampled_from("abx")))
def test_ids_are_distinct_positive_and_stable(old, new, renames):
    first = ids(old, map=renames)
    assert first == ids(old[::-1], map=renames)
    assert first.keys() == {renames.get(name, name) for name, _ in old}
    second = ids(new, previous=first, map=renames)
    assert first.items() <= second.items()
    assert len({id for id in second.values() if id >= 1}) == len(second)
