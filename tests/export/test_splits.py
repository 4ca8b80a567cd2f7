import cProfile
import hashlib
import random
from collections import Counter
from itertools import combinations
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.export import groups
from labelmill.export.splits import assign_splits
from labelmill.model.options import make_settings
from labelmill.samples.near_duplicates import Link
from labelmill.storage.tables import to_table

CLASSES = st.lists(st.sets(st.sampled_from("abcdef"), max_size=3), min_size=1, max_size=60)
SHARES = st.integers(0, 49).map(lambda percent: percent / 100)


class Member(NamedTuple):
    key: str
    learnable: list
    group: str | None
    own: str | None
    earlier: str | None


def members(classes, own=None, earlier=()):
    earlier = dict(enumerate(earlier))
    return [Member(f"{n}.jpg", sorted(c), None, own, earlier.get(n)) for n, c in enumerate(classes)]


def split(listed, changed=False, **options):
    """No member is a copy of another, and none was deleted."""
    rows = (
        groups.Member(**each._asdict(), fold=0, copies=n, number=n) for n, each in enumerate(listed)
    )
    table, links = to_table(groups.Member, rows), to_table(Link, ())
    settings = make_settings(options)
    splits = assign_splits(table, links, table[:0], settings, divide=True, releases=changed)
    return splits.to_pylist()


def classes_in(name, classes, splits):
    return {c for held, s in zip(classes, splits, strict=True) if s == name for c in held}


@given(CLASSES, SHARES, SHARES)
def test_sizes_are_within_one_image(classes, val, test):
    counts = Counter(split(members(classes), val_split=val, test_split=test))
    assert abs(counts["val"] - val * len(classes)) <= 1
    assert abs(counts["test"] - test * len(classes)) <= 1
    assert counts["train"]


@given(st.lists(st.integers(1, 30), min_size=2, max_size=12), SHARES)
def test_groups_stay_whole_and_sizes_are_within_one_group(sizes, val):
    keys = [f"video{v}/{n}.jpg" for v, size in enumerate(sizes) for n in range(size)]
    listed = [Member(key, ["a"], None, None, None) for key in keys]
    splits = split(listed, val_split=val, group_by=r"video\d+")
    assert len({(key.split("/")[0], s) for key, s in zip(keys, splits, strict=True)}) == len(sizes)
    assert abs(splits.count("val") - val * len(keys)) <= max(sizes)
    assert set(splits) == ({"train", "val"} if val else {"train"})


@given(CLASSES, st.randoms())
def test_input_order_does_not_matter(classes, rng):
    listed = members(classes)
    first = dict(zip((m.key for m in listed), split(listed), strict=True))
    rng.shuffle(listed)
    assert split(listed) == [first[m.key] for m in listed]


def test_the_seed_does():
    listed = members(["a"] * 50)
    assert split(listed, seed=1) == split(listed, seed=1) != split(listed, seed=2)


@pytest.mark.parametrize("seed", range(10))
def test_rare_classes_are_on_both_sides(seed):
    classes = [{"common"}] * 80 + [{"common", f"pair{n // 2}"} for n in range(16)]
    classes += [{f"single{n}"} for n in range(4)]
    splits = split(members(classes), seed=seed)
    assert classes_in("train", classes, splits) == set().union(*classes)
    assert classes_in("val", classes, splits) == {"common", *(f"pair{n}" for n in range(8))}


@pytest.mark.slow
def test_no_class_is_only_in_val_if_some_split_avoids_it():
    rng = random.Random(0)
    for _ in range(1500):
        classes = [set(rng.sample("abcdefgh", rng.randint(1, 3))) for _ in range(rng.randint(2, 9))]
        splits, every = split(members(classes), val_split=0.25), set().union(*classes)
        if classes_in("train", classes, splits) != every:
            choices = combinations(classes, splits.count("train"))
            assert all(set().union(*train) != every for train in choices), classes


def test_a_class_that_another_source_trains_on_may_be_held_out():
    listed = [Member("own.jpg", ["rare"], None, "train", None), *members([{"rare"}] + ["a"] * 9)]
    assert all(split(listed, seed=seed)[:2] == ["train", "val"] for seed in range(5))


def test_equal_keys_of_merged_sources_are_separate_images():
    assert split(members(["a"] * 2) * 10).count("val") == 4


@given(CLASSES, CLASSES)
def test_earlier_splits_are_kept_as_the_set_grows(old, new):
    earlier = split(members(old))
    splits = split(members(old + new, earlier=earlier))
    assert splits[: len(old)] == earlier
    assert abs(splits.count("val") - len(splits) / 5) <= 1


@pytest.mark.parametrize("share", [0, 0.1, 0.35])
def test_a_new_share_moves_only_what_it_must(share):
    earlier = split(members(["a"] * 100))
    splits = split(members(["a"] * 100, earlier=earlier), changed=True, val_split=share)
    assert splits.count("val") == round(100 * share)
    assert sum(a != b for a, b in zip(earlier, splits, strict=True)) == abs(round(100 * share) - 20)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, {"train": 50, "val": 30, "test": 20}),
        ({"val_split": 0}, {"train": 80, "test": 20}),
        ({"val_split": "10%"}, {"train": 72, "val": 8, "test": 20}),
        ({"test_split": "10%"}, {"train": 60, "val": 30, "test": 10}),
        ({"val_split": 5, "test_split": 0}, {"train": 95, "val": 5}),
    ],
)
def test_own_splits_stay_unless_asked(options, counts):
    own = ["train"] * 50 + ["val"] * 30 + ["test"] * 20
    listed = [Member(str(n), ["a"], None, name, None) for n, name in enumerate(own)]
    assert Counter(split(listed, **options)) == counts


def test_work_grows_in_step_with_the_images():
    def calls(count):
        listed = members([("common", f"c{n % (count // 100)}") for n in range(count)])
        with cProfile.Profile() as profile:
            assert split(listed).count("val") == count // 5
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(20_000) < 11 * calls(2_000)


@pytest.mark.parametrize(("left", "drawn"), [("test", "val_split"), ("val", "test_split")])
def test_an_image_leaves_a_split_that_the_source_took_it_out_of(left, drawn):
    listed = members(["a"] * 10, own="train", earlier=[left, *["train"] * 9])
    listed.append(Member("own.jpg", ["a"], None, left, None))
    assert left not in split(listed, **{drawn: 0.2})[:-1]


def test_a_large_draw_is_that_of_the_first_release():
    rng, listed = random.Random(7), []
    for n in range(1000):
        classes = sorted(rng.sample("abcdefghijkl"[: 3 + n % 10], n % 4))
        group, earlier = (
            rng.choice([None, None, f"g{n % 70}"]),
            rng.choice([None, None, "train", "val"]),
        )
        listed.append(Member(f"{n % 900}.jpg", classes, group, None, earlier))
    drawn = " ".join(split(listed, changed=True, val_split=0.3, test_split=0.1))
    # What release 0.1.0 gives for these members.
    assert hashlib.sha256(drawn.encode()).hexdigest()[:16] == "94c864dce7425981"
