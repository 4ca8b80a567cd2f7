"""Saying what the files of a source are, when no reader takes them."""

import re
from collections.abc import Iterator

from labelmill.formats.base import spread
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.model.text import decode, list_briefly, plural, quoted

_TAG = re.compile(r"<([A-Za-z_][\w.:-]*)")
_KEY = re.compile(r'"([^"\\\n]{1,40})"\s*:')
_YOLO_ROW = re.compile(r"\d+(\s+-?[01](\.\d+)?(e-?\d+)?){4,}")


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
