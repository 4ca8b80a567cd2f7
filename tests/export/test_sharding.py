from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.export.sharding import assign_shards, shard_count


@pytest.mark.parametrize(
    ("split", "images", "megabytes", "asked", "count"),
    [
        ("train", 3, 1, None, 3),
        ("train", 1000, 1600, None, 8),
        ("train", 1000, 1601, None, 16),
        ("train", 118_000, 19_000, None, 96),
        ("val", 1, 1, None, 1),
        ("val", 100, 1, None, 2),
        ("val", 5000, 900, None, 5),
        ("train", 100, 1, 5, 5),
        ("val", 3, 1, 5, 3),
    ],
)
def test_shard_count(split, images, megabytes, asked, count):
    assert shard_count(split, images, megabytes * 10**6, asked) == count


def test_an_earlier_count_holds_until_files_are_well_over_size():
    assert [shard_count("train", 999, gb * 10**9, None, earlier=8) for gb in (2, 3)] == [8, 16]


@given(st.integers(1, 40), st.integers(0, 300))
def test_new_shards_differ_by_at_most_one_image(count, extra):
    sizes = Counter(assign_shards([None] * (count + extra), count))
    assert sorted(sizes) == list(range(count))
    assert max(sizes.values()) - min(sizes.values()) <= 1


@given(st.lists(st.integers(0, 40), min_size=1, max_size=10), st.integers(0, 100))
def test_shards_stay_filled_and_even_whatever_was_there(left, added):
    earlier = [shard for shard, size in enumerate(left) for _ in range(size)] + [None] * added
    earlier += [None] * (len(left) - len(earlier))
    sizes, mean = Counter(assign_shards(earlier, len(left))), len(earlier) / len(left)
    assert sorted(sizes) == list(range(len(left)))
    assert all(mean / 2 - 1 <= size <= 1.5 * mean + 2 for size in sizes.values())


def test_a_few_new_images_touch_one_shard():
    earlier = assign_shards([None] * 800, 8)
    shards = assign_shards([*earlier, *[None] * 10], 8)
    assert (shards[:800], len(set(shards[800:]))) == (earlier, 1)
