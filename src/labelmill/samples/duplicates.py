"""Copies that a picture's bytes or its name give away."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.formats.sources.paths import SPLIT_WORDS
from labelmill.storage.tables import (
    Column,
    Positions,
    Table,
    as_text,
    first_positions,
    flags_of,
    group_numbers,
)

# Label Studio puts this before the name of each upload.
_UPLOAD_PREFIX = r"(^|/)([0-9a-f]{8}-)+"
_ROBOFLOW = r"(?P<original>[^/]+)\.rf\.[0-9A-Za-z]+(?:\.\w+)?$"
_ENDING = r"(?i)([._](jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+(\.\w+)?$|\.\w+$"
_SPLIT_FOLDER = rf"(?i)(^|/)({'|'.join(SPLIT_WORDS)})\d*/"
_LAST_NUMBER = r"(?s)^(?P<before>.*?)(?P<number>\d{1,18})(?P<after>[^\d/]*)$"
_AUGMENTATIONS = (
    "aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped|lr|ud|h|v)?|mirror(?:ed)?|rot(?:at(?:ed?|ion))?|hue"
    "|nois[ey]|blur(?:red)?|crop(?:ped)?|bright(?:er|ness)?|dark(?:er|ened)|contrast|gamma|shear(?:ed)?"
    "|zoom(?:ed)?|scaled|shift(?:ed)?|saturat(?:ed|ion)|gr[ae]yscale|jitter|translated?|copy"
)
_AMOUNT = r"[ _-]{0,2}\(?\d+(?:\.\d+)?(?:deg)?\)?|[ _-](?:[hv]|lr|ud|horizontal|vertical)"
_TAG = rf"(?:{_AUGMENTATIONS})(?:{_AMOUNT})?"
# Without its original, a larger family is more likely a numbered series, such as leaf_rot_123.
_MOST_WITHOUT_ORIGINAL = 32


def identical_images(images: Table) -> Positions:
    """Number the rows, so that those with the same file bytes and the same tile share a number."""
    return group_numbers(images["sha256"], images["corner"])


def copies_of_one_picture(images: Table, by_any_name: bool = True) -> Positions:
    """For each row, find the first that is the same file, an augmented copy or a tile of its image.

    Roboflow's names always count, and other names of augmented copies only `by_any_name`.
    """
    pictures = pc.coalesce(images["picture"], images["key"])
    is_cut = pc.is_in(pictures, images["picture"].combine_chunks())
    names = pc.replace_substring_regex(pictures, _UPLOAD_PREFIX, r"\1")
    kinds = [
        group_numbers(images["sha256"]),
        group_numbers(pc.struct_field(pc.extract_regex(names, _ROBOFLOW), "original")),
        group_numbers(images["source"], pc.if_else(is_cut, pictures, None)),
    ]
    kinds += [_augmented_copies(names, images["source"])] if by_any_name else []
    starts, ends = [], []
    for numbers in kinds:
        rows = np.flatnonzero(numbers >= 0)
        starts.append(rows)
        ends.append(rows[first_positions(numbers[rows])])
    return components(len(images), np.concatenate(starts), np.concatenate(ends))


def name_order(images: Table) -> tuple[Positions, Positions]:
    """Give each row its place in an order that counts frames up, and the number of its series.

    A clip stays one series behind upload prefixes, and across the folders of a source's splits.
    """
    names = pc.replace_substring_regex(images["key"], _UPLOAD_PREFIX, r"\1")
    names = pc.replace_substring_regex(names, _SPLIT_FOLDER, r"\1")
    parts = pc.extract_regex(pc.replace_substring_regex(names, _ENDING, ""), _LAST_NUMBER)
    keys = {"source": as_text(images["source"])}
    keys |= {name: pc.struct_field(parts, name) for name in ("before", "after")}
    series = group_numbers(*keys.values())
    keys |= {"number": pc.struct_field(parts, "number").cast(pa.int64())}
    keys |= {"key": images["key"], "place": images["place"]}
    order = np.array(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]), int)
    places = order.argsort()
    # A series goes by the place of its first row. A name without a number is a series by itself.
    return places, np.where(series < 0, places, first_positions(series[order])[places])


def components(count: int, starts: Positions, ends: Positions) -> Positions:
    """For each of `count` nodes, find the lowest that these links connect it with."""
    leaders = np.arange(count)
    while (apart := leaders[starts] != leaders[ends]).any():
        starts, ends = leaders[starts[apart]], leaders[ends[apart]]
        np.minimum.at(leaders, np.maximum(starts, ends), np.minimum(starts, ends))
        while not np.array_equal(further := leaders[leaders], leaders):
            leaders = further
    return leaders


def _augmented_copies(names: Column, sources: Column) -> Positions:
    """Number the rows whose names are equal but for words such as rot25. Others get -1."""
    stems = pc.utf8_lower(pc.replace_substring_regex(names, rf"^.*/|{_ENDING}", ""))
    bare = pc.replace_substring_regex(stems, rf"^(?:{_TAG}[ _-]+)+|(?:[ _.-]+{_TAG})+$", "")
    is_tagged = flags_of(pc.not_equal(bare, stems))
    if not is_tagged.any():
        return np.full(len(names), -1)
    families, files = group_numbers(bare), group_numbers(sources, names)
    # The tiles of an image, and its rows in an earlier export, have one name and count once.
    is_counted = first_positions(files) == np.arange(len(files))
    # Where a name has several originals, a copy belongs to the one in its own folder.
    is_unclear = np.bincount(families, is_counted & ~is_tagged)[families] > 1
    folders = group_numbers(bare, sources, pc.replace_substring_regex(names, "[^/]*$", ""))
    families = np.where(is_unclear, folders + len(families), families)
    tagged, originals = (
        np.bincount(families, is_counted & kind)[families] for kind in (is_tagged, ~is_tagged)
    )
    is_family = (tagged > 0) & ((originals > 0) | (tagged <= _MOST_WITHOUT_ORIGINAL))
    return np.where(is_family, families, -1)
