"""A long listing in scratch files, for another worker."""

from collections.abc import Iterable, Iterator
from itertools import chain

from labelmill.storage.folder import Entry
from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import in_blocks

_ENTRIES_PER_FILE = 20_000


def store_entries(entries: Iterable[Entry], scratch: Scratch) -> list[str]:
    return [scratch.put(block) for block in in_blocks(entries, _ENTRIES_PER_FILE)]


def load_entries(names: Iterable[str], scratch: Scratch) -> Iterator[Entry]:
    return chain.from_iterable(scratch.folder.each(lambda n: scratch.get(n, list[Entry]), names))
