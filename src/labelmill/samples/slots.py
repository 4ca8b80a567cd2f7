"""Samples wait in scratch files between steps. A table's row says in which slot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct, msgpack

from labelmill.model.schema import Repeated
from labelmill.storage.scratch import Scratch

T = TypeVar("T")
# Reading past this much unwanted data is cheaper than a second request.
_REMOTE_GAP, _LOCAL_GAP = 256_000, 4096


class Slot(Struct, frozen=True, array_like=True, order=True, gc=False):
    batch: Repeated
    """The name of the scratch file."""
    start: int
    end: int


Encoded = dict[Slot, bytes]


def store(items: Sequence[object], scratch: Scratch) -> list[Slot]:
    encoded = list(map(msgpack.Encoder().encode, items))
    batch, ends = scratch.put_bytes(b"".join(encoded)), accumulate(map(len, encoded))
    return [Slot(batch, end - len(data), end) for data, end in zip(encoded, ends, strict=True)]


def load(kind: type[T], slots: Iterable[Slot], scratch: Scratch) -> Iterator[T]:
    wanted, decode = list(slots), msgpack.Decoder(kind).decode
    fetched = fetch(wanted, scratch)
    return (decode(fetched[slot]) for slot in wanted)


def fetch(slots: Iterable[Slot], scratch: Scratch) -> Encoded:
    """Slots that lie near each other are read in one request."""
    folder = scratch.folder
    gap = _REMOTE_GAP if folder.remote else _LOCAL_GAP
    stretches: dict[str, list[list[Slot]]] = defaultdict(list)
    for slot in sorted(slots, key=attrgetter("start")):
        in_file = stretches[slot.batch]
        if not in_file or slot.start - in_file[-1][-1].end > gap:
            in_file.append([])
        in_file[-1].append(slot)

    def read(stretch: list[Slot]) -> list[tuple[Slot, bytes]]:
        start = stretch[0].start
        data = folder.read(stretch[0].batch, start, stretch[-1].end)
        return [(slot, data[slot.start - start : slot.end - start]) for slot in stretch]

    fetched = folder.each(read, [stretch for found in stretches.values() for stretch in found])
    return {slot: data for pairs in fetched for slot, data in pairs}
