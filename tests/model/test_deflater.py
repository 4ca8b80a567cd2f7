import multiprocessing
import zlib
from itertools import product

import numpy as np
import pytest
from isal import isal_zlib

from labelmill.model.deflater import RAW_DEFLATE, mask_deflater

BANDS = [b"\2\0" + bytes(edge) * 9 + bytes(600) for edge in product((0, 1, 255), repeat=4)]


def deflated(deflater):
    return b"".join(deflater.compress(b) + deflater.flush(isal_zlib.Z_FULL_FLUSH) for b in BANDS)


def at_odd_addresses():
    """ISA-L's usual bytes, and ours wherever its own differ."""
    seen, ours, spacers = [], [], []
    while len(ours) < 5 and len(spacers) < 4000:
        seen.append(deflated(isal_zlib.compressobj(1, wbits=RAW_DEFLATE)))
        usual = max(seen[:9], key=seen[:9].count)
        if len(seen) > 9 and seen[-1] != usual:
            ours.append(deflated(mask_deflater()))
        # The next deflater lands after this.
        spacers.append(np.empty(1 << 16, np.uint8))
    return usual, ours


def test_the_bytes_do_not_depend_on_the_deflater_s_address():
    # A new process has no gaps in its heap, so the addresses climb.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        usual, ours = pool.apply(at_odd_addresses)
    if not ours:
        pytest.skip("ISA-L gave the same bytes at every address that was tried")
    assert zlib.decompressobj(RAW_DEFLATE).decompress(usual) == b"".join(BANDS)
    assert ours == [usual] * len(ours)
