"""Lists, sets and lookups for large datasets, against Python's own."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labelmill.storage.hashed import HashSet, Lookup, hashes, is_repeated, repeats
from labelmill.storage.spill import SpillList, Taken, filtered, spill_sorted

KIND = tuple[str, int]
PAIRS = st.lists(st.tuples(st.text("aé中", max_size=2), st.integers(0, 9)), max_size=60)


@given(PAIRS, st.slices(70), st.randoms())
def test_a_spilled_list_reads_as_a_list(items, part, rng):
    spilled = SpillList(KIND, items[:9])
    for item in items[9:]:
        spilled.append(item)
        assert rng.random() < 0.8 or spilled[-1] == item
    assert (list(spilled), len(spilled), spilled[part]) == (items, len(items), items[part])
    positions = rng.choices(range(len(items)), k=len(items))
    taken, expected = Taken(spilled, np.array(positions, int)), [items[n] for n in positions]
    assert (list(taken), taken[part]) == (expected, expected[part])
    assert list(filtered(spilled, lambda item: item[1] % 2)) == [i for i in items if i[1] % 2]


@given(PAIRS)
def test_sorting_is_stable(items):
    assert list(spill_sorted(KIND, items, lambda i: i[0])) == sorted(items, key=lambda i: i[0])


@given(PAIRS)
def test_lookups_and_repeats(items):
    lookup, counts = Lookup(SpillList(KIND, items), lambda i: i[0]), Counter(k for k, _ in items)
    for key in [*counts, "absent"]:
        assert list(lookup.get(key)) == [item for item in items if item[0] == key]
    column = hashes(key for key, _ in items)
    assert is_repeated(column).tolist() == [counts[key] > 1 for key, _ in items]
    shared = [key for key, count in counts.items() if count > 1]
    assert list(repeats(column)) == [[n for n, i in enumerate(items) if i[0] == k] for k in shared]


def test_a_hash_set_grows_and_forgets_nothing():
    held = HashSet()
    assert [held.add(f"{n % 700}") for n in range(1000)] == [n < 700 for n in range(1000)]
    assert [f"{n}" in held for n in range(1400)] == [n < 700 for n in range(1400)]
    assert len(held) == 700 and "" not in held and held.add("") and "" in held
