"""An ISA-L deflater that gives the same bytes in every process.

At level 1 on x86, ISA-L files a stream's third position under a hash of its own address, not of
the data there. Where that is also the hash of four bytes in the input, it finds other matches: the
stream is sound, but its bytes differ. So an address is tried out before it is used. Level 0
does not do this, but would change every stored mask.
"""

from functools import cache
from itertools import product
from statistics import mode

from isal import isal_zlib

RAW_DEFLATE = -15
# Only the bits above these reach the hash.
_IGNORED_BITS = 16
_VOTERS, _MOST_TRIES = 7, 20
# Each four bytes that a mask's filtered rows can hold, at the third position and once more.
# Shorter input takes another way through ISA-L.
_PROBES = [
    b"ab" + bytes(four) + b"cdefgh" + bytes(four) + b"i" * 400
    for four in product((0, 1, 2, 255), repeat=4)
]
_usual_addresses = set[int]()
# These are kept, so that no other deflater gets their addresses.
_unusual = list[isal_zlib.Compress]()


def mask_deflater() -> isal_zlib.Compress:
    for _ in range(_MOST_TRIES):
        deflater = _new()
        if (address := id(deflater) >> _IGNORED_BITS) in _usual_addresses:
            return deflater
        if _probe(deflater) == _usual_result():
            _usual_addresses.add(address)
        else:
            _unusual.append(deflater)
        # A used deflater gives other bytes than a new one, which will most likely take its place.
        del deflater
    return _new()


def _new() -> isal_zlib.Compress:
    return isal_zlib.compressobj(1, wbits=RAW_DEFLATE)


def _probe(deflater: isal_zlib.Compress) -> bytes:
    flush = isal_zlib.Z_FULL_FLUSH
    return b"".join(deflater.compress(each) + deflater.flush(flush) for each in _PROBES)


@cache
def _usual_result() -> bytes:
    """It depends on the processor, so deflaters at several addresses vote."""
    return mode(map(_probe, [_new() for _ in range(_VOTERS)]))
