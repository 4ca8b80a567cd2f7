"""Copies that a picture's bytes or its name give away."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.formats.sources.paths import SPLIT_WORDS
from labelmill.storage.tables import (
    Column,
    Flags,
    Positions,
    Table,
    as_text,
    components,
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
_TAG = rf"\(?(?:{_AUGMENTATIONS})(?:{_AMOUNT})?\)?"
# An angle is mostly a multiple of 5. Another number more likely counts photos, as in leaf_rot_123.
_COUNTER = r"[a-z][ _-]\d*[1-46-9]$"
_ANGLE = r"[_-]([0-2]?\d?[05]|3[0-5][05])$"
# A larger family may be a numbered series.
_MOST_COPIES = 32


def identical_images(images: Table) -> Positions:
    """Number the rows, so that those with the same file bytes and the same tile share a number."""
    return group_numbers(images["sha256"], images["corner"])


def copies_of_one_picture(images: Table, by_any_name: bool = True) -> Positions:
    """For each row, find the first that is the same file, an augmented copy or a tile of its image.

    Roboflow's names always count, and other names of augmented copies only `by_any_name`.
    """
    pictures = pc.coalesce(images["picture"], images["key"])
    is_cut = pc.is_in(pictures, images["picture"].drop_null().combine_chunks())
    names = _without_upload_prefix(pictures)
    kinds = [
        group_numbers(images["sha256"]),
        group_numbers(pc.struct_field(pc.extract_regex(names, _ROBOFLOW), "original")),
        group_numbers(images["source"], pc.if_else(is_cut, pictures, None)),
    ]
    kinds += _named_copies(names, images["source"]) if by_any_name else []
    starts, ends = [], []
    for numbers in kinds:
        rows = np.flatnonzero(numbers >= 0)
        starts.append(rows)
        ends.append(rows[first_positions(numbers[rows])])
    return components(len(images), np.concatenate(starts), np.concatenate(ends))


def name_parts(keys: Column) -> dict[str, Column]:
    """Cut each name into its last number, as `frame`, and what is `before` and `after` that.

    A clip stays one series behind upload prefixes, and across the folders of a source's splits.
    """
    names = _without(_without_upload_prefix(keys), _SPLIT_FOLDER, r"\1")
    parts = pc.extract_regex(pc.replace_substring_regex(names, _ENDING, ""), _LAST_NUMBER)
    before, frame, after = (pc.struct_field(parts, field) for field in range(3))
    return {"before": before, "frame": frame.cast(pa.int64()), "after": after}


def name_order(images: Table) -> tuple[Positions, Positions]:
    """Give each Candidate its place in an order that counts frames up, and its series' number."""
    keys = {name: as_text(images[name]) for name in ("source", "before", "after")}
    series = group_numbers(images["source"], images["before"], images["after"])
    keys |= {name: images[name] for name in ("frame", "key", "place")}
    order = np.array(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]), int)
    places = order.argsort()
    # A series goes by the place of its first row. A name without a number is a series by itself.
    return places, np.where(series < 0, places, first_positions(series[order])[places])


def _named_copies(names: Column, sources: Column) -> list[Positions]:
    """Number the rows whose names are equal but for a tag such as rot25, or but for an angle."""
    stems = pc.utf8_lower(pc.replace_substring_regex(names, rf"^.*/|{_ENDING}", ""))
    untagged = _without(stems, rf"^(?:{_TAG}[ _-]+)+|(?:[ _.-]+{_TAG})+$")
    unnumbered = _without(stems, r"[_-]\d+$")
    found = []
    if family := _Families.of(names, sources, stems, untagged):
        is_counter = _matches(stems, _COUNTER) & ~_matches(stems, "aug")
        copies = family.tally(family.is_copy)
        is_small, is_series = copies <= _MOST_COPIES, 2 * family.tally(is_counter) > copies
        is_sure = np.where(family.has_original, is_small | ~is_series, is_small & ~is_series)
        found.append(np.where(is_sure & (copies > 0), family.numbers, -1))
    # Most sets of numbered names have no original, and are spared the rest.
    shortened = pc.unique(unnumbered.filter(pc.not_equal(unnumbered, stems)))
    has_original = pc.is_in(unnumbered, pc.unique(stems.filter(pc.is_in(stems, shortened))))
    bare = pc.if_else(has_original, unnumbered, stems)
    if family := _Families.of(names, sources, stems, bare):
        angles = family.tally(family.is_copy & _matches(stems, _ANGLE))
        is_sure = family.has_original & (angles > 0) & (angles == family.tally(family.is_copy))
        found.append(np.where(is_sure, family.numbers, -1))
    return found


class _Families(NamedTuple):
    """The rows whose stems are equal once something is removed from those of the copies."""

    numbers: Positions
    is_copy: Flags
    is_counted: Flags
    """The tiles of an image, and its rows in an earlier export, have one name and count once."""

    @classmethod
    def of(cls, names: Column, sources: Column, stems: Column, bare: Column) -> Self | None:
        is_copy = flags_of(pc.not_equal(bare, stems))
        if not is_copy.any():
            return None
        numbers, files, namesakes = (
            group_numbers(bare),
            group_numbers(sources, names),
            group_numbers(stems),
        )
        is_counted = first_positions(files) == np.arange(len(files))
        # Where one name is in several folders, a copy belongs to those in its own.
        is_repeated = np.bincount(namesakes, is_counted)[namesakes] > 1
        folders = group_numbers(bare, sources, pc.replace_substring_regex(names, "[^/]*$", ""))
        everywhere = cls(numbers, is_copy, is_counted)
        is_unclear = everywhere.tally(is_repeated & ~(is_copy & everywhere.has_original)) > 0
        return cls(np.where(is_unclear, folders + len(numbers), numbers), is_copy, is_counted)

    @property
    def has_original(self) -> Flags:
        return self.tally(~self.is_copy) > 0

    def tally(self, is_chosen: Flags) -> Positions:
        """For each row, count the chosen files of its family."""
        return np.bincount(self.numbers, self.is_counted & is_chosen).astype(int)[self.numbers]


def _without_upload_prefix(names: Column) -> Column:
    return _without(names, _UPLOAD_PREFIX, r"\1")


def _without(texts: Column, pattern: str, kept: str = "") -> Column:
    """Most patterns match no name of a dataset, and to learn that is quicker than to replace."""
    is_found = _matches(texts, pattern).any()
    return pc.replace_substring_regex(texts, pattern, kept) if is_found else texts


def _matches(texts: Column, pattern: str) -> Flags:
    return flags_of(pc.match_substring_regex(texts, pattern))
