"""Splits in words, for a reader who does not know that `default` stands for none."""

from collections.abc import Sequence

from labelmill.model.schema import UNSPLIT
from labelmill.model.text import list_briefly


def split_label(split: str) -> str:
    return "no split" if split == UNSPLIT else split


def of_splits(splits: Sequence[str]) -> str:
    """Give the words that follow "images"."""
    named = [split for split in splits if split != UNSPLIT]
    parts = [f"of {list_briefly(named)}"] if named else []
    return " or ".join([*parts, "without a split"] if UNSPLIT in splits else parts)
