"""Saying what the files of a source are, when no reader takes them."""

import re
import shlex
from collections.abc import Iterator
from itertools import islice

from labelmill.formats.base import spread
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.model.text import decode, list_briefly, plural, quoted
from labelmill.storage import file_kinds
from labelmill.storage.roots import ZIP_PREFIX
from labelmill.storage.schemes import without_credentials

_TAG = re.compile(r"<([A-Za-z_][\w.:-]*)")
_KEY = re.compile(r'"([^"\\\n]{1,40})"\s*:')
_YOLO_ROW = re.compile(r"\d+(\s+-?[01](\.\d+)?(e-?\d+)?){4,}")
_MOST_NAMED = 12


def describe_strangers(listing: Listing) -> Iterator[str]:
    """One file of each kind that may hold labels, from the folder that has the most of them."""
    for suffix in (".txt", ".xml", ".json", ".jsonl", ".csv", ".yaml"):
        folders = sorted(listing.with_suffix(suffix).values(), key=len, reverse=True)
        for entry in folders[0].filter(lambda entry: entry.size)[:1] if folders else ():
            if text := decode(listing.head(entry))[0].strip():
                yield f"{entry.path} {_describe(suffix, text)}"
    bare = listing.documents.where(lambda path: not paths.suffix_of(path))
    for entry in spread(bare, 8):
        if (text := decode(listing.head(entry))[0].strip()).startswith(("<", "{", "[")):
            suffix = ".xml" if text[0] == "<" else ".json"
            yield f"{entry.path} {_describe(suffix, text)}, but its name lacks {suffix}"
            return


def describe_unopened(listing: Listing) -> Iterator[str]:
    """Name the archives, videos and other packed files in a source, each with its cure."""
    root, kinds = without_credentials(listing.source.root), dict[str, str]()
    is_packed = root.startswith(ZIP_PREFIX)
    # A member has to be unpacked before a command can reach it.
    home = "" if is_packed else root
    found = [paths.join(home, path) for path in listing.documents.paths()]
    for path in sorted({paths.suffix_of(path): path for path in reversed(found)}.values()):
        if text := file_kinds.describe_suffix(path):
            kinds.setdefault(text.partition(";")[0], f"{paths.name_of(path)} {text}")
    archives = list(filter(file_kinds.has_archive_suffix, found))
    if is_packed and (archives or kinds):
        inner = list_briefly(archives) or "a packed file or a video"
        command = file_kinds.unpack_command(root.removeprefix(ZIP_PREFIX))
        yield f"it holds {inner}, which cannot be read inside an archive; unpack it with: {command}"
    elif archives and not any("split" in kind for kind in kinds):
        names = shlex.join(archives) if len(archives) <= _MOST_NAMED else f"{archives[0]} and so on"
        count = plural(len(archives), "archive")
        yield f"it holds {count}, and an archive is read only when it is a source; give {names}"
    yield from islice(kinds.values(), 3)


def _describe(suffix: str, text: str) -> str:
    first = text.splitlines()[0].strip()
    if suffix == ".txt" and _YOLO_ROW.fullmatch(first):
        return "looks like YOLO"
    if suffix == ".txt":
        return f"has rows of {plural(len(first.split()), 'field')}, where KITTI has 15 or 16"
    if suffix in (".csv", ".yaml"):
        return f"starts with {quoted(first)}"
    noun, pattern = ("elements", _TAG) if suffix == ".xml" else ("keys", _KEY)
    return (
        f"has the {noun} {list_briefly(dict.fromkeys(pattern.findall(text)), 8) or 'of no format'}"
    )
