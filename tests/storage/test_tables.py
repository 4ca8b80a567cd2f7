import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.storage.tables import (
    add_rows,
    first_positions,
    group_numbers,
    in_one_piece,
    joined,
    release_memory,
)


@pytest.mark.parametrize("spread", [1, 10**12], ids=["dense", "sparse"])
def test_first_positions_agree_with_a_search(spread):
    numbers = np.random.default_rng(0).integers(-4, 30, 100) * spread
    listed = numbers.tolist()
    assert first_positions(numbers).tolist() == [listed.index(number) for number in listed]


DIGESTS = st.sampled_from([letter * 32 for letter in "abcdefgh"] + ["a" * 31 + "b", "a", None])


@given(
    st.lists(DIGESTS, max_size=6), st.integers(0, 2), st.sampled_from(["string", "large_binary"])
)
def test_rows_share_a_number_only_if_they_are_equal(values, start, kind):
    whole = pa.array(values, pa.string()).cast(kind)
    for column in (whole[start:], pa.chunked_array([whole[start:3], whole[3:]], whole.type)):
        numbers, own = group_numbers(column).tolist(), values[start:]
        assert [n == -1 for n in numbers] == [value is None for value in own]
        assert list(map(numbers.index, numbers)) == list(map(own.index, own))


def test_a_column_in_one_piece_has_the_values_of_its_chunks():
    whole = pa.array(["a", None, "b"])
    for column in (whole, pa.chunked_array([whole[:1], whole[1:]])):
        assert in_one_piece(column).equals(whole)


def test_many_small_tables_are_joined_in_their_order():
    tables = []
    for number in range(200):
        add_rows(tables, pa.table({"n": [2 * number, 2 * number + 1]}))
    assert len(tables) < 100
    assert joined(tables)["n"].to_pylist() == list(range(400))


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc's heap can be trimmed")
def test_freed_memory_below_a_live_object_goes_back_to_the_system():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    release_memory()
    blocks = [b"x" * 50_000 for _ in range(2000)]
    full = resident()
    blocks = blocks[::100]
    release_memory()
    assert resident() < full - 50_000_000
