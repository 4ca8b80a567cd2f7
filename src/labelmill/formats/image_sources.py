"""A source that holds only images serves the sources that hold only labels, as in COCO's zips.

Each source is listed on its own. `samples/passed_over.py` reports the images that nobody took.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from labelmill.formats.accounting import find_labels
from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog, Unread
from labelmill.storage.file_kinds import without_archive_suffix
from labelmill.storage.folder import Contents
from labelmill.storage.joined import Part
from labelmill.storage.roots import ZIP_PREFIX, join_roots, split_url
from labelmill.storage.schemes import without_credentials

_NOTICE = re.compile(
    r"read_?me|licen[cs]e|copying|notice|credits|attribution|(md5|sha\d+)sum", re.I
)
_LABEL_SUFFIXES = frozenset(("json", "jsonl", "xml", "txt", "csv"))


def holds_only_images(listing: Listing, context: ReadContext) -> bool:
    source = listing.source
    if source.only or source.images_root != source.root or listing.has_hidden_exports:
        return False
    notices = listing.documents.where(lambda path: _NOTICE.match(paths.name_of(path)))
    if not _LABEL_SUFFIXES.isdisjoint(
        map(paths.suffix_of, listing.documents.without(notices).paths())
    ):
        return False
    rest = listing.narrowed(listing.candidates.without(notices))
    quiet = replace(context, log=ReadLog())
    return bool(listing.images.photographs) and not any(find_labels(rest, quiet).values())


def offer_images(listing: Listing) -> Unread:
    """Its images, all of which count as unread until another source's labels take them."""
    source, images = listing.source, listing.images.photographs
    own = [entry.path for entry in images if not entry.is_alias]
    return Unread(source.name, source.prefix, source.root, {}, own, [], has_only_images=True)


def find_images_root(
    listing: Listing, context: ReadContext, known: Callable[[str], Contents | None]
) -> str | None:
    """The root of the other sources' images, if this source lacks its own and they have some."""
    source, storage = listing.source, context.scratch.storage
    if not source.beside or source.images_root != source.root:
        return None
    own = listing.images.photographs
    if own.among([listing.candidates]):
        return None
    serving = []
    for root in sorted(root for root in source.beside if not source.holds(root, storage)):
        # That source reports its own faults.
        with suppress(BadInputError):
            other = Listing(
                Source("", root, root, output=source.output), storage, ReadLog(), known=known
            )
            if holds_only_images(other, context):
                serving.append(other)
    if not serving:
        return None
    # The folder around a label file may hold some of its images.
    return join_roots(list(_parts([*serving, listing] if own else serving)))


def _parts(listings: list[Listing]) -> Iterator[Part]:
    """An archive of one folder brings that folder. Any other part gets a folder of its own name."""
    tops = {each.source.root: _top_folder(each) for each in listings}
    whole = (each.images.photographs.paths() for each in listings if tops[each.source.root])
    folders = [folder for files in whole for folder in set(map(paths.folder_of, files))]
    # In a shared folder names could clash, and YOLO would take a stranger's images for background.
    if len(set(folders)) < len(folders):
        tops = dict.fromkeys(tops, "")
    taken = set(tops.values())
    for root, top in tops.items():
        if top:
            yield Part(root, "")
            continue
        stem = without_archive_suffix(split_url(without_credentials(root))[1]).lstrip(".")
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        taken.add(name := next(name for name in names if name and name not in taken))
        yield Part(root, f"{name}/")


def _top_folder(listing: Listing) -> str:
    if not listing.source.root.startswith(ZIP_PREFIX):
        return ""
    first, last = (listing.entries.path(n).partition("/") for n in (0, len(listing.entries) - 1))
    return first[0] if first[:2] == last[:2] and first[1] else ""
