"""A long list in scratch files, for another worker."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import in_blocks

T = TypeVar("T")
_ITEMS_PER_FILE = 10_000


def store_blocks(items: Iterable[object], scratch: Scratch) -> list[str]:
    return [scratch.put(block) for block in in_blocks(items, _ITEMS_PER_FILE)]


def load_blocks(names: Iterable[str], kind: type[list[T]], scratch: Scratch) -> Iterator[T]:
    return chain.from_iterable(scratch.folder.each(lambda name: scratch.get(name, kind), names))
