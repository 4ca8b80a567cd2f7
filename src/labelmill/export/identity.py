"""Matching images with the previous export's, and giving each a unique name and id."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from msgspec import json
from pyarrow import compute as pc

from labelmill.export.previous import Previous
from labelmill.formats.sources import paths
from labelmill.samples.image_rows import Format1Identity
from labelmill.storage.tables import (
    Column,
    Positions,
    Table,
    as_text,
    first_positions,
    flags_of,
    group_numbers,
    occurrences,
    to_column,
    values_of,
    with_columns,
)

# Sources get renamed and images get moved. Content counts before a name, since CVAT gives a
# frame's name to another when a task is deleted.
_MATCHED_BY = (
    ("source", "key", "content"),
    ("key", "content"),
    ("digest",),
    ("content", "corner"),
    ("key", "member size"),
    ("member size",),
    ("source", "key"),
    ("rare key",),
    ("rare file name", "size"),
)
# After these, the names that a writer offers differ only by a number.
_OWN_NAMES = 3


def match_earlier(images: Table, previous: Previous) -> Positions:
    """For each ImageRow, find its row in the previous index, or -1 if it is new."""
    earlier = previous.images
    if not previous.is_format_1:
        return _match(*(with_columns(t, content=t["sha256"]) for t in (images, earlier)))
    identities = values_of(images["format_1"])
    decoded = [json.decode(each, type=Format1Identity) for each in identities]
    own = {name: to_column(getattr(i, name) for i in decoded) for name in ("digest", "checksum")}
    new = _with_format_1_content(with_columns(images, **own), is_new=True)
    return _match(new, _with_format_1_content(earlier, is_new=False))


def written_splits(images: Table, previous: Previous) -> Column:
    """Give each row's split in the previous export. A Candidate has that of its tiles."""
    earlier = previous.images.filter(previous.images["shard"].is_valid())
    if "digest" in images.column_names:
        matched = match_earlier(images, Previous(previous.manifest, earlier))
    else:
        earlier = with_columns(earlier, key=pc.coalesce(earlier["picture"], earlier["key"]))
        pictures = group_numbers(earlier["source"], earlier["key"])
        earlier = earlier.filter(first_positions(pictures) == np.arange(len(pictures)))
        tables = (
            with_columns(t, content=t["sha256"], digest=t["sha256"], corner=np.zeros(len(t), int))
            for t in (images, earlier)
        )
        matched = _match(*tables)
    return as_text(earlier["split"].take(pa.array(matched, mask=matched < 0)))


def _with_format_1_content(table: Table, is_new: bool) -> Table:
    """Format 1 has no SHA-256. It has a checksum, or else a digest of size, time and labels."""
    sized = pc.binary_join_element_wise(table["checksum"], table["size"].cast(pa.string()), " ")
    has_none = pc.equal(table["checksum"], "")
    columns = {"content": pc.if_else(has_none, table["digest"], sized)}
    # Release 0.1.0 stored no checksum of a zip's members, so their size has to stand for it.
    columns["member size"] = pc.if_else(pc.not_equal(has_none, is_new), table["size"], None)
    return with_columns(table, **columns)


def _match(images: Table, earlier: Table) -> Positions:
    matched, keys = np.full(len(images), -1), earlier["key"]
    waiting, free = np.arange(len(images)), np.arange(len(earlier))
    common = keys.filter(occurrences(group_numbers(keys)) > 0).combine_chunks()

    def column(name: str) -> Column:
        stored = "key" if name.startswith("rare") else name
        parts = as_text(images[stored].take(waiting)), as_text(earlier[stored].take(free))
        values = pa.chunked_array([part.combine_chunks() for part in parts])
        if name.startswith("rare"):
            # Every video has a frame 0, so between sources such a name proves nothing.
            values = pc.if_else(pc.is_in(values, common), None, values)
        return pc.replace_substring_regex(values, ".*/", "") if "file name" in name else values

    for names in _MATCHED_BY:
        if not (len(waiting) and len(free)):
            break
        if "member size" in names and "member size" not in images.column_names:
            continue
        wanted, offered = np.split(group_numbers(*map(column, names)), [len(waiting)])
        # The nth image with a value gets the nth earlier row with that value.
        order = offered.argsort(kind="stable")
        places = offered[order].searchsorted(wanted) + occurrences(wanted)
        is_found = (wanted >= 0) & (places < offered[order].searchsorted(wanted, "right"))
        partners = order[places[is_found]]
        matched[waiting[is_found]] = free[partners]
        waiting, free = waiting[~is_found], np.delete(free, partners)
    return matched


def unique_names(
    images: Table, earlier: Column, names_for: Callable[[str, str], Iterator[str]]
) -> Column:
    """Give names that differ even where letter case is ignored. An `earlier` name is kept."""
    offers = map(names_for, values_of(images["key"]), values_of(images["source"]))
    names = pc.coalesce(earlier, to_column(map(next, offers))).combine_chunks()
    if pc.all(pc.string_is_ascii(names)).as_py():
        folded = pc.ascii_lower(names)
    else:
        folded = to_column(map(paths.folded, values_of(names)))
    kept_first = flags_of(earlier.is_null()).argsort(kind="stable")
    clashes = np.zeros(len(names), bool)
    clashes[kept_first] = occurrences(group_numbers(folded)[kept_first]) > 0
    if not clashes.any():
        # Most names are the keys, and one column can then serve as both.
        return images["key"] if pa.chunked_array([names]).equals(images["key"]) else names
    taken = set(values_of(folded))
    numbered: dict[str, Iterator[str]] = {}

    def take(name: str) -> bool:
        is_free = paths.folded(name) not in taken
        taken.add(paths.folded(name))
        return is_free

    def another(key: str, source: str) -> str:
        offered = names_for(key, source)
        for tries, name in enumerate(offered):
            if take(name):
                return name
            if tries == _OWN_NAMES:
                break
        # Namesakes share one count, or each would try all the numbers that the others took.
        return next(filter(take, numbered.setdefault(name, offered)))

    clashing = (values_of(images[name].filter(clashes)) for name in ("key", "source"))
    return pc.replace_with_mask(names, clashes, to_column(map(another, *clashing)))


def source_ids(own: Positions, earlier: Positions, spent: Positions) -> Positions:
    """An image keeps its earlier id, else takes the source's own if that is free, else the next.

    An image that has no id of either kind has 0.
    """
    ids, asking = earlier.copy(), np.flatnonzero((earlier == 0) & (own > 0) & ~np.isin(own, spent))
    first = asking[np.unique(own[asking], return_index=True)[1]]
    ids[first] = own[first]
    is_taken = np.zeros(len(ids) + len(spent) + 1, bool)
    for taken in (ids, spent):
        is_taken[taken[(taken > 0) & (taken < len(is_taken))]] = True
    lacking = np.flatnonzero(ids == 0)
    ids[lacking] = np.flatnonzero(~is_taken[1:])[: len(lacking)] + 1
    return ids
