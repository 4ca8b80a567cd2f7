"""Listing a large source on many workers, a folder at a time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from labelmill.formats.sources.source import Source
from labelmill.model.errors import BadInputError
from labelmill.storage.folder import Contents
from labelmill.storage.roots import ZIP_PREFIX
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import joined

# Folders are opened a level at a time until there are enough to share out.
_ENOUGH_FOLDERS, _MOST_LEVELS, _MOST_TASKS = 8, 4, 512


class Folders(Struct, array_like=True):
    root: str
    folders: list[str]


Listed = Sequence[tuple[str, str | None]]
"""Roots, each with a scratch file of its entries, or None if it has to be listed whole."""


def divide_roots(sources: Iterable[Source], scratch: Scratch) -> tuple[list[Folders], Listed]:
    """The folders that are left to list, and the files above them."""
    roots = {url for s in sources if s.images_under is None for url in (s.root, s.images_root)}
    tasks, listed = list[Folders](), list[tuple[str, str | None]]()
    for root in sorted(roots):
        if root.startswith(ZIP_PREFIX):
            # A tar is unpacked here, once for all workers. Listing it reports any fault.
            with suppress(BadInputError):
                scratch.storage.root(root)
            continue
        folders, found = [""], list[tuple[str, str | None]]()
        for _ in range(_MOST_LEVELS):
            if len(folders) >= _ENOUGH_FOLDERS:
                break
            levels = list(map(scratch.storage.root(root).level, folders))
            if None in levels:
                break
            found += [(root, scratch.put_table(each[0])) for each in levels if each and each[0]]
            folders = sorted(folder for each in levels if each for folder in each[1])
        if folders != [""]:
            listed += found
            tasks += [
                Folders(root, folders[n::_MOST_TASKS]) for n in range(len(folders))[:_MOST_TASKS]
            ]
    return tasks, listed


def list_folders(task: Folders, scratch: Scratch) -> Listed:
    listed: list[tuple[str, str | None]] = []
    folder = scratch.storage.root(task.root)
    for tree in folder.each(folder.tree, task.folders):
        # Which of two ways to a folder is the alias can only be told from the whole tree.
        if tree.links or tree.gaps:
            return [(task.root, None)]
        listed.append((task.root, scratch.put_table(tree.entries)))
    return listed


def contents_of(root: str, listed: Listed, scratch: Scratch) -> Contents | None:
    names = [name for url, name in listed if url == root]
    if not names or None in names:
        return None
    tables = list(scratch.folder.each(scratch.get_table, filter(None, names)))
    return Contents(joined(tables, ["path"]), [], {})
